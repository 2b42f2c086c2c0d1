"""``MetadataFilters`` for LanceDB and FAISS.

LlamaIndex's own translation for LanceDB pastes values into SQL and cannot nest, and it has none for FAISS.
"""

from collections.abc import Callable
from typing import Any

from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

from lpmt_adapters.frameworks.faiss import Test
from lpmt_adapters.frameworks.lancedb import fields_of, metadata_column
from lpmt_plugin import InputError
from lpmt_plugin.store import Condition, Store

_SAME = {"==": "=", **{sign: sign for sign in ("!=", "<", "<=", ">", ">=", "in", "contains")}}


def _joining(filters: MetadataFilters) -> str:
    return filters.condition.value if filters.condition else "and"


def as_test(filters: Any, lenient: Callable[[Test], Test]) -> Test:
    """Whether a node with some metadata passes. Each comparison is LlamaIndex's own, wrapped by ``lenient``."""
    if isinstance(filters, MetadataFilter):
        # LlamaIndex looks the metadata up by its argument, which here is the metadata itself.
        own: Any = build_metadata_filter_fn(_itself, MetadataFilters(filters=[filters]))
        return lenient(own)
    if not isinstance(filters, MetadataFilters):
        raise InputError(f"The filter must be a MetadataFilters; got {type(filters).__name__}.")
    tests, joining = [as_test(each, lenient) for each in filters.filters], _joining(filters)
    combine = any if tests and joining != "and" else all
    return lambda metadata: combine(test(metadata) for test in tests) != (joining == "not" and bool(tests))


def _itself(metadata: Any) -> Any:
    return metadata


def as_sql(filters: MetadataFilter | MetadataFilters, store: Store) -> str:
    """A LanceDB filter, in which every value was written by LanceDB's own ``lit``."""
    from lancedb.expr import lit

    from lpmt_adapters.lancedb.filters import sql_of
    from lpmt_adapters.lancedb.layout import sql_name

    def test(sign: Any, value: Any = None) -> str:
        return sql_of(store.compile_filter([Condition(column, sign, value)]))

    def joined(joining: str, tests: list[str]) -> str:
        text = (" AND " if joining == "and" else " OR ").join(f"({each})" for each in tests) or "true"
        return f"({text}) IS NOT TRUE" if joining == "not" and tests else text

    if isinstance(filters, MetadataFilters):
        return joined(_joining(filters), [as_sql(each, store) for each in filters.filters])
    column, sign, value = metadata_column(store, filters.key), filters.operator.value, filters.value
    values = value if isinstance(value, list) else [value]
    if sign in _SAME:
        return test(_SAME[sign], values if sign == "in" else value)
    if sign == "nin":
        return joined("not", [test("in", values)])
    if sign in ("any", "all"):
        tests = [test("contains", each) for each in values]
        return joined("or", ["false", *tests]) if sign == "any" else joined("and", tests)
    is_null = test("is null")  # it also checks that the column exists
    name, text = sql_name(fields_of(store)[column].path), lit(str(value)).to_sql()
    if sign == "is_empty":
        return joined("or", [is_null, f"CAST({name} AS STRING) IN ('', '[]')"])
    return f"contains({name}, {text})" if sign == "text_match" else f"contains(lower({name}), lower({text}))"

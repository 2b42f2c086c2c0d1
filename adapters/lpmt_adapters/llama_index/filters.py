"""``MetadataFilters`` for LanceDB and FAISS.

LlamaIndex's own translation for LanceDB pastes values into SQL and cannot nest, and it has none for FAISS.
"""

from collections.abc import Callable, Mapping
from typing import Any

from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

from lpmt_plugin import InputError
from lpmt_plugin.store import Condition, Store

_SAME = {"==": "=", **{sign: sign for sign in ("!=", "<", "<=", ">", ">=", "in", "contains")}}


def _joining(filters: MetadataFilters) -> str:
    return filters.condition.value if filters.condition else "and"


def as_predicate(filters: Any, metadata_of: Callable[[str], Mapping[str, Any]]) -> Callable[[str], bool]:
    """Whether the node with an id passes."""
    if isinstance(filters, MetadataFilter):
        return build_metadata_filter_fn(metadata_of, MetadataFilters(filters=[filters]))
    if not isinstance(filters, MetadataFilters):
        raise InputError(f"The filter must be a MetadataFilters; got {type(filters).__name__}.")
    tests, joining = [as_predicate(each, metadata_of) for each in filters.filters], _joining(filters)
    combine = any if tests and joining != "and" else all
    return lambda id_: combine(test(id_) for test in tests) != (joining == "not" and bool(tests))


def as_sql(filters: MetadataFilter | MetadataFilters, store: Store, column_of: Callable[[str], str]) -> str:
    """A LanceDB filter, in which every value was written by LanceDB's own ``lit``."""
    from lancedb.expr import lit

    from lpmt_adapters.lancedb.layout import sql_name

    def test(sign: Any, value: Any = None) -> str:
        compiled = store.compile_filter([Condition(column, sign, value)])
        return compiled if isinstance(compiled, str) else compiled.to_sql()

    def joined(joining: str, tests: list[str]) -> str:
        text = (" AND " if joining == "and" else " OR ").join(f"({each})" for each in tests) or "true"
        return f"({text}) IS NOT TRUE" if joining == "not" and tests else text

    if isinstance(filters, MetadataFilters):
        return joined(_joining(filters), [as_sql(each, store, column_of) for each in filters.filters])
    column, sign, value = column_of(filters.key), filters.operator.value, filters.value
    values = value if isinstance(value, list) else [value]
    if sign in _SAME:
        return test(_SAME[sign], values if sign == "in" else value)
    if sign == "nin":
        return joined("not", [test("in", values)])
    if sign in ("any", "all"):
        tests = [test("contains", each) for each in values]
        return joined("or", ["false", *tests]) if sign == "any" else joined("and", tests)
    name, text = sql_name(tuple(column.split("."))), lit(str(value)).to_sql()
    if sign == "is_empty":
        return joined("or", [test("is null"), f"CAST({name} AS STRING) IN ('', '[]')"])
    return f"contains({name}, {text})" if sign == "text_match" else f"contains(lower({name}), lower({text}))"

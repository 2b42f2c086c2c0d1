"""Turns the fields of a request into the library's arguments."""

from typing import Any

from lpmt_plugin.errors import InputError
from lpmt_plugin.filters import Condition, with_conditions
from lpmt_plugin.index import Index
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.server.ids import read_ids
from lpmt_plugin.server.schemas import Query, RankingOptions
from lpmt_plugin.settings import updated


def index_of(ranker: Index | Searcher) -> Index:
    return ranker if isinstance(ranker, Index) else ranker.index


def arguments(
    ranker: Index | Searcher, options: RankingOptions, kind: type[RankingOptions]
) -> dict[str, Any]:
    """Those for the fields of ``kind``. Only the ones that JSON holds in another form are changed."""
    given = options.model_dump(include=set(kind.model_fields) - {"filter", "ids_as_text"})
    given["exclude"] = read_ids(options.exclude, ranker) or None
    if options.settings is not None:
        changes = options.settings.model_dump(exclude_unset=True)
        given["settings"] = updated(index_of(ranker).query_settings, changes)
    if isinstance(ranker, Index):
        if options.named_columns():
            raise InputError("This server was started without a store, so a request cannot use its columns.")
    elif options.filter is not None:
        id_column = ranker.store.options.get("id_column", "id")

        def with_own_ids(test: Condition) -> Condition:
            return test._replace(value=read_ids(test.value, ranker)) if test.column == id_column else test

        given["where"] = ranker.store.compile_filter(with_conditions(options.filter, with_own_ids))
    return given


def text_arguments(index: Index, query: Query, options: RankingOptions) -> dict[str, Any]:
    """The library is given the vector of a query that is a text, so it cannot choose the type by itself."""
    text = query.query if query.text is None else query.text
    is_hybrid = query.text is not None or (text is not None and index.has_text)
    return {"text": text, "query_type": options.query_type or ("hybrid" if is_hybrid else "vector")}

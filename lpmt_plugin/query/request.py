"""Step 1: what a caller asks for, checked once, and the index and store that it is asked of."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import NO_IDS, as_ids
from lpmt_plugin.inputs.lengths import at_most
from lpmt_plugin.inputs.vectors import as_matrix
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_CANDIDATES, MAX_K, checked_count
from lpmt_plugin.query.grouping import GroupBy, Grouping
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.settings import Goal, QuerySettings, check_kinds
from lpmt_plugin.store import Rows, Store, StoreView

QueryType: TypeAlias = Literal["vector", "hybrid"]


class Given(NamedTuple):
    """The candidates of a rerank."""

    rows: Rows
    """Without vectors they must be in plain order, for the sake of the unindexed ones."""
    expand: bool = False
    """Whether rows that the walk reaches may be returned too."""
    strict: bool = False
    """Whether a candidate that cannot be ranked is an error. If not, it is left out or keeps its place."""


class Request(NamedTuple):
    """The checked options of one call. ``Searcher.search`` describes them."""

    k: int
    settings: QuerySettings
    offset: int = 0
    where: Any = None
    columns: Sequence[str] | None = None
    exclude: Array = NO_IDS
    explain: bool = False
    grouping: Grouping | None = None
    text: Any = None
    """What the full-text half of a hybrid search looks for."""
    store_options: Mapping[str, Any] = {}
    given: Given | None = None

    @property
    def end(self) -> int:
        """How many rows of the ranking lie on the page or before it."""
        return self.offset + self.k

    @property
    def group_columns(self) -> list[str]:
        return [] if self.grouping is None else self.grouping.columns

    @property
    def needs_store(self) -> bool:
        groups_by_column = self.grouping is not None and bool(self.grouping.columns)
        return self.where is not None or self.text is not None or bool(self.columns) or groups_by_column

    def refuse_store_options(self) -> None:
        """Raise ``InputError`` if the request asks for what only a store can give."""
        if self.store_options:
            raise InputError(f"There is no argument {next(iter(self.store_options))!r}.")
        if self.needs_store:
            raise InputError(
                "An index holds no columns, so where, columns and group_by with a column's name need a store. "
                "Use Searcher.rerank, or give group_by a function of the id."
            )


class Source(NamedTuple):
    """An index with its delta, and any store, as they were when a call began."""

    walker: Walker
    store: Store | None = None
    view: StoreView | None = None
    is_current: bool = True
    """Whether the index holds exactly the view's rows. If not, rows are checked by their vectors."""
    notice_unindexed_rows: Callable[[], None] = lambda: None
    """Called when the store has returned a row that the index lacks."""


def search_request(
    defaults: QuerySettings,
    query: Any,
    k: int,
    /,
    where: Any = None,
    *,
    columns: Sequence[str] | None = None,
    exclude: Any = None,
    offset: int = 0,
    goal: Goal | None = None,
    settings: QuerySettings | None = None,
    explain: bool = False,
    group_by: GroupBy | None = None,
    group_size: int = 1,
    query_type: QueryType = "vector",
    text: Any = None,
    **store_options: Any,
) -> Request:
    """Check the options that every entry point shares. ``defaults`` apply where ``settings`` is None."""
    k = checked_count("k", k, 1, MAX_K)
    if offset:
        offset = checked_count("offset", offset, 0, MAX_K - k)
    if settings is None:
        settings = defaults
    else:
        check_kinds(None, settings)
    if goal is not None:
        settings = replace(settings, goal=goal)
    if where is not None and isinstance(where, Iterator):
        where = set(where)  # it is read more than once
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    exclude = NO_IDS if exclude is None else excluded_ids(exclude)
    grouping = None if group_by is None and group_size == 1 else Grouping.checked(group_by, group_size)
    if text is not None or query_type != "vector":
        text = _full_text(query, query_type, text)
    return Request(k, settings, offset, where, columns, exclude, explain, grouping, text, store_options)


def rerank_request(
    contents: Contents,
    candidate_ids: Any,
    k: int | None,
    /,
    *,
    expand: bool = False,
    candidate_vectors: Any = None,
    **options: Any,
) -> Request:
    """Check a rerank's candidates, and the options of ``search_request``. k is their number by default."""
    request = search_request(contents.query_settings, None, 1, **options)
    if request.text is not None:
        raise InputError("A rerank orders the given candidates, so it cannot be a hybrid search.")
    ids = as_ids(candidate_ids, MAX_CANDIDATES, "There are more candidates than the limit of {limit}.")
    rows = Rows(ids)
    if candidate_vectors is not None:
        rows = _with_vectors(ids, candidate_vectors, contents.collection.space.dimension)
    if k is None:
        k = len(set(ids.tolist())) if expand else len(ids)
    else:
        k = checked_count("k", k, 1, max(MAX_K, len(contents)))
    return request._replace(k=k, given=Given(rows, expand and len(ids) > 0, strict=True))


def excluded_ids(exclude: Any) -> Array:
    return as_ids(exclude, MAX_CANDIDATES, "There are more excluded ids than the limit of {limit}.")


def _with_vectors(ids: Array, vectors: Any, dimension: int) -> Rows:
    vectors = at_most(
        vectors, len(ids), "There are more candidate vectors than the {limit} ids. Give one for each."
    )
    matrix, nulls = as_matrix(vectors, dimension, "candidate vectors")
    if len(matrix) != len(ids):
        raise InputError(
            f"There are {len(matrix):,} candidate vectors for {len(ids):,} ids. Give one for each."
        )
    return Rows(ids, matrix, nulls)


def _full_text(query: Any, query_type: str, text: Any) -> Any:
    """What the full-text half of a hybrid search looks for."""
    if query_type == "vector":
        raise InputError(
            "text= is for a hybrid search. Add query_type='hybrid', or give the text as the query."
        )
    if query_type != "hybrid":
        raise InputError(
            f"query_type must be 'vector', or 'hybrid' to search the text too; got {query_type!r}."
        )
    if text is None and not isinstance(query, str):
        raise InputError("A hybrid search needs a text. Give it as the query, or as text= beside a vector.")
    return query if text is None else text

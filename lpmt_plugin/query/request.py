"""Step 1: what a caller asks for, checked once, and the index and store that it is asked of."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import NO_IDS, as_ids, join_ids
from lpmt_plugin.inputs.lengths import at_most
from lpmt_plugin.inputs.texts import checked_query_text
from lpmt_plugin.inputs.vectors import as_matrix
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_CANDIDATES, MAX_K, checked_count, checked_number
from lpmt_plugin.query.boosts import Boost, Decay, checked_boosts
from lpmt_plugin.query.examples import Examples, checked_examples, example_ids
from lpmt_plugin.query.grouping import GroupBy, Grouping
from lpmt_plugin.query.row_values import RowValue, columns_of
from lpmt_plugin.query.scorer import Scorer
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
    text_scores: Array | None = None
    """Each one's BM25 score, if they come from a store's own hybrid search."""
    cells: Callable[[str], Mapping[Any, Any]] | None = None
    """If the candidates have come with their columns: reads one of those, by id."""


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
    """The query's words, if they are known; or a full-text query of the store's own."""
    is_hybrid: bool = False
    """Whether the text is looked for in the rows' texts."""
    store_options: Mapping[str, Any] = {}
    scorer: Scorer | None = None
    like: Examples = ()
    unlike: Examples = ()
    boost: tuple[Boost | Decay, ...] = ()
    diversity: float = 0
    max_distance: float | None = None
    given: Given | None = None

    @property
    def end(self) -> int:
        """How many rows of the ranking lie on the page or before it."""
        return self.offset + self.k

    @property
    def ranking_columns(self) -> list[str]:
        """The store's columns that decide the order."""
        if not (self.grouping or self.boost or self.scorer) or (self.given and self.given.cells):
            return []
        groups = [self.grouping.by] if self.grouping else []
        texts = self.scorer.texts if self.scorer else ()
        return columns_of([*groups, *(each.column for each in self.boost), *texts])

    @property
    def reads_a_pool(self) -> bool:
        """Whether even a short page needs the best 40 rows."""
        return bool(self.is_hybrid or self.scorer or self.like or self.unlike or self.boost or self.diversity)

    @property
    def is_bare(self) -> bool:
        """Whether it asks only for the ids and the scores of one page."""
        narrows = self.where is not None or len(self.exclude) or self.given or self.max_distance is not None
        return not (narrows or self.columns or self.explain or self.grouping or self.reads_a_pool)

    @property
    def needs_store(self) -> bool:
        return self.where is not None or bool(self.columns or self.ranking_columns)

    def refuse_store_options(self) -> None:
        """Raise ``InputError`` if the request asks for what only a store can give."""
        if self.store_options:
            raise InputError(f"There is no argument {next(iter(self.store_options))!r}.")
        if self.needs_store:
            raise InputError(
                "An index holds no columns, so where, columns and any option that names a column need a store. "
                "Use Searcher.rerank, or give group_by, a boost or scorer_text a function of the id."
            )


class Source(NamedTuple):
    """An index with its delta, and any store, as they were when a call began."""

    walker: Walker
    store: Store | None = None
    view: StoreView | None = None
    is_current: bool = True
    """Whether the index holds exactly the view's rows. If not, rows are checked by their vectors."""
    notice_unindexed_rows: Callable[[], None] = lambda: None
    """Called when the store may hold a row, or a text, that the index lacks."""
    version: str | None = None
    """That of the store whose rows the index holds exactly, if there is one. The view may be newer."""

    def has_keywords_for(self, request: Request) -> bool:
        """Whether the index's own keywords answer a hybrid search. If not, the store's full-text search does."""
        if request.given is not None and request.given.text_scores is not None:
            return False
        if self.view is not None and self.view.has_text_options:
            return False
        return self.walker.contents.keywords is not None and isinstance(request.text, str)


def search_request(
    contents: Contents | None,
    /,
    query: Any = None,
    k: int = 10,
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
    query_type: QueryType | None = None,
    text: Any = None,
    scorer: Any = None,
    scorer_budget: int | None = None,
    scorer_weight: float | None = None,
    scorer_text: RowValue | Sequence[RowValue] | None = None,
    like: Any = None,
    unlike: Any = None,
    boost: Boost | Decay | Sequence[Boost | Decay] | None = None,
    diversity: float | None = None,
    max_distance: float | None = None,
    **store_options: Any,
) -> Request:
    """Check the options that every entry point shares. The index, if there is one, gives their defaults."""
    k = checked_count("k", k, 1, MAX_K)
    if offset:
        offset = checked_count("offset", offset, 0, MAX_K - k)
    if settings is None:
        settings = QuerySettings() if contents is None else contents.query_settings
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
    is_hybrid = False
    if text is not None or query_type is not None or isinstance(query, str):
        is_hybrid = _is_hybrid(contents, query, query_type, text, scorer) and settings.keyword_weight != 0
        text = query if text is None and isinstance(query, str) else text
        text = None if text is None else checked_query_text(text)
    if (
        scorer is not None
        or scorer_budget is not None
        or scorer_weight is not None
        or scorer_text is not None
    ):
        scorer = Scorer.checked(scorer, scorer_budget, scorer_text, contents, scorer_weight)
    if like is not None or unlike is not None:
        like = checked_examples("like", like)
        unlike = checked_examples("unlike", unlike)
        exclude = join_ids([exclude, example_ids(like + unlike)])
    return Request(
        k,
        settings,
        offset,
        where,
        columns,
        exclude,
        explain,
        grouping,
        text,
        is_hybrid,
        store_options,
        scorer,
        like or (),
        unlike or (),
        () if boost is None else checked_boosts(boost),
        0 if diversity is None else checked_number("diversity", diversity, 0, 1),
        None if max_distance is None else checked_number("max_distance", max_distance, -math.inf, math.inf),
    )


def rerank_request(
    contents: Contents,
    query: Any,
    candidate_ids: Any,
    k: int | None,
    /,
    *,
    expand: bool = False,
    candidate_vectors: Any = None,
    **options: Any,
) -> Request:
    """Check a rerank's candidates, and the options of ``search_request``. k is their number by default."""
    request = search_request(contents, query, 1, **options)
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


def _is_hybrid(contents: Contents | None, query: Any, query_type: str | None, text: Any, scorer: Any) -> bool:
    """By default a search is hybrid if the index has keywords, or if ``text`` is given and is not for a scorer."""
    if query_type is None:
        return (text is not None and scorer is None) or (
            contents is not None and contents.keywords is not None
        )
    if query_type not in get_args(QueryType):
        raise InputError(
            f"query_type must be 'vector', or 'hybrid' to search the text too; got {query_type!r}."
        )
    if query_type == "hybrid" and text is None and not isinstance(query, str):
        raise InputError("A hybrid search needs a text. Give it as the query, or as text= beside a vector.")
    return query_type == "hybrid"

"""A reranker for LanceDB's own ``.rerank()``, synchronous or asynchronous."""

import copy
from typing import Any, Self

import numpy as np
import pyarrow as pa
from lancedb.rerankers import Reranker

from lpmt_adapters.lancedb.calling_search import CallingSearch, refuse_framework_store
from lpmt_adapters.lancedb.hook_fusion import RELEVANCE, fused, with_ties_by_row_id
from lpmt_adapters.lancedb.layout import ROW_ID, embedding_function
from lpmt_adapters.support.columns import arrow_column
from lpmt_plugin import Index, InputError, QuerySettings
from lpmt_plugin.extension import (
    MAX_K,
    Array,
    GroupBy,
    ResultOrder,
    StrPath,
    as_ids,
    as_matrix,
    as_queries,
    checked_count,
)
from lpmt_plugin.inputs.columns import arrow_numbers, take_rows
from lpmt_plugin.inputs.ids import NO_IDS, positions_in
from lpmt_plugin.inputs.vectors import as_vector
from lpmt_plugin.query.grouping import Grouping
from lpmt_plugin.settings import check_kinds
from lpmt_plugin.store import Rows


def _column_option(name: str, default: str) -> Any:
    """A column's name: the one that was given, or else the one that was indexed, which may be known only later."""

    def read(reranker: "LPMTReranker") -> str:
        return reranker._named[name] or reranker._order.store_options.get(name, default)

    def write(reranker: "LPMTReranker", value: str) -> None:
        reranker._named = {**reranker._named, name: value}

    return property(read, write)


class LPMTReranker(Reranker):
    """Reorders the rows that LanceDB found, and adds ``_relevance_score`` = 1/(1 + rerank score).

    LanceDB never hands a reranker the query vector. For a vector query, use ``.rerank(*reranker.bind(query))``.
    A text query needs no binding: it is embedded by the table's own embedding function. One reranker can serve
    any number of threads and queries.

    Args:
        index: an ``Index``, or its folder or address, whose new generations are then taken up as they appear.
        id_column: the one that was indexed, or ``id``, by default.
        vector_column: likewise, or ``vector``. A row that is new or has changed keeps its plain place. If the
            table was written since the last job and this column is not selected, the hook reads it itself.
        top_k: how many rows to keep for each query; all by default.
        group_by: a selected column, or a function of the id. At most ``group_size`` rows of each value are kept.
            A reranker sees only the search's ``limit`` rows, so set that well above ``top_k``.
        return_score: ``"all"`` keeps the scores of both searches in a hybrid query.
        missing_ok: while no index has been built, log a warning and keep LanceDB's order.
    """

    def __init__(
        self,
        index: Index | StrPath,
        id_column: str | None = None,
        vector_column: str | None = None,
        *,
        top_k: int | None = None,
        settings: QuerySettings | None = None,
        return_score: str = "relevance",
        group_by: GroupBy | None = None,
        group_size: int = 1,
        missing_ok: bool = False,
    ) -> None:
        if return_score not in ("relevance", "all"):
            raise InputError(f"return_score must be 'relevance' or 'all'; got {return_score!r}.")
        super().__init__(return_score)
        check_kinds(None, settings)
        self._order = ResultOrder(index, missing_ok)
        self._named = {"id_column": id_column, "vector_column": vector_column}
        self.top_k = None if top_k is None else checked_count("top_k", top_k, 1, MAX_K)
        self.settings = settings
        self._grouping = Grouping.checked(group_by, group_size)
        self._queries: Array | None = None
        self._offset = 0

    id_column = _column_option("id_column", "id")
    vector_column = _column_option("vector_column", "vector")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """All that a framework's store does with its ``reranker=`` is to call ``isinstance``, which reads this."""
        refuse_framework_store()
        return type(self)

    def bind(self, query: Any, *, offset: int = 0) -> tuple[Self, str]:
        """The two arguments of ``rerank`` for one query vector, or for a batch of them.

        ``offset`` skips that many of the reranked rows. Page with it, and keep the search's ``limit`` the same for
        every page, because LanceDB applies a vector search's own ``offset`` before it reranks.
        """
        if isinstance(query, str):
            raise InputError("bind() takes the query vector. For a text query, call .rerank(reranker) alone.")
        bound, dimension = copy.copy(self), self._order.dimension
        is_batch = hasattr(query, "__len__") and len(query) and hasattr(next(iter(query)), "__len__")
        bound._queries = (as_queries if is_batch else as_vector)(query, dimension).copy()
        bound._offset = checked_count("offset", offset, 0, MAX_K)
        # A vector search wants any text here, and a hybrid search its `normalize`; this suits both.
        return bound, "score"

    def rerank_vector(self, query: str | None, vector_results: pa.Table) -> pa.Table:
        search = CallingSearch.find()
        # If every row is kept, each page holds the rows of LanceDB's own page, so pages still join up.
        cuts_rows = self.top_k is not None and self.top_k < (search.limit or MAX_K)
        if search.offset and (cuts_rows or self._offset or self._grouping):
            raise InputError(
                f"LanceDB applies .offset({search.offset}) before it reranks, so pages would repeat and skip rows. "
                f"Leave it out, and call .rerank(*reranker.bind(query, offset={search.offset}))."
            )
        order, scores = self._rank(query, vector_results, search)
        if RELEVANCE in vector_results.schema.names:
            vector_results = vector_results.drop_columns(RELEVANCE)
        return take_rows(vector_results, order).append_column(RELEVANCE, arrow_numbers(scores))

    def rerank_hybrid(self, query: str, vector_results: pa.Table, fts_results: pa.Table) -> pa.Table:
        """Reciprocal rank fusion of the reranked vector results with the full-text results."""
        search = CallingSearch.find()
        limit = search.limit or max(len(vector_results), len(fts_results))
        # An offset adds rows past the limit. They would fill a short page of groups only after it had been read.
        depth = limit if self._grouping else None
        vector_results = with_ties_by_row_id(vector_results, "_distance", "ascending")[:depth]
        fts_results = with_ties_by_row_id(fts_results, "_score", "descending")[:depth]
        order = np.arange(len(vector_results))
        order[:limit] = self._unpaged()._rank(query, vector_results[:limit], search)[0]
        rows = fused(take_rows(vector_results, order), fts_results, limit, self.score)
        # LanceDB skips a hybrid search's own offset after this returns.
        return take_rows(rows, self._page(rows, np.arange(len(rows)), search.offset))

    def rerank_fts(self, query: str, fts_results: pa.Table) -> pa.Table:
        """Order full-text matches by their vectors. The query is the bound one, or else the embedded text."""
        if self._queries is None and len(fts_results) and not self._embedding_function(fts_results):
            raise InputError(
                "This search is full-text only, and LPMTReranker needs a query vector. Use a vector or hybrid search, "
                "or call .rerank(reranker.bind(query_vector)[0])."
            )
        return self.rerank_vector(query, fts_results)

    def rerank_multivector(
        self, vector_results: Any, query: str | None, deduplicate: bool = False
    ) -> pa.Table:
        """As LanceDB's own, but groups and ``top_k`` count the rows that remain after duplicates are dropped."""
        merged = Reranker.rerank_multivector(self._unpaged(), vector_results, query, deduplicate)
        return take_rows(merged, self._page(merged, np.arange(len(merged))))

    def _unpaged(self) -> Self:
        whole = copy.copy(self)
        whole.top_k, whole._offset, whole._grouping = None, 0, None
        return whole

    def _page(self, results: pa.Table, order: Array, skipped_later: int = 0) -> Array:
        """Which places of ``order``, a ranking of ``results``, make up the page."""
        places = np.arange(len(order))
        if self._grouping is not None and len(order):
            places = self._grouping.kept(
                lambda: self._column(results, self.id_column).take(order).to_pylist(),
                lambda name: self._column(results, name).take(order).to_pylist(),
            )
        return places[self._offset : self.top_k and self._offset + skipped_later + self.top_k]

    def _column(self, results: pa.Table, name: str) -> pa.ChunkedArray:
        if (column := arrow_column(results, name)) is None:
            argument = "id_column" if name == self.id_column else "group_by"
            remedy = "Call .with_row_id(True)" if name == ROW_ID else f"Select it, or set {argument}"
            raise InputError(
                f"The results have no column {name!r}, only {', '.join(results.schema.names)}. {remedy}."
            )
        return column

    def _rank(self, text: Any, results: pa.Table, search: CallingSearch) -> tuple[Array, Array]:
        """The positions of the rows to keep, best first for each query, and their relevance."""
        if len(results) == 0:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        queries = self._embed(text, results) if self._queries is None else self._queries
        asked = results["query_index"].to_numpy() if "query_index" in results.schema.names else None
        if (len(queries) > 1) if asked is None else (asked.max() >= len(queries)):
            raise InputError(f"bind() was given {len(queries)} vector(s), but the search had another number.")
        if asked is None:
            return self._rank_one(queries[0], results, search)
        orders, scores = [], []
        for number, query in enumerate(queries):
            own = np.flatnonzero(asked == number)
            order, relevance = self._rank_one(query, results.take(own), search)
            orders.append(own[order])
            scores.append(relevance)
        return np.concatenate(orders), np.concatenate(scores)

    def _rank_one(self, query: Array, results: pa.Table, search: CallingSearch) -> tuple[Array, Array]:
        rows, places = self._rows(results, len(query), search)
        depth = None if self._grouping else self.top_k and self._offset + self.top_k
        order, scores = self._order(query, rows, self.settings, depth, among=(places, len(results)))
        page = self._page(results, order)
        return order[page], 1 / (1 + scores[page])

    def _rows(self, results: pa.Table, dimension: int, search: CallingSearch) -> tuple[Rows, Array]:
        """The results that can be matched with the index, and their places. The others will stay where they are."""
        if self._order.dimension is None:
            # Without an index, the id column is neither known nor needed.
            return Rows(NO_IDS), NO_IDS
        column = self._column(results, self.id_column)
        places = np.flatnonzero(column.is_valid().to_numpy()) if column.null_count else np.arange(len(column))
        ids = as_ids(column.drop_null())
        if (vectors := arrow_column(results, self.vector_column)) is not None:
            vectors = vectors.take(places) if column.null_count else vectors
            rows = held = Rows(ids, *as_matrix(vectors, dimension, "candidate vectors"))
        elif search.has_version(self._order.store_version):
            return Rows(ids), places
        else:
            held = search.fetch(ids, self.id_column, self.vector_column, dimension)
            positions = positions_in(held.ids, ids)
            rows = held.take(positions[positions >= 0])
            places = places[positions >= 0]
        if len(ambiguous := _ambiguous_ids(held)) == 0:
            return rows, places
        kept = np.flatnonzero(positions_in(ambiguous, rows.ids) < 0)
        return rows.take(kept), places[kept]

    def _embedding_function(self, results: pa.Table) -> Any:
        return embedding_function(results.schema.metadata, self.vector_column)

    def _embed(self, text: Any, results: pa.Table) -> Array:
        function = self._embedding_function(results)
        # A MatchQuery or a PhraseQuery holds its text. A combination of such queries has no single one.
        text = getattr(text, "query", text)
        if not function or not text or not isinstance(text, str):
            raise InputError(
                "LanceDB does not pass the query vector to a reranker, and there is no query text with an "
                "embedding function to make it from. Call .rerank(*reranker.bind(query_vector))."
            )
        return as_vector(function.compute_query_embeddings_with_retry(text)[0], self._order.dimension)


def _ambiguous_ids(rows: Rows) -> Array:
    """The ids that have several different vectors, as after a row was appended under an id that was in use."""
    assert rows.vectors is not None
    firsts = positions_in(rows.ids, rows.ids)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    differs = (rows.vectors[repeats] != rows.vectors[firsts[repeats]]).any(axis=1)
    return rows.ids[repeats[differs]]

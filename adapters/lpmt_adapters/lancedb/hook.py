"""A reranker for LanceDB's own ``.rerank()``, synchronous or asynchronous."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from lancedb.rerankers import Reranker, RRFReranker

from lpmt_adapters.lancedb.calling_search import CallingSearch, refuse_framework_store
from lpmt_adapters.lancedb.hook_fusion import RELEVANCE, joined, text_scores, with_ties_by_row_id
from lpmt_adapters.lancedb.layout import ROW_ID, embedding_function
from lpmt_adapters.support.columns import arrow_column
from lpmt_adapters.support.options import EXPLANATION, reusable, with_alias
from lpmt_plugin import Index, InputError
from lpmt_plugin.extension import MAX_K, Array, ResultOrder, Results, StrPath, as_ids, as_matrix, as_queries
from lpmt_plugin.inputs.columns import arrow_numbers, take_rows
from lpmt_plugin.inputs.ids import NO_IDS, positions_in
from lpmt_plugin.inputs.vectors import as_vector
from lpmt_plugin.query.request import Request
from lpmt_plugin.result_order import Page, drops_rows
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
        top_k: another name for the option ``k``, which is how many rows to keep for each query; all by default.
        return_score: ``"all"`` keeps the scores of both searches in a hybrid query.
        missing_ok: while no index has been built, log a warning and keep LanceDB's order.
        options: those of ``Searcher.search``, such as ``goal``. Select any column that ``group_by``, a boost or a
            scorer reads. ``explain`` adds the column ``_explanation``. A reranker sees only the search's ``limit``
            rows, so set that well above ``k``.
    """

    def __init__(
        self,
        index: Index | StrPath,
        id_column: str | None = None,
        vector_column: str | None = None,
        *,
        top_k: int | None = None,
        return_score: str = "relevance",
        missing_ok: bool = False,
        **options: Any,
    ) -> None:
        if return_score not in ("relevance", "all"):
            raise InputError(f"return_score must be 'relevance' or 'all'; got {return_score!r}.")
        super().__init__(return_score)
        self._order = ResultOrder(index, missing_ok)
        self._named = {"id_column": id_column, "vector_column": vector_column}
        self._queries: Array | None = None
        self._options: dict[str, Any] = {}
        self._add_options(top_k, options)

    id_column = _column_option("id_column", "id")
    vector_column = _column_option("vector_column", "vector")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """All that a framework's store does with its ``reranker=`` is to call ``isinstance``, which reads this."""
        refuse_framework_store()
        return type(self)

    def _add_options(self, top_k: int | None, options: dict[str, Any]) -> None:
        self._options = self._options | reusable(with_alias(options, "k", "top_k", top_k))
        self._order.request(self._options)  # a mistake is reported now, and not from within LanceDB

    def bind(self, query: Any, *, top_k: int | None = None, **options: Any) -> tuple[Self, str]:
        """The two arguments of ``rerank`` for one query vector, or for a batch of them.

        ``options`` replace those of the constructor. Page with ``offset``, and keep the search's ``limit`` the same
        for every page, because LanceDB applies a vector search's own ``offset`` before it reranks.
        """
        if isinstance(query, str):
            raise InputError("bind() takes the query vector. For a text query, call .rerank(reranker) alone.")
        bound = copy.copy(self)
        is_batch = hasattr(query, "__len__") and len(query) and hasattr(next(iter(query)), "__len__")
        bound._queries = (as_queries if is_batch else as_vector)(query, self._order.dimension).copy()
        bound._add_options(top_k, options)
        # A vector search wants any text here, and a hybrid search its `normalize`; this suits both.
        return bound, "score"

    def rerank_vector(self, query: str | None, vector_results: pa.Table) -> pa.Table:
        search = CallingSearch.find()
        # After ``bind``, the text is only a placeholder.
        request = self._order.request(self._options, query if self._queries is None else None)
        # If every row is kept, each page holds the rows of LanceDB's own page, so pages still join up.
        cuts_rows = request.k < (search.limit or MAX_K)
        if search.offset and (cuts_rows or request.offset or request.grouping):
            raise InputError(
                f"LanceDB applies .offset({search.offset}) before it reranks, so pages would repeat and skip rows. "
                f"Leave it out, and call .rerank(*reranker.bind(query, offset={search.offset}))."
            )
        return self._reranked(vector_results, self._rank(query, vector_results, search, request))

    def rerank_hybrid(self, query: str, vector_results: pa.Table, fts_results: pa.Table) -> pa.Table:
        """The hybrid ranking of ``Searcher``, with LanceDB's own BM25 scores, over the rows of both searches."""
        search = CallingSearch.find()
        request = self._order.request({"query_type": "hybrid", **self._options, "text": query})
        limit = search.limit or max(len(vector_results), len(fts_results))
        # An offset adds rows past the limit. They would fill a short page only after it had been read.
        depth = limit if drops_rows(request) else None
        vector_results = with_ties_by_row_id(vector_results, "_distance", "ascending")[:depth]
        fts_results = with_ties_by_row_id(fts_results, "_score", "descending")[:depth]
        rows, within_limit = joined(vector_results, fts_results, limit, self.score)
        scores = text_scores(rows[:within_limit], fts_results, limit, search.text_scores)
        # LanceDB skips a hybrid search's own offset after this returns.
        request = request._replace(k=search.offset + request.k)
        return self._reranked(rows, self._rank(query, rows, search, request, scores))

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
        """As LanceDB's own, but duplicates are dropped first, so that groups and pages count the rows that remain."""
        return self.rerank_vector(
            query, Reranker.rerank_multivector(_Merger(), vector_results, query, deduplicate)
        )

    def _reranked(self, results: pa.Table, page: Page) -> pa.Table:
        added = {RELEVANCE: arrow_numbers(1 / (1 + page.scores))}
        if page.explanations is not None:
            added[EXPLANATION] = pa.array(page.explanations, self._explanation_type(page.explanations))
        earlier = [name for name in added if name in results.schema.names]
        rows = take_rows(results.drop_columns(earlier) if earlier else results, page.positions)
        for name, column in added.items():
            rows = rows.append_column(name, column)
        return rows

    def _explanation_type(self, explanations: list[dict[str, Any]]) -> pa.DataType:
        id_type = "int64" if (index := self._order.index) is None else index.id_type
        hop = pa.struct({"id": pa.type_for_alias(id_type), "cost": pa.float64()})
        fields = {"rank": pa.int64(), "plain_rank": pa.int64(), "reason": pa.string(), "hops": pa.list_(hop)}
        if shares := {name: pa.float64() for each in explanations for name in each.get("shares", ())}:
            fields |= {"shares": pa.struct(shares), "terms": pa.list_(pa.string())}
        return pa.struct(fields)

    def _results(self, table: pa.Table) -> Results:
        """The table's rows, of which none is matched with the index yet."""

        def values(name: str) -> list[Any]:
            return self._column(table, name).to_pylist()

        return Results(len(table), Rows(NO_IDS), NO_IDS, partial(values, self.id_column), values)

    def _column(self, results: pa.Table, name: str) -> pa.ChunkedArray:
        if (column := arrow_column(results, name)) is None:
            other = "set id_column" if name == self.id_column else "name another"
            remedy = "Call .with_row_id(True)" if name == ROW_ID else f"Select it, or {other}"
            raise InputError(
                f"The results have no column {name!r}, only {', '.join(results.schema.names)}. {remedy}."
            )
        return column

    def _rank(
        self,
        text: Any,
        results: pa.Table,
        search: CallingSearch,
        request: Request,
        scores: Array | None = None,
    ) -> Page:
        """The page of each query, one after another. With text ``scores``, the rows past those keep their places."""
        if len(results) == 0:
            return Page(np.empty(0, np.int64), np.empty(0, np.float32), [] if request.explain else None)
        queries = self._embed(text, results) if self._queries is None else self._queries
        asked = results["query_index"].to_numpy() if "query_index" in results.schema.names else None
        if (len(queries) > 1) if asked is None else (asked.max() >= len(queries)):
            raise InputError(f"bind() was given {len(queries)} vector(s), but the search had another number.")
        if asked is None:
            return self._rank_one(queries[0], results, search, request, scores)
        pages = []
        for number, query in enumerate(queries):
            own = np.flatnonzero(asked == number)
            page = self._rank_one(query, results.take(own), search, request)
            pages.append(page._replace(positions=own[page.positions]))
        positions, ascending, explanations = zip(*pages, strict=True)
        explained = [each for page in explanations for each in page] if request.explain else None
        return Page(np.concatenate(positions), np.concatenate(ascending), explained)

    def _rank_one(
        self,
        query: Array,
        table: pa.Table,
        search: CallingSearch,
        request: Request,
        scores: Array | None = None,
    ) -> Page:
        results = self._results(table)
        # Without an index, the id column is neither known nor needed.
        if self._order.index is not None:
            rows, places = self._rows(table if scores is None else table[: len(scores)], len(query), search)
            results = results._replace(
                rows=rows, places=places, text_scores=None if scores is None else scores[places]
            )
        return self._order(query, results, request)

    def _rows(self, results: pa.Table, dimension: int, search: CallingSearch) -> tuple[Rows, Array]:
        """The results that can be matched with the index, and their places. The others will stay where they are."""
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


class _Merger(RRFReranker):
    """Keeps the given order, so that LanceDB's ``rerank_multivector`` only joins the results of its searches."""

    def rerank_vector(self, query: str | None, vector_results: pa.Table) -> pa.Table:
        return vector_results


def _ambiguous_ids(rows: Rows) -> Array:
    """The ids that have several different vectors, as after a row was appended under an id that was in use."""
    assert rows.vectors is not None
    firsts = positions_in(rows.ids, rows.ids)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    differs = (rows.vectors[repeats] != rows.vectors[firsts[repeats]]).any(axis=1)
    return rows.ids[repeats[differs]]

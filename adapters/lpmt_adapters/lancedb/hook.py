"""A reranker for LanceDB's own ``.rerank()``, synchronous or asynchronous."""

import copy
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lancedb.embeddings import get_registry
from lancedb.rerankers import Reranker, RRFReranker

from lpmt_adapters.lancedb.layout import ROW_ID
from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.limits import MAX_K, checked_count
from lpmt_plugin.errors import InputError
from lpmt_plugin.index import Index, StrPath
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.vectors import as_matrix, as_queries, as_vector
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.storage.watching import GenerationWatcher

_RELEVANCE = "_relevance_score"
_FUNCTIONS_KEY = b"embedding_functions"


class LPMTReranker(Reranker):
    """Reorders the rows that LanceDB found, and adds ``_relevance_score`` = 1/(1 + rerank score).

    LanceDB never hands a reranker the query vector. For a vector query, use ``.rerank(*reranker.bind(query))``.
    A text query needs no binding: it is embedded by the table's own embedding function. One reranker can serve
    any number of threads and queries.

    Args:
        index: an ``Index``, or its folder, whose new generations are then taken up as they appear.
        id_column: the one that was indexed, or ``id``, by default.
        vector_column: likewise, or ``vector``. If it is selected, new and changed rows are ranked from it.
        top_k: how many rows to keep for each query; all by default.
        return_score: ``"all"`` keeps the scores of both searches in a hybrid query.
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
    ) -> None:
        if return_score not in ("relevance", "all"):
            raise InputError(f"return_score must be 'relevance' or 'all'; got {return_score!r}.")
        super().__init__(return_score)
        check_kinds(None, settings)
        self._index: Callable[[], Index] = (
            (lambda: index) if isinstance(index, Index) else GenerationWatcher(Path(index), Index).current
        )
        indexed = self._index()._contents.source.options
        self.id_column = id_column or indexed.get("id_column", "id")
        self.vector_column = vector_column or indexed.get("vector_column", "vector")
        self.top_k = None if top_k is None else checked_count("top_k", top_k, 1, MAX_K)
        self.settings = settings
        self._queries: Array | None = None

    def bind(self, query: Any) -> tuple[Self, str]:
        """The two arguments of ``rerank`` for one query vector, or for a batch of them."""
        if isinstance(query, str):
            raise InputError("bind() takes the query vector. For a text query, call .rerank(reranker) alone.")
        bound, dimension = copy.copy(self), self._index().dimension
        is_batch = hasattr(query, "__len__") and len(query) and hasattr(next(iter(query)), "__len__")
        bound._queries = (as_queries if is_batch else as_vector)(query, dimension).copy()
        # A vector search wants any text here, and a hybrid search its `normalize`; this suits both.
        return bound, "score"

    def rerank_vector(self, query: str | None, vector_results: pa.Table) -> pa.Table:
        order, scores = self._rank(query, vector_results, self.top_k)
        return pc.call_function("take", [vector_results, _wrapped(order, pa.int64())]).append_column(
            _RELEVANCE, _wrapped(scores, pa.float32())
        )

    def rerank_hybrid(self, query: str, vector_results: pa.Table, fts_results: pa.Table) -> pa.Table:
        """Reciprocal rank fusion of the reranked vector results with the full-text results."""
        reranked = vector_results.take(self._rank(query, vector_results, None)[0])
        return RRFReranker(return_score=self.score).rerank_hybrid(query, reranked, fts_results)[: self.top_k]

    def rerank_fts(self, query: str, fts_results: pa.Table) -> pa.Table:
        raise InputError("LPMTReranker needs a vector or hybrid search. This one is full-text only.")

    def _rank(self, text: str | None, results: pa.Table, k: int | None) -> tuple[Array, Array]:
        """The positions of the rows to keep, best first for each query, and their relevance."""
        if len(results) == 0:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        names = results.schema.names
        if self.id_column not in names:
            remedy = "Call .with_row_id(True)" if self.id_column == ROW_ID else "Select it, or set id_column"
            raise InputError(
                f"The results have no column {self.id_column!r}, only {', '.join(names)}. {remedy}."
            )
        queries = self._embed(text, results) if self._queries is None else self._queries
        asked = results["query_index"].to_numpy() if "query_index" in names else None
        if (len(queries) > 1) if asked is None else (asked.max() >= len(queries)):
            raise InputError(f"bind() was given {len(queries)} vector(s), but the search had another number.")
        if asked is None:
            return self._rank_one(queries[0], results, self.vector_column in names, k)
        orders, scores = [], []
        for number, query in enumerate(queries):
            own = np.flatnonzero(asked == number)
            order, relevance = self._rank_one(query, results.take(own), self.vector_column in names, k)
            orders.append(own[order])
            scores.append(relevance)
        return np.concatenate(orders), np.concatenate(scores)

    def _rank_one(
        self, query: Array, results: pa.Table, has_vectors: bool, k: int | None
    ) -> tuple[Array, Array]:
        index, ids = self._index(), as_ids(results[self.id_column])
        vectors = (
            as_matrix(results[self.vector_column], index.dimension, "candidate vectors")[0]
            if has_vectors
            else None
        )
        settings = self.settings or index.query_settings
        if (known := index._engine.order_known(query[None], ids, vectors, settings)) is not None:
            order, scores = known
        else:
            hits = index.rerank(query, ids, candidate_vectors=vectors, settings=settings)
            # A table may repeat an id, and a row whose vector cannot be ranked goes last.
            rank_of = dict(zip(hits.ids.tolist(), range(len(hits)), strict=True))
            ranks = np.array([rank_of.get(id_, len(hits)) for id_ in ids.tolist()], np.int64)
            order = ranks.argsort(kind="stable")
            scores = np.append(hits.distances, np.float32(np.inf))[ranks[order]]
        return order[:k], 1 / (1 + scores[:k])

    def _embed(self, text: str | None, results: pa.Table) -> Array:
        described = (results.schema.metadata or {}).get(_FUNCTIONS_KEY)
        function = described and _embedding_function(described, self.vector_column)
        if not function or not text:
            raise InputError(
                "LanceDB does not pass the query vector to a reranker, and there is no query text with an "
                "embedding function to make it from. Call .rerank(*reranker.bind(query_vector))."
            )
        return as_vector(function.compute_query_embeddings_with_retry(text)[0], self._index().dimension)


def _wrapped(values: Array, kind: pa.DataType) -> pa.Array:
    """A contiguous array of that very type as Arrow, without the inference that makes ``pa.array`` slow."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


@lru_cache(maxsize=8)
def _embedding_function(described: bytes, column: str) -> Any:
    """Results carry the table's schema metadata. The function is kept, since it may load a model."""
    configuration = get_registry().parse_functions({_FUNCTIONS_KEY: described}).get(column)
    return configuration and configuration.function

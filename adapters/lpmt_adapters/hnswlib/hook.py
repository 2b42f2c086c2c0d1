"""Reranking for existing hnswlib code, which changes by one line."""

from typing import Any

import hnswlib
import numpy as np

from lpmt_adapters.hnswlib.store import HnswlibStore, RefusedError
from lpmt_adapters.support.options import reusable, with_alias
from lpmt_plugin import Index, InputError, QuerySettings, Searcher
from lpmt_plugin.extension import Array, StrPath

_WRITES = ("add_items", "mark_deleted", "unmark_deleted", "resize_index", "load_index", "sync")


class RerankedIndex:
    """Stands in for an ``hnswlib.Index``. Writes are tracked, and all else is passed on as it is.

    Args:
        index: the hnswlib index, or its store.
        lpmt_index: the folder or address that ``reindex`` wrote, or an ``Index``.
        scores: return the ascending rerank scores. By default the distances are hnswlib's own, so that
            thresholds keep their meaning; those do not ascend.
        missing_ok: while no index has been built, log a warning and return hnswlib's own order.
        options: those of ``Searcher.search``, such as ``goal``, for every query.
    """

    def __init__(
        self,
        index: hnswlib.Index | HnswlibStore,
        lpmt_index: StrPath | Index,
        *,
        settings: QuerySettings | None = None,
        scores: bool = False,
        missing_ok: bool = False,
        **options: Any,
    ) -> None:
        store = index if isinstance(index, HnswlibStore) else HnswlibStore(index)
        vars(self).update(
            store=store,
            searcher=Searcher(store, lpmt_index, settings=settings, missing_ok=missing_ok),
            _scores=scores,
            _options=reusable(options),
        )

    def knn_query(
        self, data: Any, k: int | None = None, num_threads: int = -1, filter: Any = None, **options: Any
    ) -> tuple[Array, Array]:
        """Labels (m, k) as uint64 and distances (m, k) as float32, for one vector or for m of them.

        ``options`` replace those of the constructor. ``filter`` is hnswlib's name for ``where``. k is 1 by default.
        """
        options = self._options | with_alias(options, "where", "filter", filter)
        usual_k = options.pop("k", 1)
        k = usual_k if k is None else k
        if options.get("explain") or options.get("columns"):
            raise InputError(
                "knn_query returns only labels and distances. For explain or columns, call .searcher.search."
            )
        if len(data) and np.ndim(data[0]) == 0:
            results = [self.searcher.search(data, k, **options)]
        else:
            threads = num_threads if num_threads > 0 else self.store.index.num_threads
            results = self.searcher.search_batch(data, k, threads=threads, **options)
        if (fewest := min(map(len, results), default=k)) < k:
            raise RefusedError(
                f"k is {k}, but only {fewest} rows exist and pass the filter and cut-off. Lower k."
            )
        labels = np.array([hits.ids for hits in results], np.uint64)
        distances = np.array(
            [hits.distances if self._scores else hits.plain_distances for hits in results], np.float32
        )
        return labels.reshape(-1, k), distances.reshape(-1, k)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getattr__(self, name: str) -> Any:
        # hnswlib's own ways of copying and pickling must not stand in for this object's.
        if name == "store" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.store if name in _WRITES else self.store.index, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.store.index, name, value)

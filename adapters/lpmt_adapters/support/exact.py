"""Brute-force search, for stores that have none and for results that an approximate index leaves short."""

from collections.abc import Iterable

import numpy as np

from lpmt_plugin.extension import Array
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.kernels.arrays import smallest
from lpmt_plugin.store import Metric, Rows


def exact_search(batches: Iterable[Rows], query: Array, k: int, metric: Metric) -> Array:
    """The ids of the k rows nearest to ``query`` (d,). Rows that cannot be searched are passed over."""
    ids, keys = [], [np.empty(0)]
    for batch in batches:
        assert batch.vectors is not None
        vectors = batch.vectors.astype(np.result_type(batch.vectors, np.float32), copy=False)
        with np.errstate(all="ignore"):
            if metric == "l2":
                key = np.vecdot(gap := vectors - query.astype(vectors.dtype), gap)
            else:
                lengths = np.sqrt(np.vecdot(vectors, vectors)) if metric == "cosine" else 1
                key = vectors @ query.astype(vectors.dtype) / -lengths
        best = np.flatnonzero(np.isfinite(key) if batch.nulls is None else np.isfinite(key) & ~batch.nulls)
        best = best[smallest(key[best], k)]
        ids.append(batch.ids[best])
        keys.append(key[best])
    return join_ids(ids)[smallest(np.concatenate(keys), k)]

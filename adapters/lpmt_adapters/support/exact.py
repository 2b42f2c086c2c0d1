"""Brute-force search, for stores that have none and for results that an approximate index leaves short."""

from collections.abc import Iterable

import numpy as np

from lpmt_plugin._util.arrays import Array, smallest
from lpmt_plugin.inputs.ids import join_ids
from lpmt_plugin.store import Metric, Rows


def exact_search(batches: Iterable[Rows], queries: Array, k: int, metric: Metric) -> list[Array]:
    """The ids of each query's k nearest rows. Rows that cannot be searched are passed over."""
    found: list[list[tuple[Array, Array]]] = [[] for _ in queries]
    for batch in batches:
        assert batch.vectors is not None
        vectors = batch.vectors.astype(np.result_type(batch.vectors, np.float32), copy=False)
        with np.errstate(all="ignore"):
            lengths = np.sqrt(np.vecdot(vectors, vectors)) if metric == "cosine" else 1
            for query, parts in zip(queries.astype(vectors.dtype), found, strict=True):
                keys = (
                    np.vecdot(gap := vectors - query, gap) if metric == "l2" else vectors @ query / -lengths
                )
                usable = np.isfinite(keys) if batch.nulls is None else np.isfinite(keys) & ~batch.nulls
                best = np.flatnonzero(usable)
                best = best[smallest(keys[best], k)]
                parts.append((batch.ids[best], keys[best]))
    return [_merged(parts, k) for parts in found]


def _merged(parts: list[tuple[Array, Array]], k: int) -> Array:
    keys = np.concatenate([np.empty(0), *(keys for _, keys in parts)])
    return join_ids([ids for ids, _ in parts])[smallest(keys, k)]

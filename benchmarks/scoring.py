"""Ranks a retrieval set and scores the whole ranking."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.data import RetrievalSet
from lpmt_plugin import Index
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.trials.measures import MEASURES, Ideal, score_ranking

REPORTED = ("mAP", "nDCG@10", "P@1", "hit@10")


def plain_order(gallery: Array, queries: Array) -> Array:
    return np.argsort(-queries @ gallery.T, axis=1, kind="stable")


def completed(heads: Iterable[Array], plain: Array) -> list[Array]:
    """Rows that a method does not return follow in plain order."""
    return [
        np.concatenate([head.astype(np.int64), rest[~np.isin(rest, head)]])
        for head, rest in zip(heads, plain, strict=True)
    ]


def reranked(data: RetrievalSet, index: Index, k: int | None = None, **options: Any) -> list[Array]:
    """Each query alone, from its 24 nearest rows, to depth k or through the whole gallery."""
    plain = plain_order(data.gallery, data.queries)
    found = index.rerank_batch(data.queries, plain[:, :24], k or len(data.gallery), expand=True, **options)
    return completed((hits.ids for hits in found), plain)


def score(data: RetrievalSet, rankings: Iterable[Array]) -> Array:
    """``REPORTED``, out of 100, with junk rows dropped."""
    scores = [
        score_ranking(1.0 * relevant[rows[~junk[rows]]], Ideal.of(1.0 * relevant))
        for rows, relevant, junk in zip(rankings, data.relevant, data.junk, strict=True)
        if relevant.any()
    ]
    return 100 * np.mean(scores, axis=0)[[MEASURES.index(name) for name in REPORTED]]

"""LPMT's defaults on the seven sets, beside published rerankers."""

import csv
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.data import SEVEN_SETS, RetrievalSet, data_file, retrieval_set
from benchmarks.scoring import REPORTED, completed, plain_order, reranked, score
from benchmarks.tables import Tables, markdown
from lpmt_plugin import Index
from lpmt_plugin._util.arrays import Array

RUN_HERE = {
    "plain cosine": (plain_order, ("plain", "-")),
    "AQE, k = 5": (partial(peers.query_expansion, alpha=0), None),
    "αQE, k = 5": (peers.query_expansion, ("aQE", "k=5")),
    "αDBA + αQE, k = 5": (peers.augmented_expansion, ("aDBA+aQE", "k=5")),
    "diffusion, 10 and 3": (peers.diffusion, ("diffusion", "kd=10 kq=3")),
}
QUOTED = {
    "SuperGlobal †": ("SuperGlobal", "M=400 K=3"),
    "k-reciprocal † ‡": ("k-reciprocal", "k1=50 k2=10"),
    "CAS † ‡": ("CAS", "default"),
}
HEADER = ("method", *SEVEN_SETS, "mean mAP", *REPORTED[1:])


def quoted(key: tuple[str, str]) -> Array:
    """A method's scores (sets, REPORTED) from peers.csv."""
    with data_file("peers.csv").open(encoding="utf-8") as file:
        rows = {row["set"]: row for row in csv.DictReader(file) if (row["method"], row["setting"]) == key}
    return np.array([[float(rows[name][field]) for field in ("mAP", "ndcg10", "p1")] for name in SEVEN_SETS])


def summary(scores: Array) -> list[float]:
    """The cells under ``HEADER``, after the first."""
    return [*scores[:, 0], *scores.mean(axis=0)]


def _lpmt(data: RetrievalSet) -> list[Array]:
    index, plain = Index.build(data.gallery), plain_order(data.gallery, data.queries)
    reordered = completed((hits.ids for hits in index.rerank_batch(data.queries, plain[:, :100])), plain)
    return [
        score(data, rankings) for rankings in (reordered, reranked(data, index, 100), reranked(data, index))
    ]


def tables() -> Tables:
    sets = [retrieval_set(name) for name in SEVEN_SETS]
    rows, checks = [], []
    for name, (method, key) in RUN_HERE.items():
        scores = np.array([score(data, method(data.gallery, data.queries)) for data in sets])
        rows.append([name, *summary(scores)])
        if key:
            checks.append(
                [
                    name,
                    scores[:, 0].mean(),
                    quoted(key)[:, 0].mean(),
                    np.abs(scores - quoted(key))[:, 0].max(),
                ]
            )
    rows += [[name, *summary(quoted(key))] for name, key in QUOTED.items()]
    names = (
        "LPMT, reordering the top 100 (the LanceDB hook)",
        "LPMT, k = 100",
        "**LPMT, the whole ranking**",
    )
    rows += [
        [name, *summary(np.array(scores))] for name, *scores in zip(names, *map(_lpmt, sets), strict=True)
    ]
    yield "quality", markdown(HEADER, rows)
    yield "peers", markdown(("method", "mean mAP here", "in peers.csv", "largest gap on a set"), checks, 2)

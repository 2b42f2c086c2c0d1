"""The defaults on the six neural sets and on the seven sets, beside published rerankers."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.data import NEURAL_SETS, SEVEN_SETS, RetrievalSet, data_file, retrieval_set
from benchmarks.scoring import REPORTED, completed, plain_order, reranked, score
from benchmarks.tables import Tables, markdown
from lpmt_plugin import BuildSettings, Index, QuerySettings
from lpmt_plugin.kernels.arrays import Array


class Suite(NamedTuple):
    """Some sets, the file of the peers' reference figures on them, and the measure that is shown for each set."""

    table: str
    sets: tuple[str, ...]
    peers_file: str
    shown: str


NEURAL = Suite("quality_neural", NEURAL_SETS, "peers_neural.csv", "nDCG@10")
SEVEN = Suite("quality", SEVEN_SETS, "peers.csv", "mAP")

RUN_HERE = {
    "plain cosine": (plain_order, ("plain", "-")),
    "MA-DPR, k = 8": (peers.manifold_distance, ("MA-DPR", "k=8")),
    "αQE, k = 5": (peers.query_expansion, ("aQE", "k=5")),
    "αDBA + αQE, k = 5": (peers.augmented_expansion, ("aDBA+aQE", "k=5")),
    "diffusion, 10 and 3": (peers.diffusion, ("diffusion", "kd=10 kq=3")),
}
QUOTED = {
    "SuperGlobal †": ("SuperGlobal", "M=400 K=3"),
    "k-reciprocal † ‡": ("k-reciprocal", "k1=50 k2=10"),
    "CAS † ‡": ("CAS", "default"),
}


def quoted(suite: Suite, key: tuple[str, str]) -> Array | None:
    """A method's reference scores (sets, REPORTED), with NaN for a measure that the file lacks; None if it has none."""
    with data_file(suite.peers_file).open(encoding="utf-8") as file:
        rows = {row["set"]: row for row in csv.DictReader(file) if (row["method"], row["setting"]) == key}
    if not rows:
        return None
    fields = ("mAP", "ndcg10", "p1", "hit10")
    return np.array([[float(rows[name].get(field, "nan")) for field in fields] for name in suite.sets])


def _ours(data: RetrievalSet) -> dict[str, Array]:
    index, plain = Index.build(data.gallery), plain_order(data.gallery, data.queries)
    first = Index.build(data.gallery, settings=BuildSettings(ranking="walk", whitening_rank=16))
    rankings = {
        '`ranking="walk"`': reranked(data, first),
        "**default**": reranked(data, index),
        "default, k = 100": reranked(data, index, 100),
        "default, reordering the top 100": completed(
            (hits.ids for hits in index.rerank_batch(data.queries, plain[:, :100])), plain
        ),
        '`goal="answer"`': reranked(data, index, 100, settings=QuerySettings(goal="answer")),
        '`goal="similar"`': reranked(data, index, settings=QuerySettings(goal="similar")),
    }
    return {name: score(data, each) for name, each in rankings.items()}


def _scores(suite: Suite) -> Iterator[tuple[str, Array]]:
    """Each method's name and its scores (sets, REPORTED)."""
    sets = [retrieval_set(name) for name in suite.sets]
    for name, (method, _) in RUN_HERE.items():
        yield name, np.array([score(data, method(data.gallery, data.queries)) for data in sets])
    yield from ((name, scores) for name, key in QUOTED.items() if (scores := quoted(suite, key)) is not None)
    ours = list(map(_ours, sets))
    yield from ((name, np.array([each[name] for each in ours])) for name in ours[0])


def tables() -> Tables:
    hits, gaps = [], dict.fromkeys(RUN_HERE, 0.0)
    for suite in (NEURAL, SEVEN):
        scores, shown = dict(_scores(suite)), REPORTED.index(suite.shown)
        rows = [
            [name, *own[:, shown], *("–" if np.isnan(mean) else mean for mean in own.mean(axis=0))]
            for name, own in scores.items()
        ]
        yield suite.table, markdown(("method", *suite.sets, *(f"mean {name}" for name in REPORTED)), rows)
        compared = (scores[name][:, -1] for name in ("plain cosine", "**default**", '`goal="answer"`'))
        hits += zip(suite.sets, *compared, strict=True)
        for name, (_, key) in RUN_HERE.items():
            if (reference := quoted(suite, key)) is not None:
                gaps[name] = max(gaps[name], np.abs(scores[name] - reference)[:, 0].max())
    yield "hit_rates", markdown(("hit@10", "plain cosine", "default", '`goal="answer"`'), hits)
    yield "peers", markdown(("method", "largest gap in mAP on a set"), gaps.items(), 2)

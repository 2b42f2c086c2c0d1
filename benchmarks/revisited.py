"""The Revisited Oxford and Paris protocol (Radenović et al. 2018), on descriptors that you supply."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.data import unit
from benchmarks.scoring import plain_order
from benchmarks.tables import markdown
from lpmt_plugin import Index
from lpmt_plugin.inputs.matrix_files import load_npy
from lpmt_plugin.kernels.arrays import Array

# The kinds of image that count as relevant, and those that are dropped from a ranking.
PROTOCOLS = {"Medium": (("easy", "hard"), ("junk",)), "Hard": (("hard",), ("easy", "junk"))}


def average_precision(ranking: Array, relevant: Sequence[int], dropped: Sequence[int]) -> float:
    """The protocol's AP: the area under the precision-recall curve, by trapezoids."""
    ranks = np.flatnonzero(np.isin(ranking[~np.isin(ranking, dropped)], relevant))
    found = np.arange(len(ranks))
    before = np.where(ranks == 0, 1, found / ranks.clip(1))
    return float(((before + (found + 1) / (ranks + 1)) / 2).sum() / len(relevant))


def mean_average_precision(
    rankings: Iterable[Array], truth: Sequence[Mapping[str, list[int]]], protocol: str
) -> float:
    """Out of 100, over the queries that have a relevant image."""
    scores = []
    for ranking, own in zip(rankings, truth, strict=True):
        relevant, dropped = ([row for kind in kinds for row in own[kind]] for kinds in PROTOCOLS[protocol])
        if relevant:
            scores.append(average_precision(ranking, relevant, dropped))
    return 100 * float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.revisited", description=__doc__)
    parser.add_argument("gallery", type=Path, help=".npy, one descriptor a row")
    parser.add_argument("queries", type=Path, help=".npy, one descriptor a row")
    parser.add_argument(
        "truth", type=Path, help='JSON: for each query, {"easy": [rows], "hard": […], "junk": […]}'
    )
    arguments = parser.parse_args()
    gallery, queries = unit(load_npy(arguments.gallery)), unit(load_npy(arguments.queries))
    truth = json.loads(arguments.truth.read_text("utf-8-sig"))
    if len(truth) != len(queries):
        parser.error(f"there are {len(queries)} queries, but the ground truth has {len(truth)} entries")
    plain = plain_order(gallery, queries)
    reranked = [
        hits.ids
        for hits in Index.build(gallery).rerank_batch(queries, plain[:, :20], len(gallery), expand=True)
    ]
    rows = [
        [name, *(mean_average_precision(found, truth, each) for each in PROTOCOLS)]
        for name, found in (("plain", plain), ("LPMT", reranked))
    ]
    print(markdown(("mAP", *PROTOCOLS), rows), end="")


if __name__ == "__main__":
    main()

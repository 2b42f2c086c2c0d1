"""Draws the README's picture: ``python -m benchmarks.picture docs/digits.png``."""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from benchmarks.data import unit
from benchmarks.scoring import plain_order
from lpmt_plugin import Index

SHOWN = 20

if __name__ == "__main__":
    pixels, digits = load_digits(return_X_y=True)
    held = np.arange(len(pixels)) % 5 == 0
    vectors, rows = unit(pixels - pixels[~held].mean(axis=0)), np.flatnonzero(~held)
    plain = rows[plain_order(vectors[rows], vectors[held])[:, :SHOWN]]
    found = Index.build(vectors[rows], rows).rerank_batch(vectors[held], plain, expand=True)
    reranked = np.array([hits.ids for hits in found])
    right = [(digits[ids] == digits[held, None]).sum(axis=1) for ids in (plain, reranked)]
    gains = right[1] - right[0]
    query = np.argsort(-gains, kind="stable")[len(gains) // 50]

    figure = Figure(figsize=(11, 1.9), layout="constrained")
    axes = figure.subplots(2, SHOWN + 2, width_ratios=[1, 0.3] + [1] * SHOWN)
    for line, title, ids, count in zip(
        axes, ("Plain search", "Reranked"), (plain, reranked), right, strict=True
    ):
        for each in line:
            each.set_axis_off()
        line[0].imshow(pixels[held][query].reshape(8, 8), cmap="Greys")
        line[0].set_title("Query", fontsize=10)
        for each, row in zip(line[2:], ids[query], strict=True):
            each.imshow(
                pixels[row].reshape(8, 8), cmap="Blues" if digits[row] == digits[held][query] else "Oranges"
            )
        line[2].text(
            0,
            1.2,
            f"{title}: {count[query]} of {SHOWN} are the same digit",
            transform=line[2].transAxes,
            in_layout=False,
        )
    figure.supxlabel(
        f"One of the clearest gains. Of {len(gains)} held-out queries, {np.sum(gains > 0)} get more right in the "
        f"first {SHOWN}, and {np.sum(gains < 0)} fewer.",
        fontsize=9,
        color="#555555",
    )
    figure.savefig(sys.argv[1], dpi=130)

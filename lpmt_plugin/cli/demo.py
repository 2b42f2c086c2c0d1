"""``lpmt demo``."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_json, print_table, progress_bars
from lpmt_plugin.registry import opened
from lpmt_plugin.store import StoreOptions

_SHOWN = ("mAP", "nDCG@10", "P@1", "P@100")


def demo(as_json: options.Json = False) -> None:
    """Index scikit-learn's digits in a temporary LanceDB table, and measure the gain. Nothing is downloaded."""
    import lancedb
    import pyarrow as pa
    from sklearn.datasets import load_digits

    from lpmt_plugin.trials.measures import MEASURES, Ideal, score_ranking

    print("Indexing handwritten digits. The first run also compiles the kernels.", file=sys.stderr)
    pixels, digits = load_digits(return_X_y=True)
    held = np.arange(len(pixels)) % 5 == 0
    vectors = (pixels - pixels[~held].mean(axis=0)).astype(np.float32)
    ids = np.flatnonzero(~held)
    with tempfile.TemporaryDirectory() as folder:
        column = pa.FixedSizeListArray.from_arrays(vectors[ids].ravel(), vectors.shape[1])
        lancedb.connect(folder).create_table("digits", pa.table({"id": ids, "vector": column}))
        with (
            opened(str(Path(folder, "digits.lance")), StoreOptions(metric="cosine")) as store,
            progress_bars() as progress,
        ):
            lpmt_plugin.reindex(store, index := Path(folder, "digits.lpmt"), progress=progress)
            reranked = [
                hits.ids for hits in lpmt_plugin.Searcher(store, index).search_batch(vectors[held], len(ids))
            ]
            rankings = {"plain": store.search(vectors[held], len(ids)), "reranked": reranked}

    scores = {}
    for name, found in rankings.items():
        gains = [1.0 * (digits[ranking] == digit) for ranking, digit in zip(found, digits[held], strict=True)]
        means = np.mean([score_ranking(each, Ideal.of(each)) for each in gains], axis=0)
        scores[name] = {measure: float(means[MEASURES.index(measure)]) for measure in _SHOWN}
    if as_json:
        print_json({"rows": len(ids), "queries": int(held.sum()), **scores})
        return
    print(
        f"\n{held.sum()} held-out queries against {len(ids):,} rows. A row is relevant if it is the same digit.\n"
    )
    print_table(
        ["", *_SHOWN],
        [[name, *(f"{100 * value:.1f}" for value in own.values())] for name, own in scores.items()],
    )

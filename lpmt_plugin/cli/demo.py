"""``lpmt demo``."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.demo_articles import ARTICLES
from lpmt_plugin.cli.output import print_json, print_table, progress_bars, spelled_shares
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.registry import opened
from lpmt_plugin.store import StoreOptions

if TYPE_CHECKING:
    from lpmt_plugin.searcher import Searcher

_QUERY = "my printer shows error E4107"
_SHOWN = ("mAP", "nDCG@10", "P@1", "P@100")


def demo(as_json: options.Json = False) -> None:
    """Search a few texts, and measure the gain on scikit-learn's digits. Nothing is downloaded."""
    print("Indexing two temporary LanceDB tables. The first run also compiles the kernels.", file=sys.stderr)
    text = _search_articles()
    digits = _measure_digits()
    if as_json:
        print_json({"text": text, **digits})
        return
    print(
        f"\n{len(ARTICLES)} help articles are searched for {_QUERY!r}.\n"
        "The vectors stand in for a model's. They are a latent semantic analysis of the words that\n"
        "several articles share, so a code is lost in them.\n"
    )
    print_table(["plain search"], [[ARTICLES[id_]] for id_ in text["plain"]])
    print()
    print_table(
        ["hybrid search", "why", "terms"],
        [
            [ARTICLES[row["id"]], spelled_shares(row["shares"]), " ".join(row["terms"])]
            for row in text["hybrid"]
        ],
    )
    print(
        f"\nWith vectors alone: {digits['queries']} held-out handwritten digits against {digits['rows']:,} rows.\n"
        "A row is relevant if it is the same digit.\n"
    )
    print_table(
        ["", *_SHOWN],
        [[name, *(f"{100 * digits[name][each]:.1f}" for each in _SHOWN)] for name in ("plain", "reranked")],
    )


@contextmanager
def _searcher(ids: Array, vectors: Array, **texts: Any) -> Iterator["Searcher"]:
    """Over a temporary LanceDB table, which may have columns of text."""
    import lancedb
    import pyarrow as pa

    column = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), vectors.shape[1])
    with tempfile.TemporaryDirectory() as folder:
        lancedb.connect(folder).create_table("rows", pa.table({"id": ids, "vector": column, **texts}))
        with opened(str(Path(folder, "rows.lance")), StoreOptions(metric="cosine")) as store:
            index = Path(folder, "rows.lpmt")
            with progress_bars() as progress:
                lpmt_plugin.reindex(store, index, text=list(texts) or None, progress=progress)
            yield lpmt_plugin.Searcher(store, index, expect_writes=False)


def _search_articles() -> dict[str, Any]:
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(TfidfVectorizer(min_df=2, stop_words="english"), TruncatedSVD(12, random_state=0))
    with _searcher(np.arange(len(ARTICLES)), model.fit_transform(ARTICLES), title=ARTICLES) as searcher:
        vectors = model.transform([_QUERY])
        hits = searcher.search(vectors[0], 3, text=_QUERY, explain=True).to_list()
        plain = searcher.store.search(vectors, 3)[0].tolist()
    return {
        "query": _QUERY,
        "plain": plain,
        "hybrid": [{"id": hit["id"], **hit["explanation"]} for hit in hits],
    }


def _measure_digits() -> dict[str, Any]:
    from sklearn.datasets import load_digits

    from lpmt_plugin.trials.measures import MEASURES, Ideal, score_ranking

    pixels, digits = load_digits(return_X_y=True)
    held = np.arange(len(pixels)) % 5 == 0
    vectors = (pixels - pixels[~held].mean(axis=0)).astype(np.float32)
    ids = np.flatnonzero(~held)
    with _searcher(ids, vectors[ids]) as searcher:
        reranked = [hits.ids for hits in searcher.search_batch(vectors[held], len(ids))]
        rankings = {"plain": searcher.store.search(vectors[held], len(ids)), "reranked": reranked}
    scores = {}
    for name, found in rankings.items():
        gains = [1.0 * (digits[ranking] == digit) for ranking, digit in zip(found, digits[held], strict=True)]
        means = np.mean([score_ranking(each, Ideal.of(each)) for each in gains], axis=0)
        scores[name] = {measure: float(means[MEASURES.index(measure)]) for measure in _SHOWN}
    return {"rows": len(ids), "queries": int(held.sum()), **scores}

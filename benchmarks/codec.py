"""What the int8 codec costs in quality and saves in space and time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.data import NEURAL_SETS, SEVEN_SETS, retrieval_set, unit
from benchmarks.fashion import pixels
from benchmarks.live import text_like_rows
from benchmarks.scoring import reranked, score
from benchmarks.speed import hnswlib_queries, least_ef
from benchmarks.stores import hnsw_index
from benchmarks.tables import Tables, markdown
from benchmarks.timing import COMPARISON
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_plugin import BuildSettings, Index, Searcher, reindex

CODECS = ("float32", "int8")


def codec_scores(name: str) -> tuple[float, float, float]:
    """nDCG@10 under each codec, and the 99th percentile of int8's error in the cosine distance of a result."""
    data, scores = retrieval_set(name), []
    for codec in CODECS:
        index = Index.build(data.gallery, settings=BuildSettings(codec=codec))
        scores.append(score(data, reranked(data, index, 10))[1])
    errors = [
        np.abs(hits.plain_distances - (1 - data.gallery[hits.ids] @ query))
        for query in data.queries[:200]
        for hits in [index.rerank(query, [0], 10, expand=True)]
    ]
    return scores[0], scores[1], float(np.percentile(errors, 99))


def _sizes(folder: Path) -> Iterator[list[str]]:
    """The wide rows are the narrow ones turned into 1,536 dimensions, with some noise in each."""
    random, narrow = np.random.default_rng(0), text_like_rows(0, 50_000)[1]
    turned = narrow @ np.linalg.qr(random.normal(size=(1536, 384)))[0].T.astype(np.float32)
    for rows in (narrow, unit(turned + 0.2 * unit(random.standard_normal(turned.shape, np.float32)))):
        sizes = []
        for codec in CODECS:
            reindex(ArrayStore(rows), path := folder / f"{rows.shape[1]}-{codec}", settings={"codec": codec})
            sizes.append(f"{sum(file.stat().st_size for file in path.rglob('*')) / len(rows):,.0f}")
        yield [f"{len(rows):,} × {rows.shape[1]:,}", *sizes]


def _speeds(folder: Path) -> Iterator[list[str]]:
    rows, queries = pixels()
    store = HnswlibStore(hnsw := hnsw_index(rows))
    ef = least_ef(hnsw, rows, queries)
    for codec in CODECS:
        reindex(store, folder / codec, settings={"codec": codec})
        yield from hnswlib_queries(codec, Searcher(store, folder / codec), hnsw, queries, ef)


def tables() -> Tables:
    scores = {name: codec_scores(name) for name in (*NEURAL_SETS, *SEVEN_SETS)}
    rows = [[name, f"{coded - full:+.2f}", f"{error:.4f}"] for name, (full, coded, error) in scores.items()]
    yield "codec_quality", markdown(("set", "change in nDCG@10", "error in a distance"), rows)
    with tempfile.TemporaryDirectory() as folder:
        yield (
            "codec_sizes",
            markdown(("rows", *(f"{codec}, bytes a row" for codec in CODECS)), _sizes(Path(folder))),
        )
        yield "codec_speed", markdown(COMPARISON, _speeds(Path(folder)))

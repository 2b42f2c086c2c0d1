"""ILIA through ``Searcher`` on reuters in LanceDB, and what fitting and encoding cost."""

import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import multilabel_set, unit
from benchmarks.stores import arrow_rows, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import median_microseconds, peak_memory, seconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import ILIA, QuerySettings, Searcher, reindex
from lpmt_plugin.trials.measures import MEASURES, Ideal, score_ranking


def reuters_scores(labelled_share: float, plain: bool = False) -> list[float]:
    """nDCG@10 with Jaccard gain, how often a noisy copy of a row finds that row first, and θ."""
    stored, random = multilabel_set("reuters"), np.random.default_rng(0)
    gallery, labels, wanted = unit(stored["x"]), 1.0 * stored["Y"], 1.0 * stored["qY"]
    known = random.random(len(gallery)) < labelled_share
    tags = [
        stored["label_names"][row > 0].tolist() if keep else None
        for row, keep in zip(labels, known, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        store = LanceDBStore(lance_table(Path(folder), gallery, tags=tags), metric="cosine")
        reindex(store, Path(folder, "index"), labels="tags" if labelled_share else None)
        searcher = Searcher(
            store, Path(folder, "index"), settings=QuerySettings(plain_weight=1) if plain else None
        )
        found = searcher.search_batch(unit(stored["qx"]))
        rows = random.choice(len(gallery), 500, replace=False)
        copies = searcher.search_batch(gallery[rows] + 0.2 * unit(random.normal(size=gallery[rows].shape)), 1)
        weight = searcher.index.query_settings.plain_weight
    shared = wanted @ labels.T
    gains = shared / (wanted.sum(axis=1)[:, None] + labels.sum(axis=1) - shared)
    ndcg = [
        score_ranking(own[hits.ids], Ideal.of(own))[MEASURES.index("nDCG@10")]
        for own, hits in zip(gains, found, strict=True)
    ]
    first = [
        np.array_equal(gallery[hits.ids[0]], gallery[row]) for hits, row in zip(copies, rows, strict=True)
    ]
    return [float(np.mean(ndcg)), float(np.mean(first)), weight]


def _new_row_shares(name: str) -> list[float]:
    """With a tenth of the rows added after the job: their share of the top 10 in the delta, and once compacted."""
    stored = multilabel_set(name)
    order = np.random.default_rng(0).permutation(np.flatnonzero(stored["x"].any(axis=1)))
    vectors, labels = unit(stored["x"])[order], stored["Y"][order]
    queries, vectors, labels = vectors[:300], vectors[300:], labels[300:]
    indexed = len(vectors) * 9 // 10
    with tempfile.TemporaryDirectory() as folder:
        store, path = (
            LanceDBStore(lance_table(Path(folder), vectors[:indexed]), metric="cosine"),
            Path(folder, "index"),
        )
        reindex(store, path, labels=labels[:indexed])
        store.table.add(arrow_rows(vectors[indexed:], np.arange(indexed, len(vectors))))
        searcher = Searcher(store, path)

        def share() -> float:
            searcher.catch_up()
            return 100 * float(np.mean([hits.ids >= indexed for hits in searcher.search_batch(queries)]))

        in_the_delta = share()
        reindex(store, path, compact=True)
        return [in_the_delta, share()]


def _costs() -> list[list[str]]:
    random = np.random.default_rng(0)
    labels = np.zeros((100_000, 100), np.float32)
    np.put_along_axis(labels, random.integers(100, size=(len(labels), 3)), 1, axis=1)
    vectors = unit(
        labels @ random.standard_normal((100, 384), np.float32)
        + 2 * random.standard_normal((len(labels), 384), np.float32)
    )
    ilia = ILIA()
    with peak_memory() as peaks:
        fitting = seconds(lambda: ilia.fit(vectors, labels))
    with threadpool_limits(1):
        (encoding,) = median_microseconds([ilia.transform], vectors[:500, None])
    return [
        ["fit, 100,000 × 384 with 100 labels", f"{fitting:.0f} s"],
        ["peak memory of that process", f"{peaks[0] / 1e9:.2f} GB"],
        ["encoding one query", f"{encoding:.0f} µs"],
    ]


def tables() -> Tables:
    yield "ilia_costs", markdown(("case", "measured"), _costs())
    cases = {
        "plain cosine": (0, True),
        "LPMT, no labels": (0, False),
        "ILIA, a tenth labelled": (0.1, False),
        "ILIA, all labelled": (1, False),
    }
    rows = [[name, *reuters_scores(*case)] for name, case in cases.items()]
    yield "ilia_search", markdown(("search", "nDCG@10", "near-duplicate first", "θ"), rows, 3)
    rows = [[name, *_new_row_shares(name)] for name in ("reuters", "arts", "scene")]
    yield "ilia_new_rows", markdown(("set", "in the delta", "after compaction"), rows, 1)

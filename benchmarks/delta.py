"""The quality of rows that joined an index after it was built."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.data import retrieval_set
from benchmarks.scoring import REPORTED, plain_order, reranked, score
from benchmarks.stores import arrow_rows, lance_table
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Index, Searcher, reindex
from lpmt_plugin.kernels.arrays import Array


def new_topics(folder: Path) -> dict[str, float]:
    """P@10 on banking77 for the queries of eight intents whose rows were all written after the job."""
    data = retrieval_set("banking77")
    assert data.classes is not None
    late = np.isin(data.classes, np.random.default_rng(0).choice(77, 8, replace=False))
    asked = data.relevant[:, late].any(axis=1)
    queries, relevant = data.queries[asked], data.relevant[asked]
    table = lance_table(folder, data.gallery[~late], np.flatnonzero(~late))
    reindex(store := LanceDBStore(table, metric="cosine"), folder / "index")
    searcher, hook = Searcher(store, folder / "index"), LPMTReranker(folder / "index", top_k=10)
    for rows in np.array_split(np.random.default_rng(0).permutation(np.flatnonzero(late)), 20):
        table.add(arrow_rows(data.gallery[rows], rows))
        searcher.catch_up()

    def hooked(query: Array) -> Array:
        search = table.search(query).distance_type("cosine").select(["id", "_distance"]).limit(50)
        return search.rerank(*hook.bind(query)).to_arrow()["id"].to_numpy()

    pages = {
        "plain search": plain_order(data.gallery, queries)[:, :10],
        "`Searcher`": [hits.ids for hits in searcher.search_batch(queries)],
        "the hook on 50 rows, before any refresh": list(map(hooked, queries)),
        "a fresh build": [
            hits.ids for hits in Searcher(store, Index.build(data.gallery)).search_batch(queries)
        ],
    }
    return {name: 100 * np.take_along_axis(relevant, np.array(ids), 1).mean() for name, ids in pages.items()}


def tenth_in_the_delta(name: str, folder: Path) -> tuple[Array, Array]:
    """The scores of a fresh build, and of an index to which a refresh added a random tenth of the rows."""
    data = retrieval_set(name)
    early = np.flatnonzero(np.random.default_rng(0).random(len(data.gallery)) >= 0.1)
    reindex(ArrayStore(data.gallery[early], early), folder)
    assert reindex(ArrayStore(data.gallery), folder).delta_rows == len(data.gallery) - len(early)
    fresh, refreshed = (
        score(data, reranked(data, each)) for each in (Index.build(data.gallery), Index.load(folder))
    )
    return fresh, refreshed


def _tenths(folder: Path) -> Iterator[list[object]]:
    for name in ("banking77", "clinc150"):
        fresh, refreshed = tenth_in_the_delta(name, folder / name)
        yield [name, *(refreshed - fresh)]


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        yield "new_topics", markdown(("ranking", "P@10"), new_topics(Path(folder)).items())
        yield "delta_quality", markdown(("change", *REPORTED), _tenths(Path(folder)))

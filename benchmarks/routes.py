"""Whether the quality holds as applications query: through LanceDB, the hook, a filter, and with noisy copies."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.data import NEURAL_SETS, SEVEN_SETS, RetrievalSet, retrieval_set, unit
from benchmarks.scoring import REPORTED, completed, plain_order, reranked, score
from benchmarks.stores import lance_table
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Index, Searcher, reindex
from lpmt_plugin.kernels.arrays import Array

NOISES = (0.1, 0.5, 1, 2, 3, 5, 10)
SHARES = (0.5, 0.1, 0.02)


def _ndcg(data: RetrievalSet, rankings: Iterable[Array]) -> float:
    return float(score(data, rankings)[REPORTED.index("nDCG@10")])


def lancedb_scores(name: str, folder: Path) -> list[float]:
    """nDCG@10 of plain search, the whole ranking, a ``Searcher`` asked for ten rows, and the hook on 50."""
    data = retrieval_set(name)
    table, plain = lance_table(folder, data.gallery), plain_order(data.gallery, data.queries)
    reindex(store := LanceDBStore(table, metric="cosine"), folder / "index")
    searcher, hook = Searcher(store, folder / "index"), LPMTReranker(folder / "index")

    def hooked(query: Array) -> Array:
        search = table.search(query).distance_type("cosine").select(["id", "_distance"]).limit(50)
        return search.rerank(*hook.bind(query)).to_arrow()["id"].to_numpy()

    pages = (
        (hits.ids for hits in searcher.search_batch(data.queries, columns=["id"])),
        map(hooked, data.queries),
    )
    rankings = (plain, reranked(data, searcher.index, 100), *(completed(each, plain) for each in pages))
    return [_ndcg(data, each) for each in rankings]


def filtered_gains(name: str) -> list[float]:
    """The gain in nDCG@10 over filtered plain search, when each query may see only one random share of the rows.

    A query is given the share that holds its first relevant row, and only relevant rows within it count.
    """
    data, gains = retrieval_set(name).sampled(400), []
    searcher = Searcher(ArrayStore(data.gallery), Index.build(data.gallery))
    for share in SHARES:
        tenants = np.random.default_rng(0).integers(round(1 / share), size=len(data.gallery))
        allowed = tenants == tenants[data.relevant.argmax(axis=1), None]
        within = data._replace(relevant=data.relevant & allowed, junk=data.junk | ~allowed)
        plain = plain_order(data.gallery, data.queries)
        pages = (
            searcher.search(query, 10, set(np.flatnonzero(own).tolist())).ids
            for query, own in zip(data.queries, allowed, strict=True)
        )
        gains.append(_ndcg(within, completed(pages, plain)) - _ndcg(within, plain))
    return gains


def noisy_copy_gains(name: str) -> list[float]:
    """The gain in nDCG@10 at each of ``NOISES``, for stored rows plus that length of noise. The row is the answer."""
    data, random, gains = retrieval_set(name), np.random.default_rng(0), []
    index, rows = Index.build(data.gallery), random.integers(len(data.gallery), size=500)
    twins = np.unique(data.gallery, axis=0, return_inverse=True)[1].ravel()
    relevant = twins == twins[rows, None]
    for noise in NOISES:
        queries = unit(data.gallery[rows] + noise * unit(random.normal(size=data.gallery[rows].shape)))
        noisy = data._replace(queries=queries, relevant=relevant, junk=np.zeros_like(relevant))
        gains.append(
            _ndcg(noisy, reranked(noisy, index, 10)) - _ndcg(noisy, plain_order(data.gallery, queries))
        )
    return gains


def tables() -> Tables:
    rows: list[list[object]] = []
    for title, names in (("the six text sets", NEURAL_SETS), ("the seven sets", SEVEN_SETS)):
        with tempfile.TemporaryDirectory() as folder:
            scores = [lancedb_scores(name, Path(folder, name)) for name in names]
        gains = [(searcher - plain, hook - plain) for plain, _, searcher, hook in scores]
        rows += [[name, *own] for name, own in zip(names, gains, strict=True)]
        rows.append([f"**{title}**", *np.mean(gains, axis=0)])
    yield "routes", markdown(("gain in nDCG@10", "`Searcher`, k = 10", "hook on 50 rows"), rows)
    header = ("rows that pass", *(f"{share:.0%}" for share in SHARES))
    yield "filtered", markdown(header, [[name, *filtered_gains(name)] for name in NEURAL_SETS])
    gains = np.array([noisy_copy_gains(name) for name in NEURAL_SETS + SEVEN_SETS])
    rows = [["mean", *gains.mean(axis=0)], ["worst set", *gains.min(axis=0)]]
    yield "noisy_copies", markdown(("noise", *map(str, NOISES)), rows)

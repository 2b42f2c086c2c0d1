"""The quality of a scorer, of examples, of diversity and of ``is_far``, each beside its usual alternative."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from langchain_core.vectorstores.utils import maximal_marginal_relevance
from qdrant_client import QdrantClient, models
from scipy.spatial.distance import pdist

from benchmarks.data import RetrievalSet, retrieval_set, texts_of
from benchmarks.scoring import plain_order
from benchmarks.shaping_scores import cached_scores
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, Searcher
from lpmt_plugin.kernels.arrays import Array, evenly_spaced

SCORED_SETS = ("scifact", "nfcorpus", "cosqa", "squad_sent")
CLASSED_SETS = ("banking77", "clinc150")
SETS_BY_MODEL = (("scifact", "cosqa", "banking77"), ("nfcorpus", "squad_sent"), ("cranfield_e5", "toollens"))
QUERIES = 100
MMR_DIVERSITIES = (0.3, 0.5, 0.7)


@cache
def opened(name: str) -> tuple[RetrievalSet, Searcher]:
    data = retrieval_set(name)
    texts = texts_of(name, "gallery")
    return data, Searcher(
        ArrayStore(data.gallery, columns={"text": texts}), Index.build(data.gallery, text=texts)
    )


def ndcg(data: RetrievalSet, pages: Iterable[Array]) -> float:
    discounts = 1 / np.log2(np.arange(2, 12))
    pairs = zip(data.relevant, pages, strict=True)
    gains = [
        each[page[:10]] @ discounts / discounts[: each.sum()].sum() for each, page in pairs if each.any()
    ]
    return float(100 * np.mean(gains))


def scorer_figures(name: str) -> dict[str, float]:
    whole, searcher = opened(name)
    data = whole.sampled(QUERIES)
    rows = texts_of(name, "gallery")
    texts = np.array(texts_of(name, "query"), object)[evenly_spaced(len(whole.queries), QUERIES)]
    random = np.random.default_rng(0)

    def noise(_: str, read: list[str]) -> Array:
        return random.normal(size=len(read))

    def ours(kind: str, scorer: Any = None) -> float:
        options: Any = {"query_type": kind} | ({"scorer": scorer, "scorer_text": "text"} if scorer else {})
        pairs = zip(data.queries, texts, strict=True)
        return ndcg(data, (searcher.search(vector, text=text, **options).ids for vector, text in pairs))

    def rescored(text: str, page: Array) -> Array:
        return page[np.argsort(cached_scores(text, [rows[row] for row in page]))[::-1]]

    plain = plain_order(data.gallery, data.queries)
    figures = {"plain search": ndcg(data, plain)}
    for depth in (20, 50):
        figures[f"its top {depth}, sorted by the cross-encoder"] = ndcg(
            data, map(rescored, texts, plain[:, :depth])
        )
    for kind in ("vector", "hybrid"):
        figures[f"our {kind} search"] = ours(kind)
        figures[f"{kind}, with the cross-encoder and a budget of 20"] = ours(kind, cached_scores)
        figures[f"{kind}, with noise as the scorer"] = float(np.mean([ours(kind, noise) for _ in range(10)]))
    return figures


def example_figures(name: str) -> dict[str, float]:
    """On the queries with even numbers whose first page has two right and two wrong rows."""
    data, searcher = opened(name)
    client = QdrantClient(":memory:")
    client.create_collection(
        name, models.VectorParams(size=data.gallery.shape[1], distance=models.Distance.COSINE)
    )
    client.upload_collection(name, data.gallery, ids=range(len(data.gallery)))
    precisions: dict[str, list[float]] = {}
    for query, relevant in zip(data.queries[::2], data.relevant[::2], strict=True):
        seen = searcher.search(query).ids
        like = seen[relevant[seen]][:2].tolist()
        unlike = seen[~relevant[seen]][:2].tolist()
        if len(like + unlike) < 4:
            continue
        pages = {"our next page, with no examples": searcher.search(query, exclude=seen).ids.tolist()}
        for strategy in models.RecommendStrategy:
            for suffix, positive in (("", like), (", and the query", [*like, query.tolist()])):
                asked = models.RecommendInput(positive=positive, negative=unlike, strategy=strategy)
                found = client.query_points(name, models.RecommendQuery(recommend=asked), limit=20).points
                pages[f"Qdrant's `{strategy.value}`{suffix}"] = [
                    hit.id for hit in found if hit.id not in seen
                ][:10]
        for suffix, own in (("", None), (", and the query", query)):
            hits = searcher.search(own, like=like, unlike=unlike, exclude=seen)
            pages[f"`like` and `unlike`{suffix}"] = hits.ids.tolist()
        for method, page in pages.items():
            precisions.setdefault(method, []).append(100 * relevant[page].mean())
    return {method: float(np.mean(values)) for method, values in precisions.items()}


def diversity_figures(name: str) -> dict[str, float]:
    """Our nDCG@10 is interpolated to the mean similarity that MMR's pages have."""
    whole, searcher = opened(name)
    data = whole._replace(queries=whole.queries[:600:3], relevant=whole.relevant[:600:3])

    def measured(pages: list[Array]) -> tuple[float, float]:
        return float(np.mean([pdist(data.gallery[page], "cosine") for page in pages])), ndcg(data, pages)

    def ours(diversity: float) -> list[Array]:
        return [hits.ids for hits in searcher.search_batch(data.queries, diversity=diversity)]

    def mmr(diversity: float) -> list[Array]:
        pairs = zip(data.queries, plain_order(data.gallery, data.queries)[:, :40], strict=True)
        return [
            rows[maximal_marginal_relevance(query, data.gallery[rows], 1 - diversity, 10)]
            for query, rows in pairs
        ]

    spreads, gains = zip(*(measured(ours(diversity)) for diversity in np.linspace(0, 1, 11)), strict=True)
    figures = {}
    for diversity in MMR_DIVERSITIES:
        spread, figures[f"MMR at a diversity of {diversity}"] = measured(mmr(diversity))
        figures[f"ours, as varied as MMR at {diversity}"] = float(
            np.interp(spread, spreads, gains, right=np.nan)
        )
    return figures


def far_figures(name: str) -> dict[str, float]:
    (same_model,) = (names for names in SETS_BY_MODEL if name in names)

    def share(names: Iterable[str]) -> float:
        queries = np.vstack([retrieval_set(each).sampled(200).queries for each in names])
        return float(100 * np.mean([hits.is_far for hits in opened(name)[1].search_batch(queries)]))

    return {"its own queries": share([name]), "the queries of other sets": share(set(same_model) - {name})}


def table(title: str, figures_of: Any, names: tuple[str, ...]) -> str:
    by_set = [figures_of(name) for name in names]
    rows = {method: [figures[method] for figures in by_set] for method in by_set[0]}
    return markdown(
        (title, *names, "mean"), ([method, *row, float(np.mean(row))] for method, row in rows.items())
    )


def tables() -> Tables:
    yield "shaping_examples", table("P@10 of the next page", example_figures, CLASSED_SETS)
    yield "shaping_diversity", table("nDCG@10", diversity_figures, SCORED_SETS + CLASSED_SETS)
    yield "shaping_far", table("% called far", far_figures, sum(SETS_BY_MODEL, ()))
    yield "shaping_scorer", table("nDCG@10", scorer_figures, SCORED_SETS)

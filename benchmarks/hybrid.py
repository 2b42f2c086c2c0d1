"""The quality of hybrid search, beside BM25, plain fusion and LanceDB's own. It also fits the signals' weights."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import lancedb
import numpy as np

from benchmarks.data import CHUNKED_SETS, SETS_WITH_TEXTS, retrieval_set, texts_of
from benchmarks.hybrid_fit import Examples, fit, weighted
from benchmarks.stores import lance_table
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher, reindex
from lpmt_plugin.evaluation.baselines import min_max_fusion
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.query.keyword_scores import QueryTerms

Ranker = Callable[[Array, str], Iterable[int]]

_FUSED_DEPTH = 100
_DISCOUNTS = 1 / np.log2(np.arange(2, 12))
_CODES = ("ZX{:04}", "kb-{}-7q", "{:07}", "4.{}.19", "E_LIMIT_{}")


class TextSet:
    """A set with an index of its vectors and texts. Chunks are grouped by their document."""

    def __init__(self, name: str, folder: Path) -> None:
        self.folder = folder
        self.data = retrieval_set(name)
        self.texts = texts_of(name, "gallery")
        self.query_texts = texts_of(name, "query")
        self.options = {"group_by": self.data.documents.__getitem__} if name in CHUNKED_SETS else {}
        self.store = ArrayStore(self.data.gallery)
        self.searcher = self._searcher("whole", self.texts)

    def _searcher(self, name: str, texts: list[str]) -> Searcher:
        reindex(self.store, self.folder / name, text=dict(enumerate(texts)))
        searcher = Searcher(self.store, self.folder / name)
        searcher.catch_up()
        return searcher

    def ndcg(self, ranker: Ranker) -> float:
        scores = []
        for vector, text, relevant in zip(
            self.data.queries, self.query_texts, self.data.relevant, strict=True
        ):
            if relevant.any():
                documents = list(dict.fromkeys(self.data.documents[list(ranker(vector, text))]))[:10]
                scores.append(
                    _DISCOUNTS[: len(documents)] @ relevant[documents] / _DISCOUNTS[: relevant.sum()].sum()
                )
        return 100 * float(np.mean(scores))

    def ours(self, searcher: Searcher | None = None, **options: Any) -> Ranker:
        search = (searcher or self.searcher).search
        return lambda vector, text: search(vector, text=text, **self.options, **options).ids

    def lists(self, vector: Array, text: str) -> list[tuple[Array, Array]]:
        """The best rows by cosine and by BM25, with their scores."""
        contents = self.searcher.index.contents
        assert contents.keywords is not None
        cosines = self.data.gallery @ vector
        bm25 = QueryTerms(contents, text).scores(contents.keywords)[0]
        nearest = smallest(-cosines, _FUSED_DEPTH)
        matches = smallest(-bm25, _FUSED_DEPTH)
        matches = matches[bm25[matches] > 0]
        return [(nearest, cosines[nearest]), (matches, bm25[matches])]

    def baselines(self) -> dict[str, Ranker]:
        return {
            "plain cosine": lambda *query: self.lists(*query)[0][0],
            "BM25": lambda *query: self.lists(*query)[1][0],
            "reciprocal rank fusion": lambda *query: _reciprocal_rank_fusion(self.lists(*query)),
            "min-max fusion, 0.6 on vectors": lambda *query: min_max_fusion(self.lists(*query), (0.6, 0.4)),
        }

    def on_lancedb(self) -> dict[str, Ranker]:
        """LanceDB's own hybrid search, and ours with that table's full-text index in place of our keywords."""
        table = lance_table(self.folder, self.data.gallery, text=self.texts)
        table.create_index("text", config=lancedb.index.FTS())
        store = LanceDBStore(table, metric="cosine")
        reindex(store, self.folder / "vectors")
        searcher = Searcher(store, self.folder / "vectors")
        hook = LPMTReranker(searcher.index)

        def own(vector: Array, text: str) -> Any:
            # Quotes would make it a phrase, which this full-text index cannot search for.
            search = table.search(query_type="hybrid").vector(vector).text(text.replace('"', " "))
            return search.distance_type("cosine").select(["id"]).limit(10)

        return {
            "LanceDB's own hybrid search": lambda *query: own(*query).to_arrow()["id"].to_numpy(),
            "the hook in LanceDB's own search": lambda *query: (
                own(*query).rerank(*hook.bind(query[0])).to_arrow()["id"].to_numpy()
            ),
            "this plugin, with LanceDB's full-text index": self.ours(searcher),
        }

    def with_a_delta(self) -> Ranker:
        """A random tenth of the rows arrives after the build."""
        first = np.sort(np.random.default_rng(0).permutation(len(self.texts))[len(self.texts) // 10 :])
        reindex(
            ArrayStore(self.data.gallery[first], first),
            self.folder / "delta",
            text=dict(enumerate(self.texts)),
        )
        searcher = self._searcher("delta", self.texts)
        assert searcher.status().delta_rows == len(self.texts) // 10
        return self.ours(searcher)

    def codes_found(self) -> tuple[float, float]:
        """Of 100 codes, how many put their rows first when alone, and in the top three within another query's text.

        The vectors know nothing of the codes, and each query's vector is that of an unrelated query.
        """
        rows = np.random.default_rng(0).permutation(len(self.texts))[:100].tolist()
        codes = {row: _CODES[number % len(_CODES)].format(9100 + number) for number, row in enumerate(rows)}
        search = self._searcher(
            "codes", [f"{text} {codes.get(row, '')}" for row, text in enumerate(self.texts)]
        ).search
        alone = within = 0
        for (row, code), vector, text in zip(
            codes.items(), self.data.queries, self.query_texts, strict=False
        ):
            alone += row in search(vector, 1, text=code).ids
            within += row in search(vector, 3, text=f"{text} {code}").ids
        return alone, within


def _reciprocal_rank_fusion(lists: list[tuple[Array, Array]]) -> list[int]:
    sums: dict[int, float] = defaultdict(float)
    for rows, _ in lists:
        for rank, row in enumerate(rows.tolist(), start=1):
            sums[row] += 1 / (60 + rank)
    return sorted(sums, key=lambda row: -sums[row])


def _table(sets: dict[str, TextSet], scores: dict[str, list[float]]) -> str:
    return markdown(
        ["nDCG@10", *sets, "mean"], ([name, *row, float(np.mean(row))] for name, row in scores.items())
    )


def _scores(
    sets: dict[str, TextSet], methods: Callable[[TextSet], dict[str, Ranker]]
) -> dict[str, list[float]]:
    scores = defaultdict(list)
    for each in sets.values():
        for name, ranker in methods(each).items():
            scores[name].append(each.ndcg(ranker))
    return scores


def _own_methods(each: TextSet) -> dict[str, Ranker]:
    return {
        "this plugin, vectors alone": each.ours(query_type="vector"),
        "this plugin, as shipped": each.ours(),
    }


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        sets = {name: TextSet(name, Path(folder, name)) for name in SETS_WITH_TEXTS}
        examples = {
            name: Examples.of(each.data, each.searcher.index, each.query_texts) for name, each in sets.items()
        }
        weights = fit(list(examples.values()))
        yield "hybrid_weights", markdown(list(asdict(weights)), [astuple(weights)], 2)

        held_out = []
        for name, each in sets.items():
            with weighted(fit([own for other, own in examples.items() if other != name])):
                held_out.append(each.ndcg(each.ours()))
        on_lancedb = _scores(sets, TextSet.on_lancedb)
        own_hybrid = {name: on_lancedb.pop(name) for name in list(on_lancedb)[:1]}
        ours = _scores(sets, _own_methods)
        shipped = {name: ours.pop(name) for name in list(ours)[1:]}
        baselines = _scores(sets, TextSet.baselines)
        yield "hybrid", _table(sets, baselines | own_hybrid | ours | {"**this plugin, hybrid**": held_out})

        delta = _scores(sets, lambda each: {"with a tenth of the rows in the delta": each.with_a_delta()})
        for_an_answer = _scores(sets, lambda each: {'with `goal="answer"`': each.ours(goal="answer")})
        yield "hybrid_routes", _table(sets, shipped | delta | for_an_answer | on_lancedb)

        found = np.array([each.codes_found() for each in sets.values()]).T.tolist()
        rows = [["first, as the whole query", *found[0]], ["in the top three, within a sentence", *found[1]]]
        yield "hybrid_codes", markdown(["of 100 codes", *sets], rows)

        chunks = {name: TextSet(name, Path(folder, name)) for name in CHUNKED_SETS}
        yield (
            "hybrid_chunks",
            _table(chunks, _scores(chunks, lambda each: each.baselines() | _own_methods(each))),
        )

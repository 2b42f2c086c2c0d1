"""What judged queries and clicks add, beside NUDGE (Zeighami et al. 2024) from its authors' package."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.data import TEXT_SETS, data_file, retrieval_set, texts_of, unit
from benchmarks.scoring import plain_order
from benchmarks.tables import Tables, markdown
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, Searcher, learn
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.trials.measures import DISCOUNTS

JUDGED_SETS = TEXT_SETS[:4]
CLASS_SETS = ("banking77", "clinc150")


class Split(NamedTuple):
    vectors: Array
    texts: list[str]
    relevant: Array  # (queries, gallery) bool

    def take(self, which: Array) -> "Split":
        return Split(self.vectors[which], [self.texts[number] for number in which], self.relevant[which])

    def queries(self) -> Any:

        return pa.table({"vector": list(self.vectors), "text": self.texts})

    def qrels(self) -> dict[int, list[int]]:
        return {query: np.flatnonzero(rows).tolist() for query, rows in enumerate(self.relevant)}

    def ndcg(self, pages: Any) -> Array:
        """Each query's nDCG@10, out of 100."""
        gains = np.take_along_axis(self.relevant, np.array(pages)[:, :10], axis=1) @ DISCOUNTS[:10]
        return 100 * gains / DISCOUNTS.cumsum()[self.relevant.sum(axis=1).clip(1, 10) - 1]


class JudgedSet:
    """A set with an index of its vectors and texts. One that has classes trains on a random half of its queries."""

    def __init__(self, name: str) -> None:
        data = retrieval_set(name)
        self.gallery = data.gallery
        self.classes = data.classes
        self.test = Split(data.queries, texts_of(name, "query"), data.relevant)
        if name in CLASS_SETS:
            halves = np.array_split(np.random.default_rng(0).permutation(len(data.queries)), 2)
            self.train, self.test = map(self.test.take, halves)
        else:
            stored = np.load(data_file(f"text/{name}.npz"))
            relevant = np.zeros((len(stored["tx"]), len(data.gallery)), np.bool_)
            relevant[*stored["train_qrels"][:, :2].T] = True
            self.train = Split(unit(stored["tx"]), texts_of(name, "train"), relevant)
        self.store = ArrayStore(data.gallery)
        self.index = Index.build(data.gallery, text=texts_of(name, "gallery"))

    def learned(self, train: Split, **judgements: Any) -> Index:
        with tempfile.TemporaryDirectory() as folder:
            self.index.save(folder)
            learn(self.store, folder, queries=train.queries(), **judgements or {"qrels": train.qrels()})
            return Index.load(folder, verify=True)

    def scores(self, index: Index) -> Array:
        """Each test query's nDCG@10 (2, queries), with vectors alone and with texts."""
        searcher = Searcher(self.store, index)
        found = (
            searcher.search_batch(self.test.vectors, text=text, threads=1) for text in (None, self.test.texts)
        )
        return np.array([self.test.ndcg([hits.ids for hits in each]) for each in found])

    def clicks(self) -> dict[str, Array]:
        """Each training query shows plain search's top ten, ten times. Position r is looked at with chance 1/r."""
        shown = plain_order(self.gallery, self.train.vectors)[:, :10].repeat(10, axis=0)
        queries, places = np.indices(shown.shape)
        chances = np.where(self.train.relevant[queries // 10, shown], 0.9, 0.05) / (places + 1)
        clicked = np.random.default_rng(0).random(shown.shape) < chances
        columns = {"query_id": queries // 10, "doc_id": shown, "position": places + 1, "clicked": clicked}
        return {name: column.ravel() for name, column in columns.items()}

    def cases(self) -> Iterator[tuple[str, Split, dict[str, Any]]]:
        train = self.train
        for count in (20, 100):
            yield f"{count} queries", train.take(np.arange(count)), {}
        yield "all queries", train, {}
        random = np.random.default_rng(0)
        queries, rows = train.relevant.nonzero()
        is_wrong = random.random(len(rows)) < 0.2
        rows[is_wrong] = random.integers(len(self.gallery), size=is_wrong.sum())
        noisy = np.zeros_like(train.relevant)
        noisy[queries, rows] = True
        yield "all, a fifth of them wrong", train._replace(relevant=noisy), {}
        if self.classes is None:
            yield "clicks", train, {"clicks": self.clicks()}
        else:
            is_covered = self.classes[train.relevant.argmax(axis=1)] % 3 == 0
            yield "a third of the classes", train.take(np.flatnonzero(is_covered)), {}

    def nudged(self, train: Split) -> Array:
        """NUDGE-N's nDCG@10. Every fifth query is kept back, to choose its step on."""
        from nudge import NUDGEN

        def answered(which: Array) -> dict[str, Any]:
            own = train.take(np.flatnonzero(which & train.relevant.any(axis=1)))
            return {"q_embs": own.vectors, "q_ans_indx": list(own.qrels().values())}

        is_fifth = np.arange(len(train.vectors)) % 5 == 0
        with contextlib.redirect_stdout(io.StringIO()):
            moved = NUDGEN().finetune_embeddings(self.gallery, answered(~is_fifth), answered(is_fifth))
        return self.test.ndcg(plain_order(moved, self.test.vectors))


def tables() -> Tables:
    scores: dict[str, list[float]] = {}
    changes: dict[str, dict[str, str]] = {}
    unjudged = []
    for name in (*JUDGED_SETS, *CLASS_SETS):
        data = JudgedSet(name)
        before = data.scores(data.index)
        own = {"plain cosine": data.test.ndcg(plain_order(data.gallery, data.test.vectors))}
        own["no judgements"], own["no judgements, with texts"] = before
        for case, train, judgements in data.cases():
            after = data.scores(data.learned(train, **judgements))
            changes.setdefault(case, {})[name] = _both((after - before).mean(axis=1))
            if name in JUDGED_SETS and case in ("100 queries", "all queries", "clicks"):
                if not judgements:
                    own[f"{case}, NUDGE-N"] = data.nudged(train)
                own[case], own[f"{case}, with texts"] = after
            is_new = ~(data.test.relevant @ train.relevant.any(axis=0)) & data.test.relevant.any(axis=1)
            if case in ("100 queries", "all queries", "a third of the classes") and is_new.sum() >= 50:
                gains = [_both((after - before)[:, which].mean(axis=1)) for which in (~is_new, is_new)]
                unjudged.append([name, case, f"{is_new.mean():.0%}", *gains])
        if name in JUDGED_SETS:
            for method, values in own.items():
                scores.setdefault(method, []).append(float(values.mean()))
    yield (
        "learning",
        markdown(
            ["nDCG@10", *JUDGED_SETS, "mean"],
            ([method, *each, float(np.mean(each))] for method, each in scores.items()),
        ),
    )
    names = (*JUDGED_SETS, *CLASS_SETS)
    yield (
        "learning_changes",
        markdown(
            ["learned from", *names],
            ([case, *(each.get(name, "") for name in names)] for case, each in changes.items()),
        ),
    )
    header = [
        "set",
        "learned from",
        "queries with no judged row",
        "change for the others",
        "change for those",
    ]
    yield "learning_unjudged", markdown(header, unjudged)


def _both(changes: Array) -> str:
    return " / ".join(f"{change:+.1f}" for change in changes.round(1) + 0.0)

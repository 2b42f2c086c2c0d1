"""What ``evaluate`` and ``tune`` return."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.evaluation.pages.cards import Card
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.trials.bounds import FEWEST_FOR_A_VERDICT, Bounds, unjudged_share
from lpmt_plugin.trials.measures import (
    DEPTHS,
    DISCOUNTS,
    HEADLINE,
    MEASURES,
    Gain,
    Outcome,
    merit,
    outcome,
    paired_gains,
)
from lpmt_plugin.trials.running import Scores
from lpmt_plugin.trials.trial import PAGE, Trial

TITLES = {
    "plain": "Plain search",
    "bm25": "BM25",
    "fusion": "Min-max fusion",
    "vectors": "LPMT by vectors",
    "lpmt": "LPMT",
    "ilia": "ILIA",
    "ilia+lpmt": "ILIA + LPMT",
    "tuned": "Tuned",
}
TABLE_MEASURES = ("mAP", "nDCG@10", "nDCG@100", "P@1", "P@10", "P@100", "R@10", "R@100", "hit@5", "hit@10")

_EXTREMES = 5


class QueryResult(NamedTuple):
    """One query under one method."""

    id: int | str
    score: float
    """Its value of the first measure that the outcome rests on: average precision, or nDCG at the judged depth."""
    first: list[tuple[int | str, bool | None]]
    """The ids of the first rows, and whether each is relevant; None if it is unjudged."""

    @property
    def shown_gain(self) -> float:
        """The discounted cumulative gain of ``first``, in which every relevant row has the grade 1."""
        return sum(DISCOUNTS[rank] for rank, (_, relevant) in enumerate(self.first) if relevant)


@dataclass(frozen=True)
class MethodResult:
    """Means over the queries, from 0 to 1, with unjudged rows as not relevant. Plain search has no gains or outcome."""

    measures: dict[str, float]
    gains: dict[str, Gain]
    outcome: Outcome | None
    latency_ms: float | None
    queries: list[QueryResult] = field(repr=False)
    unjudged: float = 0.0
    """The share of the top 10 that has no judgement; or of the top ``judged_depth``."""
    judged_depth: int | None = None
    """Set if only the first rows of some rankings were judged. The outcome then rests on ``bounds``."""
    bounds: Bounds | None = None
    """The least and the most that the gain in nDCG at that depth can be, whatever the unjudged rows are."""

    @staticmethod
    def of(
        trial: Trial,
        scores: Scores,
        plain: Scores | None,
        latency_ms: float | None = None,
        first_query: int = 0,
    ) -> "MethodResult":
        gains = {} if plain is None else paired_gains(scores.measures, plain.measures)
        ids = trial.gallery.id_of
        ndcg = np.array([top.ndcg for top in scores.tops])
        deciding = scores.measures[:, 0] if trial.judged_depth is None else ndcg
        queries = [
            QueryResult(id_, score, [(ids(row), relevant) for row, relevant in own.first])
            for id_, score, own in zip(trial.query_ids[first_query:], deciding.tolist(), scores, strict=True)
        ]
        means = dict(zip(MEASURES, scores.measures.mean(axis=0).tolist(), strict=True))
        found = outcome([gains[name] for name in HEADLINE]) if gains else None
        bounds = None
        if trial.judged_depth is not None:
            name = f"nDCG@{trial.judged_depth}"
            means[name] = float(ndcg.mean())
            if plain is not None:
                gains[name] = Gain.of(ndcg - [top.ndcg for top in plain.tops])
                bounds = Bounds.of(scores.tops, plain.tops)
                found = bounds.outcome(len(queries))
        return MethodResult(
            means, gains, found, latency_ms, queries, unjudged_share(scores.tops), trial.judged_depth, bounds
        )

    @property
    def deciding_measures(self) -> tuple[str, ...]:
        """Those that the outcome rests on."""
        return HEADLINE if self.judged_depth is None else (f"nDCG@{self.judged_depth}",)

    @property
    def table_measures(self) -> tuple[str, ...]:
        """Those to show. None goes deeper than the judgements do."""
        if self.judged_depth is None:
            return TABLE_MEASURES
        within = [f"{name}@{k}" for name in ("P", "hit") for k in DEPTHS if k <= self.judged_depth]
        return (*self.deciding_measures, *(name for name in within if name != "hit@1"))

    @property
    def table_gains(self) -> dict[str, Gain]:
        """Those to show. None counts against a method the rows that nobody was shown."""
        if self.bounds is None:
            return self.gains
        return {name: self.gains[name] for name in self.table_measures} if self.bounds.is_exact else {}

    @property
    def has_enough_queries(self) -> bool:
        return self.judged_depth is None or len(self.queries) >= FEWEST_FOR_A_VERDICT

    def headline(self, measures: tuple[str, ...] | None = None) -> str:
        """The gains that a verdict rests on, each like ``mAP +9.5 (+8.7 to +10.3)``, in points of 100."""
        if self.bounds is not None and not self.bounds.is_exact:
            least, most = map(format_gain, self.bounds)
            return f"{self.deciding_measures[0]} between {least} and {most}, depending on the unjudged rows"
        shown = measures or self.deciding_measures
        return ", ".join(f"{name} {format_gain(self.gains[name])}" for name in shown)

    def finding(self) -> str:
        """What follows the method's title in a verdict, with the table's other measures that are clearly lower."""
        verbs: dict[str | None, str] = {
            "mixed": "gains on one measure and loses on another",
            "no clear difference": "makes no clear difference",
            "undecided": "gets no verdict",
        }
        verb = verbs.get(self.outcome, self.outcome)
        if not self.has_enough_queries:
            verb = f"{verb}, which needs {FEWEST_FOR_A_VERDICT} judged queries"
        others = [name for name in TABLE_MEASURES if name not in HEADLINE and self.judged_depth is None]
        lower = [name for name in others if self.gains[name].high < 0]
        return f"{verb}: {self.headline()}." + (f" It lowers {', '.join(lower)}." if lower else "")

    def to_dict(self) -> dict[str, Any]:
        gains = {name: gain._asdict() for name, gain in self.gains.items()}
        return {
            "measures": self.measures,
            "gains": gains,
            "outcome": self.outcome,
            "latency_ms": self.latency_ms,
            "unjudged": self.unjudged,
            "judged_depth": self.judged_depth,
            "bounds": self.bounds and {name: gain._asdict() for name, gain in self.bounds._asdict().items()},
        }


def format_gain(gain: Gain) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in gain))


def best_method(methods: Mapping[str, MethodResult]) -> str:
    """The method that gains most among those that clearly help; ``plain`` if none does."""
    helping = {name: each for name, each in methods.items() if each.outcome == "helps"}
    merits = {name: merit(each.gains, each.deciding_measures) for name, each in helping.items()}
    return max(merits, key=merits.__getitem__, default="plain")


def unjudged_shares(methods: Mapping[str, MethodResult]) -> list[str]:
    """A sentence on how much of each method's first rows has no judgement, if any has none."""
    if not any(method.unjudged for method in methods.values()):
        return []
    depth = methods["plain"].judged_depth
    shares = ", ".join(f"{TITLES[name]} {method.unjudged:.0%}" for name, method in methods.items())
    convention = "" if depth else " As in trec_eval, they count as not relevant."
    return [f"Unjudged rows in the top {depth or PAGE}: {shares}.{convention}"]


@dataclass(frozen=True)
class Evaluation:
    """``methods`` holds ``plain`` and ``lpmt``, and with labels ``ilia`` and ``ilia+lpmt``.

    Each ranking is scored to ``depth`` rows. ``notes`` says what was left out, and why.
    """

    rows: int
    queries: int
    depth: int
    methods: dict[str, MethodResult]
    notes: list[str]
    advice: str
    baselines: dict[str, MethodResult] = field(default_factory=dict)
    """If LPMT had more evidence than vectors, ``vectors`` is LPMT without it. A hybrid search adds ``bm25`` and
    ``fusion``. They have no part in the verdict."""
    cards: dict[int | str, Card] = field(default_factory=dict, repr=False)
    """What the report shows of the rows in the largest wins and losses, by id."""
    query_cards: dict[int | str, Card] = field(default_factory=dict, repr=False)

    @property
    def compared(self) -> dict[str, MethodResult]:
        """The methods and the baselines, in the order of a table's columns."""
        return {"plain": self.methods["plain"], **self.baselines, **self.methods}

    def changes(self, method: str) -> Array:
        """Each query's gain in ``score`` over plain search."""
        pairs = zip(self.methods["plain"].queries, self.methods[method].queries, strict=True)
        return np.array([after.score - before.score for before, after in pairs])

    def extremes(self, method: str) -> dict[str, list[int]]:
        """The positions of the queries with the largest wins, and of those with the largest losses.

        They are chosen by the first rows alone, which are all that a reader of the report sees. Where an unjudged
        row may be relevant, a query that has one among them is neither a win nor a loss.
        """
        plain = self.methods["plain"]
        changes = np.zeros(self.queries)
        for position, (before, after) in enumerate(
            zip(plain.queries, self.methods[method].queries, strict=True)
        ):
            is_judged = all(relevant is not None for _, relevant in before.first + after.first)
            if is_judged or plain.judged_depth is None:
                changes[position] = after.shown_gain - before.shown_gain
        return {
            kind: [int(i) for i in np.argsort(-sign * changes)[:_EXTREMES] if sign * changes[i] > 0]
            for kind, sign in (("wins", 1), ("losses", -1))
        }

    @property
    def best(self) -> str:
        """The method that gains most among those that clearly help; ``plain`` if none does."""
        return best_method(self.methods)

    @property
    def verdict(self) -> str:
        findings = [f"{TITLES[name]} {each.finding()}" for name, each in self.methods.items() if each.outcome]
        return "\n".join([*findings, *unjudged_shares(self.methods), self.advice])

    def to_dict(self) -> dict[str, Any]:
        methods = {name: method.to_dict() for name, method in self.methods.items()}
        baselines = {name: method.to_dict() for name, method in self.baselines.items()}
        counts = {"rows": self.rows, "queries": self.queries, "depth": self.depth}
        return {
            **counts,
            "methods": methods,
            "baselines": baselines,
            "best": self.best,
            "verdict": self.verdict,
            "notes": self.notes,
        }


@dataclass(frozen=True)
class Tuning:
    """The choice, with ``plain`` and ``tuned`` results on queries that had no part in making it.

    ``plain`` is what the index gives with reranking off, so it has the help of any ILIA model, keywords or judgements.
    """

    settings: BuildSettings
    query_settings: QuerySettings
    methods: dict[str, MethodResult]
    verdict: str
    saved: bool
    measures: tuple[str, ...] = HEADLINE
    """Those that the choice was to raise."""
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        settings = {"settings": asdict(self.settings), "query_settings": asdict(self.query_settings)}
        methods = {name: method.to_dict() for name, method in self.methods.items()}
        return {**vars(self), **settings, "methods": methods, "measures": list(self.measures)}

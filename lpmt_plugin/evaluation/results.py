"""What ``evaluate`` and ``tune`` return."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.pages.cards import Card
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.trials.measures import HEADLINE, MEASURES, Gain, Outcome, merit, outcome, paired_gains
from lpmt_plugin.trials.running import Scores
from lpmt_plugin.trials.trial import Trial

TITLES = {
    "plain": "Plain search",
    "lpmt": "LPMT",
    "ilia": "ILIA",
    "ilia+lpmt": "ILIA + LPMT",
    "tuned": "Tuned",
}
TABLE_MEASURES = ("mAP", "nDCG@10", "nDCG@100", "P@1", "P@10", "P@100", "R@10", "R@100", "hit@5", "hit@10")

_EXTREMES = 5


class QueryResult(NamedTuple):
    """One query under one method. ``first`` holds the ids of the first rows, and whether each is relevant."""

    id: int | str
    average_precision: float
    first: list[tuple[int | str, bool]]


@dataclass(frozen=True)
class MethodResult:
    """Means over the queries, from 0 to 1. Plain search has no gains and no outcome."""

    measures: dict[str, float]
    gains: dict[str, Gain]
    outcome: Outcome | None
    latency_ms: float | None
    queries: list[QueryResult] = field(repr=False)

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
        queries = [
            QueryResult(id_, precision, [(ids(row), relevant) for row, relevant in first])
            for id_, precision, first in zip(
                trial.query_ids[first_query:], scores.measures[:, 0].tolist(), scores.first, strict=True
            )
        ]
        means = dict(zip(MEASURES, scores.measures.mean(axis=0).tolist(), strict=True))
        return MethodResult(means, gains, outcome(gains) if gains else None, latency_ms, queries)

    def headline(self, measures: tuple[str, ...] = HEADLINE) -> str:
        """The gains that a verdict rests on, each like ``mAP +9.5 (+8.7 to +10.3)``, in points of 100."""
        return ", ".join(f"{name} {format_gain(self.gains[name])}" for name in measures)

    def other_losses(self) -> str:
        """A sentence on the table's other measures that are clearly lower, or nothing."""
        lower = [name for name in TABLE_MEASURES if name not in HEADLINE and self.gains[name].high < 0]
        return f" It lowers {', '.join(lower)}." if lower else ""

    def to_dict(self) -> dict[str, Any]:
        gains = {name: gain._asdict() for name, gain in self.gains.items()}
        return {
            "measures": self.measures,
            "gains": gains,
            "outcome": self.outcome,
            "latency_ms": self.latency_ms,
        }


def format_gain(gain: Gain) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in gain))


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
    cards: dict[int | str, Card] = field(default_factory=dict, repr=False)
    """What the report shows of the rows in the largest wins and losses, by id."""
    query_cards: dict[int | str, Card] = field(default_factory=dict, repr=False)

    def changes(self, method: str) -> Array:
        """Each query's gain in average precision over plain search."""
        before, after = (
            [each.average_precision for each in self.methods[name].queries] for name in ("plain", method)
        )
        return np.subtract(after, before)

    def extremes(self, method: str) -> dict[str, list[int]]:
        """The positions of the queries with the largest wins, and of those with the largest losses."""
        changes = self.changes(method)
        return {
            kind: [int(i) for i in np.argsort(-sign * changes)[:_EXTREMES] if sign * changes[i] > 0]
            for kind, sign in (("wins", 1), ("losses", -1))
        }

    @property
    def best(self) -> str:
        """The method that gains most among those that clearly help; ``plain`` if none does."""
        helping = [name for name, method in self.methods.items() if method.outcome == "helps"]
        return max(helping, key=lambda name: merit(self.methods[name].gains), default="plain")

    @property
    def verdict(self) -> str:
        verbs = {
            "mixed": "gains on one measure and loses on another",
            "no clear difference": "makes no clear difference",
        }
        lines = [
            f"{TITLES[name]} {verbs.get(method.outcome, method.outcome)}: {method.headline()}.{method.other_losses()}"
            for name, method in self.methods.items()
            if method.outcome
        ]
        advice = {
            "plain": "Keep plain search, or let `lpmt tune` look for a setting that helps.",
            "lpmt": "Use LPMT: run `lpmt reindex`.",
        }
        return "\n".join(
            [
                *lines,
                advice.get(self.best, f"Use {TITLES[self.best]}: give the same labels to `lpmt reindex`."),
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        methods = {name: method.to_dict() for name, method in self.methods.items()}
        counts = {"rows": self.rows, "queries": self.queries, "depth": self.depth}
        return {**counts, "methods": methods, "best": self.best, "verdict": self.verdict, "notes": self.notes}


@dataclass(frozen=True)
class Tuning:
    """The choice, with ``plain`` and ``tuned`` results on queries that had no part in making it.

    For an index with ILIA, ``plain`` is the learned space without reranking.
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
        return {
            "settings": asdict(self.settings),
            "query_settings": asdict(self.query_settings),
            "methods": {name: method.to_dict() for name, method in self.methods.items()},
            "verdict": self.verdict,
            "saved": self.saved,
            "measures": list(self.measures),
            "notes": self.notes,
        }

"""The options of ``Searcher.search`` under which ``evaluate``, ``tune`` and ``compare`` run every query."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.query.scorer import Scorer
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.store import Store, own_filter

_UNMEASURABLE = {
    "k": "each measure has a depth of its own",
    "query": "one query is too few. Give several as queries=",
    "offset": "every ranking is judged from its first row",
    "explain": "it changes no ranking",
    "columns": "it changes no ranking",
    "text": "each query needs a text of its own. Put those in a 'text' column of the queries",
}

NO_SCORER = dict.fromkeys(("scorer", "scorer_budget", "scorer_text"))
"""The changes to a search's arguments that take its scorer away."""


class SearchOptions:
    """Options that are checked by one real search, so that a mistake shows before the work is done.

    Attributes:
        given: those that are not None, as the user wrote them.
        where: the filter in the store's own form.
        excluded: the ids of ``exclude``.
        uses_keywords: whether a query that has a text is a hybrid search with the index's own keywords.
    """

    def __init__(self, store: Store, options: Mapping[str, Any], has_keywords: bool) -> None:
        self.given = {name: value for name, value in options.items() if value is not None}
        for name in self.given.keys() & _UNMEASURABLE:
            raise InputError(f"{name}= cannot be measured, since {_UNMEASURABLE[name]}.")
        check_kinds(None, self.given.get("settings"))
        if isinstance(self.given.get("where"), Iterator):
            self.given["where"] = set(self.given["where"])
        if "exclude" in self.given:
            self.given["exclude"] = as_ids(self.given["exclude"]).tolist()
        if "scorer" in self.given:
            self.given["scorer"] = _remembering(Scorer.checked(self.given["scorer"], None, None, None))
        where: Any = self.given.get("where")
        self.where = own_filter(store.view(), where)
        self.excluded: list[int | str] = self.given.get("exclude", [])
        self.uses_keywords = has_keywords and self.given.get("query_type", "hybrid") == "hybrid"
        probe = np.full(store.dimension, store.dimension**-0.5)
        plain_searcher(store).search(
            probe,
            1,
            settings=self.query_settings(QuerySettings()),
            **changed(self.for_query("probe"), self.plain),
        )

    @property
    def plain(self) -> dict[str, Any]:
        """The changes to a search's arguments that take away the index's keywords and any scorer."""
        return NO_SCORER | ({"query_type": "vector"} if self.uses_keywords else {})

    def query_settings(self, own: QuerySettings) -> QuerySettings:
        """What ``settings`` and ``goal`` make of an index's own settings."""
        settings = self.given.get("settings", own)
        return replace(settings, goal=self.given.get("goal", settings.goal))

    def for_query(self, text: str | None, own_id: int | str | None = None) -> dict[str, Any]:
        """The arguments of one search, but for its settings. ``own_id`` names the stored row that the query is."""
        excluded = self.excluded if own_id is None else [own_id, *self.excluded]
        arguments = {name: value for name, value in self.given.items() if name not in ("goal", "settings")}
        arguments.update(where=self.where, exclude=excluded or None)
        needs_text = arguments.get("query_type") == "hybrid" or "scorer" in arguments
        if text and (needs_text or self.uses_keywords):
            arguments["text"] = text
            arguments.setdefault("query_type", "hybrid" if self.uses_keywords else "vector")
        elif needs_text:
            raise InputError(
                "A hybrid search or a scorer needs each query's text. Give queries with a 'text' column."
            )
        return arguments


def changed(arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change to None removes the argument."""
    return {name: value for name, value in {**arguments, **changes}.items() if value is not None}


def _remembering(scorer: Scorer) -> Callable[[str, list[str]], list[float]]:
    """Each query is run many times, and a cross-encoder is slow, so it reads each pair once."""
    known: dict[int, float] = {}

    def score(query: str, texts: list[str]) -> list[float]:
        if new := [text for text in texts if hash((query, text)) not in known]:
            known.update(zip((hash((query, text)) for text in new), scorer.scores(query, new), strict=True))
        return [known[hash((query, text))] for text in texts]

    return score


def plain_searcher(store: Store) -> Searcher:
    """It gives the store's own order, with the same filters and groups as any other searcher."""
    return Searcher(store, None, missing_ok=True)

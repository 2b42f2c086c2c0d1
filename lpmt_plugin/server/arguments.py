"""Turns the fields of a request into the library's arguments, within what the server offers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

from lpmt_plugin.errors import InputError
from lpmt_plugin.filters import Condition, with_conditions
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.ids import NO_IDS
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.server.ids import read_ids
from lpmt_plugin.server.schemas import Query, RankingOptions
from lpmt_plugin.settings import updated
from lpmt_plugin.store import Store


@dataclass(frozen=True)
class Offer:
    """What the server lets its clients use."""

    columns: Sequence[str] | None = None
    """Those that a request may name, with the fields inside them. None allows all."""
    scorer: Any = None
    scorer_budget: int | None = None
    scorer_text: Sequence[str] = ()

    def allows(self, column: str) -> bool:
        return self.columns is None or any(f"{column}.".startswith(f"{each}.") for each in self.columns)

    def check_names(self, store: Store) -> None:
        """Refuse a misspelt column. Some stores can filter on their ids, but not return them as a column."""
        if named := [name for name in (*(self.columns or ()), *self.scorer_text) if name != "id"]:
            store.fetch(NO_IDS, columns=named)

    def check(self, options: RankingOptions) -> None:
        for column in filterfalse(self.allows, options.named_columns()):
            offered = ", ".join(self.columns or ["none"])
            raise InputError(f"This server does not offer the column {column!r}. It offers: {offered}.")

    def shown(self, hits: Hits, index: Index) -> Hits:
        """An explanation's terms would spell out a row's text, so they are left out unless that is offered."""
        if hits.explanations is None or self.columns is None:
            return hits
        keywords = index.contents.keywords
        if keywords is not None and keywords.columns and all(map(self.allows, keywords.columns)):
            return hits
        return replace(hits, explanations=[replace(each, terms=()) for each in hits.explanations])

    def scorer_arguments(self, budget: int | None, columns: Sequence[str], has_text: bool) -> dict[str, Any]:
        """The scorer reads for every query that has a text, unless the request's budget is 0."""
        is_asked_for = bool(budget or columns)
        if self.scorer is None and is_asked_for:
            raise InputError("This server has no scorer. Start it with --scorer NAME.")
        if self.scorer is None or budget == 0 or not (has_text or is_asked_for):
            return {}
        return {
            "scorer": self.scorer,
            "scorer_budget": budget or self.scorer_budget,
            "scorer_text": columns or self.scorer_text or None,
        }


def index_of(ranker: Index | Searcher) -> Index:
    return ranker if isinstance(ranker, Index) else ranker.index


def arguments(
    ranker: Index | Searcher, options: RankingOptions, kind: type[RankingOptions]
) -> dict[str, Any]:
    """Those for the fields of ``kind``. Only the ones that JSON holds in another form are changed."""
    given = options.model_dump(
        include=set(kind.model_fields) - {"filter", "ids_as_text", "scorer_budget", "scorer_text"}
    )
    given["exclude"] = read_ids(options.exclude, ranker) or None
    given["like"] = read_ids(options.like, ranker)
    given["unlike"] = read_ids(options.unlike, ranker)
    given["boost"] = [each.for_library() for each in options.boost] or None
    if options.settings is not None:
        changes = options.settings.model_dump(exclude_unset=True)
        given["settings"] = updated(index_of(ranker).query_settings, changes)
    if isinstance(ranker, Index):
        if options.named_columns():
            raise InputError("This server was started without a store, so a request cannot use its columns.")
    elif options.filter is not None:
        id_column = ranker.store.options.get("id_column", "id")

        def with_own_ids(test: Condition) -> Condition:
            return test._replace(value=read_ids(test.value, ranker)) if test.column == id_column else test

        given["where"] = ranker.store.compile_filter(with_conditions(options.filter, with_own_ids))
    return given


def text_arguments(index: Index, query: Query, options: RankingOptions, offer: Offer) -> dict[str, Any]:
    """The library is given the vector of a query that is a text, so it cannot choose the type by itself."""
    text = query.query if query.text is None else query.text
    scorer = offer.scorer_arguments(options.scorer_budget, options.scorer_text, text is not None)
    is_only_a_vector = query.text is None and not index.has_text
    return {
        "text": text,
        "query_type": options.query_type or ("vector" if is_only_a_vector else None),
        **scorer,
    }

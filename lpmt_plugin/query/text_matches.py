"""The rows that match a query's text: by the index's own keywords, or by the store's full-text search."""

from abc import ABC, abstractmethod

import numpy as np

from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.contents.postings import Postings
from lpmt_plugin.contents.terms import terms_of, whole_term, words_of
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.candidates import match
from lpmt_plugin.query.keyword_scores import QueryTerms, rows_with_term
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import NO_ROWS, Ranking, best_of, ranking_of

UNLISTED_SHARE = 0.75
"""A row that a full list of matches leaves out is taken to have this share of the last match's score."""

_SAMPLED_EVERY = 64


class TextMatches(ABC):
    """One query's matches within a scope. Their scores in a ``Ranking`` are −BM25."""

    mean_length = 0.0
    """The mean number of terms in a row, or 0 if that is not known."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._by_depth: dict[int, Ranking] = {}

    def first(self, depth: int) -> Ranking:
        """The best ``depth`` matches."""
        if depth not in self._by_depth:
            self._by_depth[depth] = self._search(depth)
        return self._by_depth[depth]

    @abstractmethod
    def _search(self, depth: int) -> Ranking: ...

    @abstractmethod
    def measure(self, pool: Ranking, depth: int) -> Array:
        """The BM25 and the coverage (2, rows) of any rows within the scope."""

    @abstractmethod
    def rows_with(self, word: str, most: int) -> Ranking:
        """The rows that have one of the query's words, or none if more than ``most`` do."""

    def words_in(self, page: Ranking) -> list[tuple[str, ...]]:
        """The query's words that each row has, as far as that is known."""
        return [()] * len(page.ids)


class IndexMatches(TextMatches):
    """While the index is behind its store, a row is scored by the text that the store has now."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        contents = scope.contents
        assert contents.keywords is not None
        self._keywords = contents.keywords
        self._terms = QueryTerms(contents, scope.request.text)
        self.mean_length = self._terms.mean_length
        self._scores = self._terms.scores(self._keywords)
        self._scores[:, contents.delta.deleted] = 0

    def _search(self, depth: int) -> Ranking:
        bm25 = self._scores[0]
        # Half of all rows may match, so a sample first gives a score that only several times ``depth`` rows pass.
        sample = bm25[::_SAMPLED_EVERY]
        place = len(sample) - 8 - 4 * depth // _SAMPLED_EVERY
        for least in (np.partition(sample, place)[place] if place > 0 else 0, 0):
            rows = np.flatnonzero(bm25 > least)
            best = best_of(self.scope, rows, bm25[rows], depth)
            if len(best.ids) == depth or least == 0:
                break
        return best

    def measure(self, pool: Ranking, depth: int) -> Array:
        scores = np.zeros((2, len(pool.rows)))
        scores[:, pool.rows >= 0] = self._scores[:, pool.rows[pool.rows >= 0]]
        places, rewritten = self._rewritten(pool)
        if rewritten is not None:
            scores[:, places] = self._terms.scores(rewritten)
        return scores

    @reports_damage
    def _live_rows_with(self, term: str) -> Array:
        rows = rows_with_term(self._keywords, term)
        return rows[self._scores[0, rows] > 0]

    def rows_with(self, word: str, most: int) -> Ranking:
        if (term := whole_term(word)) is None or len(rows := self._live_rows_with(term)) > most:
            return NO_ROWS
        rows = rows[self.scope.allows(rows)]
        found = ranking_of(self.scope, rows, -self._scores[0, rows])
        return found.pick(np.flatnonzero(self._has_terms(found, [term])[0]))

    def words_in(self, page: Ranking) -> list[tuple[str, ...]]:
        text = self.scope.request.text
        # A term is named as the query spells it, if it is a whole word there.
        spellings = {whole_term(word): word for word in reversed(words_of(text))}
        terms = list(dict.fromkeys(terms_of(text)))
        names = np.array([spellings.get(term, term) for term in terms], object)
        return [tuple(names[has]) for has in self._has_terms(page, terms).T]

    def _has_terms(self, pool: Ranking, terms: list[str]) -> Array:
        """Whether each row has each term (terms, rows)."""
        places, rewritten = self._rewritten(pool)
        has = np.zeros((len(terms), len(pool.rows)), np.bool_)
        for has_term, term in zip(has, terms, strict=True):
            has_term[:] = np.isin(pool.rows, rows_with_term(self._keywords, term))
            if rewritten is not None:
                has_term[places] = np.isin(np.arange(len(places)), rows_with_term(rewritten, term))
        return has

    def _rewritten(self, pool: Ranking) -> tuple[Array, Keywords | None]:
        """The places of the rows whose texts the index does not hold, and the keywords of those texts."""
        texts = self.scope.stored_texts(pool.ids) if len(pool.ids) else None
        if texts is None:
            return pool.rows[:0], None
        places = np.flatnonzero(~self._keywords.unchanged(pool.rows, texts))
        if len(places) == 0:
            return places, None
        return places, Keywords((), (Postings.of([texts[place] for place in places]),))


class StoreMatches(TextMatches):
    """A store orders equal scores differently from one limit to the next, so each depth is a search of its own."""

    def _search(self, depth: int) -> Ranking:
        return self._matching(self.scope.request.text, depth)

    def measure(self, pool: Ranking, depth: int) -> Array:
        best = self.first(depth)
        unlisted = -best.scores[-1] * UNLISTED_SHARE if len(best.ids) >= depth else 0
        scores = np.append(-best.scores, unlisted)[positions_in(best.ids, pool.ids)]
        return np.array([scores, scores], np.float64)

    def rows_with(self, word: str, most: int) -> Ranking:
        found = self._matching(word, most + 1)
        return found if len(found.ids) <= most else NO_ROWS

    def _matching(self, text: object, depth: int) -> Ranking:
        scope = self.scope
        found, scores = scope.search_text(text, depth)
        measured = match(scope.contents, scope.query, found)
        # A row may match the text and have no vector.
        rows = np.full(len(found.ids), -1)
        distances, plain_distances = np.full((2, len(found.ids)), np.nan)
        rows[measured.positions] = measured.rows
        distances[measured.positions] = measured.distances
        plain_distances[measured.positions] = measured.exact
        return Ranking(found.ids, rows, -scores, distances, plain_distances)

"""The signal of a hybrid search's text: the store's own full-text matches."""

import numpy as np

from lpmt_plugin.query.candidates import match
from lpmt_plugin.query.request import Request
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal


class TextSignal(Signal):
    """A store orders equal text scores differently from one limit to the next, so each depth is a search of its own."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._by_depth: dict[int, Ranking] = {}

    @staticmethod
    def applies_to(request: Request) -> bool:
        return request.text is not None

    def first(self, depth: int) -> Ranking:
        if depth not in self._by_depth:
            self._by_depth[depth] = self._search(depth)
        return self._by_depth[depth]

    def _search(self, depth: int) -> Ranking:
        scope = self.scope
        found = scope.search_text(scope.request.text, depth)
        measured = match(scope.contents, scope.query, found)
        # A row may match the text and have no vector.
        rows = np.full(len(found.ids), -1)
        distances, plain_distances = np.full((2, len(found.ids)), np.nan)
        rows[measured.positions] = measured.rows
        distances[measured.positions] = measured.distances
        plain_distances[measured.positions] = measured.exact
        return Ranking(found.ids, rows, np.arange(len(rows)), distances, plain_distances)

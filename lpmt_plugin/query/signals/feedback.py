"""The signal of the graph around the best rows so far, whether vectors or keywords found them.

The ten best rows seed one short random walk, each in proportion to e^total. A row scores by its overlap with that walk.
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.mixture import Mixture
from lpmt_plugin.query.order import Pool
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal
from lpmt_plugin.query.signals.keywords import matches_among
from lpmt_plugin.query.signals.weights import WEIGHTS

_SEEDS = 10
_PROPOSED_NODES = 10


class FeedbackSignal(Signal):
    name = "feedback"

    def __init__(self, scope: Scope, earlier: Sequence[Signal]) -> None:
        super().__init__(scope, earlier)
        pool = Pool.of(earlier)
        seeds = pool.ranking.pick(slice(_SEEDS))
        chances = np.exp(pool.totals[:_SEEDS] - np.logaddexp.reduce(pool.totals[:_SEEDS]))
        self._chances = dict(zip(seeds.ids.tolist(), chances.tolist(), strict=True))
        self._walk = Mixture.of_rows(scope.contents, seeds.rows, chances)
        self._proposed = self._walk.likeliest_rows(scope, _PROPOSED_NODES)

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        if not scope.request.is_hybrid or matches_among(earlier) is None:
            return False
        # A query with one right row gains nothing from that row's neighbours.
        return scope.request.settings.goal != "answer" and scope.request.settings.plain_weight < 1

    def first(self, depth: int) -> Ranking:
        return self._proposed

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        return WEIGHTS.feedback * self.overlaps(pool)

    def overlaps(self, pool: Ranking) -> Array:
        overlaps = self._walk.overlaps(pool.rows)
        # A row that the index lacks is taken to have a state that it shares with no other.
        overlaps[pool.rows < 0] = np.sqrt(
            [self._chances.get(id_, 0) for id_ in pool.ids[pool.rows < 0].tolist()]
        )
        return overlaps

"""The signal of the graph around the best rows so far, whether vectors or keywords found them.

Each row's state p is where a short random walk from it ends. The ten best rows seed one such walk, each in proportion
to e^total. A row scores by the Bhattacharyya coefficient between its own state and the end of that walk:

    m = Σ_j softmax(total)_j·p_j          overlap(i) = Σ_n √(m(n)·p_i(n))
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.members import rows_of_nodes
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.kernels.tables import take
from lpmt_plugin.query.order import Pool
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, Signal, ranking_of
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
        nodes, mass = self._states(seeds.rows[seeds.rows >= 0])
        self._nodes, places = np.unique(nodes.ravel(), return_inverse=True)
        self._mixture = np.bincount(places, (mass * chances[seeds.rows >= 0, None]).ravel())
        self._proposed = self._likeliest_rows()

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
        overlaps = np.zeros(len(pool.rows))
        is_indexed = pool.rows >= 0
        if len(self._nodes):
            nodes, mass = self._states(pool.rows[is_indexed])
            places = np.searchsorted(self._nodes, nodes).clip(max=len(self._nodes) - 1)
            shared = np.where(self._nodes[places] == nodes, self._mixture[places], 0)
            overlaps[is_indexed] = np.sqrt(shared * mass).sum(axis=1)
        # A row that the index lacks is taken to have a state that it shares with no other.
        overlaps[~is_indexed] = np.sqrt([self._chances.get(id_, 0) for id_ in pool.ids[~is_indexed].tolist()])
        return overlaps

    @reports_damage
    def _states(self, rows: Array) -> tuple[Array, Array]:
        """The nodes and the masses (rows, s) of the rows' states."""
        contents = self.scope.contents
        nodes = contents.nodes_of(rows)
        mass = take(contents.live_graph.state_mass, nodes).astype(np.float64).clip(0)
        return take(contents.live_graph.state_nodes, nodes), mass / mass.sum(axis=1, keepdims=True).clip(
            1e-30
        )

    def _likeliest_rows(self) -> Ranking:
        """A row for each of the nodes at which the walk most often ends."""
        best = smallest(-self._mixture, _PROPOSED_NODES)
        nodes = self._nodes[best[self._mixture[best] > 0]]
        rows, _ = reports_damage(rows_of_nodes)(
            self.scope.eligible, nodes, np.zeros(len(nodes), np.float32), 1
        )
        rows = rows[self.scope.allows(rows)]
        return ranking_of(self.scope, rows, np.zeros(len(rows), np.float32))

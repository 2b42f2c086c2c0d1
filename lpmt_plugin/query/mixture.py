"""One short random walk from several sources, by which evidence for some rows spreads to the rows around them.

Each source's state p is where such a walk from it ends. A row is compared with the walk from all of them by the
Bhattacharyya coefficient:

    m = Σ_j weight_j·p_j          overlap(i) = Σ_n √(m(n)·p_i(n))
"""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.graph.members import rows_of_nodes
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.kernels.tables import take
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import Ranking, ranking_of


class Mixture(NamedTuple):
    contents: Contents
    nodes: Array  # ascending
    mass: Array  # m, on each of those

    @staticmethod
    def of(contents: Contents, nodes: Array, mass: Array) -> "Mixture":
        """The sum of the masses on each node. Both arrays have one shape."""
        distinct, places = np.unique(nodes.ravel(), return_inverse=True)
        return Mixture(contents, distinct, np.bincount(places, mass.ravel()))

    @staticmethod
    def of_rows(contents: Contents, rows: Array, weights: Array) -> "Mixture":
        """The walk from weighted rows. Those that the index lacks, which are −1, are left out."""
        nodes, mass = states_of(contents, contents.nodes_of(rows[rows >= 0]))
        return Mixture.of(contents, nodes, mass * weights[rows >= 0, None])

    def continued(self) -> "Mixture":
        """The walk that goes on from the end of this one, and so reaches farther."""
        nodes, mass = states_of(self.contents, self.nodes)
        return Mixture.of(self.contents, nodes, mass * self.mass[:, None])

    def overlaps(self, rows: Array) -> Array:
        """The overlap of each row, from 0 to 1. It is 0 for a row that the index lacks."""
        overlaps = np.zeros(len(rows))
        if len(self.nodes):
            nodes, mass = states_of(self.contents, self.contents.nodes_of(rows[rows >= 0]))
            places = np.searchsorted(self.nodes, nodes).clip(max=len(self.nodes) - 1)
            shared = np.where(self.nodes[places] == nodes, self.mass[places], 0)
            overlaps[rows >= 0] = np.sqrt(shared * mass).sum(axis=1)
        return overlaps

    def likeliest_rows(self, scope: Scope, count: int) -> Ranking:
        """A row for each of the ``count`` nodes at which the walk most often ends, if the scope allows that row."""
        best = smallest(-self.mass, count)
        nodes = self.nodes[best[self.mass[best] > 0]]
        rows, _ = reports_damage(rows_of_nodes)(scope.eligible, nodes, np.zeros(len(nodes), np.float32), 1)
        rows = rows[scope.allows(rows)]
        return ranking_of(scope, rows, np.zeros(len(rows), np.float32))


@reports_damage
def states_of(contents: Contents, nodes: Array) -> tuple[Array, Array]:
    """The nodes and the masses (nodes, s) of some nodes' states."""
    graph = contents.live_graph
    mass = take(graph.state_mass, nodes).astype(np.float64).clip(0)
    return take(graph.state_nodes, nodes), mass / mass.sum(axis=1, keepdims=True).clip(1e-30)

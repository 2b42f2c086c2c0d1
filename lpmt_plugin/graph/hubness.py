"""How far each row lies from its neighbours.

A hub lies close to many rows, and so to many queries that it does not answer (compare CSLS: Conneau et al. 2018).
h(i) is the mean of d(i, j)², and h_w(i) that of d_w(i, j)², over i's 10 nearest by d_w.
"""

import numpy as np

from lpmt_plugin.ann.distances import squared_distance
from lpmt_plugin.constants import SPREAD_NEIGHBORS
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.kernels.tables import Table, row_of

PLAIN_SPREAD, WHITENED_SPREAD = range(2)
"""The columns of ``Graph.spreads``: h and h_w."""


@checked_kernel
def fill_spreads(
    coordinates: Table, first: int, rows: Array, nodes: Array, distances: Array, out: Array
) -> None:
    """Set ``out[row]`` for each of ``rows`` of the lists ``nodes`` and ``distances``, whose row 0 is node ``first``.

    d is recovered from d_w and the coordinates, so that no vector is read.
    """
    count = min(SPREAD_NEIGHBORS, nodes.shape[1])
    for row in rows:
        own, plain, total = row_of(coordinates, first + row), 0.0, 0.0
        for j in range(count):
            other, squared = row_of(coordinates, nodes[row, j]), np.float64(distances[row, j]) ** 2
            plain += squared * own[-1] * other[-1] + squared_distance(own, other)
            total += squared
        out[row, PLAIN_SPREAD], out[row, WHITENED_SPREAD] = plain / count, total / count

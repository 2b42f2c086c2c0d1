"""The one call into compiled code that ranks queries. It holds no lock, and takes a batch of any size."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.graph.members import Eligible
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.ranking.merged_order import next_merged_rows
from lpmt_plugin.ranking.placement import place_query
from lpmt_plugin.ranking.scoring import Blend
from lpmt_plugin.ranking.scratch import QueryInputs, Scratch
from lpmt_plugin.ranking.walk_order import next_rows

UNPLACED = -1
"""Stands in for the number of rows found so far, if a query has yet to be placed in the graph."""


class RankedBatch(NamedTuple):
    """The first rows of m queries, with their ascending scores and their distances in the graph's space."""

    rows: Array  # (m, depth) int64
    scores: Array  # (m, depth) float32
    distances: Array  # (m, depth) float32
    counts: Array  # (m,) int64: how many places are filled

    @staticmethod
    def empty(queries: int, depth: int) -> "RankedBatch":
        shape = queries, depth
        rows = np.zeros(shape, np.int64)
        return RankedBatch(
            rows, np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.empty(queries, np.int64)
        )


@checked_kernel
def rank_merged(
    inputs: Converted[QueryInputs],
    scratch: Converted[Scratch],
    eligible: Eligible,
    blend: Blend,
    queries: Array,
    starts: Array,
    limits: tuple[int, int],
    found: int,
    out: RankedBatch,
) -> None:
    """Place each of ``queries`` (m, d), and fill its row of ``out`` by the "merged" ranking.

    The scratch is left as the last query's. To go on with that one, give it alone, with how many rows were ``found``
    in place of ``UNPLACED``. ``place_query`` and ``walk_order.next_rows`` describe the other arguments.
    If ``out`` has no places, the queries are only placed.
    """
    for i in range(len(queries)):
        if found == UNPLACED:
            place_query(inputs, scratch, queries[i], starts)
        own = out.rows[i], out.scores[i], out.distances[i]
        out.counts[i] = next_merged_rows(
            inputs, scratch, eligible, blend, queries[i], limits, max(found, 0), own
        )


@checked_kernel
def rank_by_walk(
    inputs: Converted[QueryInputs],
    scratch: Converted[Scratch],
    eligible: Eligible,
    blend: Blend,
    queries: Array,
    starts: Array,
    limits: tuple[int, int],
    found: int,
    out: RankedBatch,
) -> None:
    """The same for the "walk" ranking. It is a kernel of its own, so that no process compiles both."""
    for i in range(len(queries)):
        if found == UNPLACED:
            place_query(inputs, scratch, queries[i], starts)
        own = out.rows[i], out.scores[i], out.distances[i]
        out.counts[i] = next_rows(inputs, scratch, eligible, blend, queries[i], limits, max(found, 0), own)

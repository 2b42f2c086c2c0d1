"""What the query kernels read, and the memory that they work in."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import SearchGraph
from lpmt_plugin.ann.shortlist import Shortlist
from lpmt_plugin.constants import MERGED_RANKS
from lpmt_plugin.graph.attachment import Attachment, StateSettings
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.members import Eligible
from lpmt_plugin.graph.near_copies import NearCopies
from lpmt_plugin.graph.states import Mixture
from lpmt_plugin.graph.transport import Transport
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.ranking.group_order import Expansion
from lpmt_plugin.ranking.match_order import LiveSeeds
from lpmt_plugin.ranking.scoring import Waiting
from lpmt_plugin.ranking.walk import Walk
from lpmt_plugin.settings import BuildSettings

NOT_PLACED, BY_MATCH, BY_CHAIN, BY_DISTANCE = range(4)
"""What gave a match its place in the head: the match order, the walk, or nothing but its plain distance."""


class QueryInputs(NamedTuple):
    """What is the same for every query on one snapshot of an index."""

    graph: LiveGraph
    search_graph: SearchGraph
    settings: StateSettings
    live: Eligible  # the rows that are not deleted
    near_copies: NearCopies


class Workspace(NamedTuple):
    """Scratch for placing a query."""

    mixture: Mixture
    transport: Transport
    shortlist: Shortlist
    starts: Array  # uint32: what the search of the base found


class Merge(NamedTuple):
    """Scratch for the "merged" ranking. The *head* is the nodes that the merge orders; the group order follows it."""

    matches: LiveSeeds
    expansion: Expansion
    head: Array  # int64 of (distance, node), best first
    head_scores: Array  # float32
    reasons: Array  # (m,) uint8: for each match, NOT_PLACED or what placed it
    certainty: Array  # (2,) float32: r, and the score of the last certain match

    @staticmethod
    def for_graph(graph: LiveGraph, seeds: int) -> "Merge":
        return Merge(
            LiveSeeds.for_seeds(seeds),
            Expansion.for_whitening(graph.whitening),
            np.empty(seeds + MERGED_RANKS, np.int64),
            np.empty(seeds + MERGED_RANKS, np.float32),
            np.full(seeds, NOT_PLACED, np.uint8),
            np.empty(2, np.float32),
        )


class Scratch(NamedTuple):
    """All that one thread needs to answer a query."""

    workspace: Workspace
    attachment: Attachment
    walk: Walk
    waiting: Waiting
    merge: Merge

    @staticmethod
    def for_inputs(inputs: QueryInputs, settings: BuildSettings, nodes: int, links: int) -> "Scratch":
        """With room for the given numbers of nodes and links."""
        attachment = Attachment.for_graph(inputs.graph, settings)
        seeds = len(attachment.seeds)
        mixture = Mixture.for_nodes(nodes)
        workspace = Workspace(
            mixture,
            # The mixture is finished before the transport begins, and holds much the same nodes. By sharing its slots,
            # the transport finds them in the cache.
            Transport.for_states(0, settings.state_size)._replace(slots=mixture.slots),
            inputs.search_graph.shortlist(nodes, seeds),
            np.empty_like(attachment.seeds),
        )
        merge = Merge.for_graph(inputs.graph, seeds)
        return Scratch(workspace, attachment, Walk.for_nodes(nodes, links), Waiting.for_rows(nodes), merge)

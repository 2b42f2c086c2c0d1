"""Places a query in the graph in one call: search the base, find the seeds, and attach the query to them."""

from typing import NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.jit import checked_kernel
from lpmt_plugin.ann.beam import NOBODY, BeamScratch, SearchGraph, search
from lpmt_plugin.manifold.attachment import Attachment, StateSettings, attach
from lpmt_plugin.manifold.live_graph import LiveGraph
from lpmt_plugin.manifold.seeds import find_seeds
from lpmt_plugin.manifold.states import Mixture
from lpmt_plugin.manifold.transport import Transport


class Workspace(NamedTuple):
    """Scratch for ``place_query``."""

    mixture: Mixture
    transport: Transport
    beam: BeamScratch
    starts: Array  # uint32: what the search of the base found


@checked_kernel
def place_query(
    graph: LiveGraph,
    search_graph: SearchGraph,
    settings: StateSettings,
    work: Workspace,
    query: Array,
    starts: Array,
    out: Attachment,
) -> None:
    """Fill ``out`` for ``query`` (d,), from the given start nodes, or from a search of the base if there are none."""
    if len(starts) == 0:
        nobody = np.intp(NOBODY)
        starts = work.starts[
            : search(graph.vectors[0], search_graph, work.beam, query, nobody, nobody, work.starts)
        ]
    out.seed_count[0] = find_seeds(graph, work.mixture, query, starts, out.seeds, out.seed_distances)
    attach(graph, settings, work.mixture, work.transport, query, out)

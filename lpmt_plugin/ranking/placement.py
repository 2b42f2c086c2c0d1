"""Places a query in the graph in one call: search the base, find the seeds, and attach the query to them."""

import numpy as np

from lpmt_plugin.ann.beam import NOBODY, search
from lpmt_plugin.graph.attachment import attach
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.kernels.jit import checked_kernel
from lpmt_plugin.ranking.scratch import QueryInputs, Scratch
from lpmt_plugin.ranking.seeds import find_seeds


@checked_kernel
def place_query(
    inputs: Converted[QueryInputs], scratch: Converted[Scratch], query: Array, starts: Array
) -> None:
    """Fill the attachment for ``query`` (d,), from the given start nodes. If there are none, the base is searched."""
    graph, search_graph, settings = inputs.value[:3]
    work, out = scratch.value[:2]
    if len(starts) == 0:
        nobody = np.intp(NOBODY)
        starts = work.starts[
            : search(graph.vectors[0], search_graph, work.shortlist, query, nobody, nobody, work.starts)
        ]
    spare = work.shortlist.spare
    out.seed_count[0] = find_seeds(graph, work.mixture, spare, query, starts, out.seeds, out.seed_distances)
    attach(graph, settings, work.shortlist, work.mixture, work.transport, query, out)

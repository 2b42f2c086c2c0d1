"""The "merged" ranking: a row that stands out as a match keeps its place, and the rest of the page follows the graph.

    merit(i) = P(i) + γ/(1 + rank(i)/15)          score(i) = −ln(merit(i)/(1 + γ))

P is the chance from the match order, and the rank, from 0, is that in the group order. Only the first 24 ranks are
worked out before any row is released. A match that is not among them counts as rank 48, and if its merit is then
still below that of rank 24, it waits for its own rank and its chance is dropped.

A certain match has the score d/r, where r is the usual distance between neighbours around the query. So only a copy
of the query has the score 0. All later scores are raised by that of the last certain match.
"""

import numpy as np

from lpmt_plugin.ann.beam import MISSING
from lpmt_plugin.constants import HALVING_RANK, MERGED_RANKS
from lpmt_plugin.graph.attachment import Attachment
from lpmt_plugin.graph.live_graph import LiveGraph
from lpmt_plugin.graph.members import UNLIMITED, Eligible
from lpmt_plugin.graph.near_copies import NearCopies, push_own_rows
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.containers import drop_first, item_of, offer, pack, priority_of
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.kernels.jit import checked_kernel, inlined_kernel
from lpmt_plugin.ranking.group_order import RANKED, begin_group_order, next_in_group
from lpmt_plugin.ranking.match_order import count_certain, fill_chances, list_matches, neighbor_distance
from lpmt_plugin.ranking.scoring import Blend, Waiting
from lpmt_plugin.ranking.scratch import (
    BY_CHAIN,
    BY_DISTANCE,
    BY_MATCH,
    NOT_PLACED,
    Merge,
    QueryInputs,
    Scratch,
)
from lpmt_plugin.ranking.walk import Walk

_HEAD, _RELEASED, _TIED, _SCORE = range(4, 8)
"""What the merge keeps in ``Waiting.progress``, after the group order's counts."""

_RADIUS, _OFFSET = range(2)
"""The places in ``Merge.certainty``."""


@inlined_kernel
def _group_merit(blend: Blend, rank: int) -> float:
    return blend.group_weight / (1 + rank / HALVING_RANK)


@inlined_kernel
def _score(blend: Blend, merit: float) -> np.float32:
    return np.float32(max(-np.log(merit / (1 + blend.group_weight)), 1e-6))


@inlined_kernel
def _match_of(merge: Merge, node: int) -> int:
    """The place of a node among the matches, or −1."""
    for j in range(len(merge.reasons)):
        if merge.matches.nodes[j] == node:
            return j
    return -1


@inlined_kernel
def _place_match(merge: Merge, j: int, size: int, score: np.float32, reason: int) -> int:
    """Add a match to a head of ``size`` nodes, and return the new size."""
    node, distance = merge.matches.nodes[j], merge.matches.distances[j]
    merge.reasons[j] = reason
    return offer(merge.head, merge.head_scores, size, pack(distance, node), score)


@checked_kernel
def _order_head(
    graph: LiveGraph,
    live: Eligible,
    near_copies: NearCopies,
    attached: Attachment,
    walk: Walk,
    waiting: Waiting,
    merge: Merge,
    blend: Blend,
    query: Array,
) -> int:
    """Begin the stream, and return the size of the head. Within the head, a score of 0 marks a certain match."""
    matches, size = merge.matches, np.intp(0)
    count = list_matches(live, near_copies, query, attached, waiting.tied, matches)
    certain, is_far = count_certain(graph, blend, query, attached.coordinates, matches, count)
    merge.certainty[_RADIUS] = neighbor_distance(graph, matches, count)
    merge.certainty[_OFFSET] = matches.distances[certain - 1] / merge.certainty[_RADIUS] if certain else 0
    if not blend.guard and blend.group_weight:
        count = certain
    if certain < count:
        fill_chances(
            graph, blend, merge.expansion.centroid, query, attached.coordinates, matches, certain, count
        )
    matches.nodes[count:] = MISSING
    merge.reasons[:] = NOT_PLACED
    for j in range(certain):
        size = _place_match(merge, j, size, np.float32(0), BY_DISTANCE if is_far else BY_MATCH)

    if blend.group_weight:
        begin_group_order(graph, live, attached, walk, waiting, blend, query, matches, merge.expansion)
    for rank in range(MERGED_RANKS if blend.group_weight else 0):
        entry = next_in_group(graph, live, walk, waiting, blend, query, merge.expansion, UNLIMITED)
        if entry < 0:
            break
        j, merit = _match_of(merge, item_of(entry)), _group_merit(blend, rank)
        if j < 0:
            size = offer(merge.head, merge.head_scores, size, entry, _score(blend, merit))
        elif j >= certain:
            reason = BY_CHAIN if matches.chances[j] < merit else BY_MATCH
            size = _place_match(merge, j, size, _score(blend, matches.chances[j] + merit), reason)
    for j in range(certain, count):
        merit = matches.chances[j] + _group_merit(blend, 2 * MERGED_RANKS)
        if merge.reasons[j] == NOT_PLACED and merit > _group_merit(blend, MERGED_RANKS):
            size = _place_match(merge, j, size, _score(blend, merit), BY_MATCH)
    return int(size)


@checked_kernel
def next_merged_rows(
    inputs: Converted[QueryInputs],
    scratch: Converted[Scratch],
    eligible: Eligible,
    blend: Blend,
    query: Array,
    limits: tuple[int, int],
    found: int,
    out: tuple[Array, Array, Array],
) -> int:
    """As ``walk_order.next_rows``. The order is that of all live rows, and only ``eligible`` ones are returned."""
    graph, _, _, live, near_copies = inputs.value
    _, attached, walk, waiting, merge = scratch.value
    budget, most = limits
    rows, scores, distances = out
    progress = waiting.progress
    if len(rows) == 0:
        return 0
    if found == 0:
        progress[:] = 0
        progress[_HEAD] = _order_head(graph, live, near_copies, attached, walk, waiting, merge, blend, query)
    tied = progress[_TIED]
    score = priority_of(progress[_SCORE])
    while found < len(rows):
        # The rows of all certain matches wait together, so that they come in plain order.
        more_certain = progress[_RELEASED] < progress[_HEAD] and merge.head_scores[progress[_RELEASED]] == 0
        if tied and not more_certain:
            rows[found] = item_of(waiting.tied[0])
            distances[found] = priority_of(waiting.tied[0])
            own = merge.certainty[_OFFSET] + score if score else distances[found] / merge.certainty[_RADIUS]
            # A near-copy may lie farther off than its node, and scores must still ascend.
            scores[found] = max(own, scores[found - 1]) if found else own
            tied = drop_first(waiting.tied, tied)
            found += 1
            continue
        if progress[_RELEASED] < progress[_HEAD]:
            entry = merge.head[progress[_RELEASED]]
            score = merge.head_scores[progress[_RELEASED]]
            progress[_RELEASED] += 1
        else:
            entry = next_in_group(graph, live, walk, waiting, blend, query, merge.expansion, budget)
            if entry < 0:
                break
            if priority_of(entry) <= attached.seed_distances[attached.seed_count[0] - 1]:
                j = _match_of(merge, item_of(entry))
                if j >= 0 and merge.reasons[j] != NOT_PLACED:
                    continue
            score = _score(blend, _group_merit(blend, progress[RANKED] - 1))
        tied = push_own_rows(eligible, near_copies, query, entry, most, waiting.tied, tied)
    progress[_TIED] = tied
    progress[_SCORE] = pack(score, 0)
    return found

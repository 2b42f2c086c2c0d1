"""Merges each family of near-copies into one node, which lies at their mean.

Revisions, templates and documents that were ingested again fill each other's neighbour lists. The whitening, the hub
discount and the intrinsic dimension would then be learned from what little sets the copies apart. Two neighbours are
near-copies in either of two cases:

- *Tight*: each lies before a step in the other's list of distances, and the step is a quarter of the list's radius.
- *Noisy*: their difference lies along the collection's r principal axes no more than noise would. Real differences
  lie mostly along those axes. With t the squared difference along them, F = (t/r) / ((d² − t)/(dimension − r)) is
  about 1 for noise, with the standard deviation √(2/r + 2/(dimension − r)).

Families grow by Ward's rule (1963), by merging pairs that are each other's cheapest partner. The cost of merging A and
B is t/(1/|A| + 1/|B|) for the difference of their means. Under noise alone it does not grow with the families, whereas
a real difference makes it grow, so the test for noise gets sharper at each step.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lpmt_plugin.ann.axes import principal_axes
from lpmt_plugin.ann.beam import MISSING
from lpmt_plugin.ann.neighbors import Neighbors
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.graph.members import Members
from lpmt_plugin.graph.near_copies import NearCopies
from lpmt_plugin.graph.parts import Part, own_part
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, frozen, row_blocks
from lpmt_plugin.runtime.executor import Block, Executor, Task, single_threaded_blas
from lpmt_plugin.runtime.workspace import Arrays, Workspace

_LEAST_SHARE = 0.2
"""Fewer near-copies than this share of the nodes do no harm, and merging them would cost a second neighbour search."""

_TIGHT_STEP = 1 / 4
_NOISE_DEVIATIONS = 3
_FEWEST_AXES = 8
_MOST_AXES = 48
_SAMPLED_NODES = 2048
_BLOCK = 8192


class Pairs(NamedTuple):
    """Neighbours that may be near-copies, and the highest cost at which their families may merge."""

    first: Array
    second: Array
    highest_cost: Array

    def pick(self, which: Array) -> "Pairs":
        return Pairs(self.first[which], self.second[which], self.highest_cost[which])


def find_families(
    vectors: Array, neighbors: Neighbors, bounds: Sequence[Block], workspace: Workspace
) -> Array | None:
    """The number of each node's family, from 0, or None if near-copies are too rare to matter.

    A family lies within one of the parts whose nodes ``bounds`` gives.
    """
    total, listed = neighbors.nodes.shape
    if total <= 4 * listed or listed < 2:
        return None
    sample = evenly_spaced(total, _SAMPLED_NODES)
    axes = _leading_axes(vectors[sample], workspace.executor)
    noisy = _has_noisy_copies(vectors, sample, neighbors, axes)
    if not noisy and (_tight_radii(neighbors.distances[sample]) > 0).mean() < _LEAST_SHARE:
        return None

    def task_of(number: int) -> Task:
        part = own_part(bounds[number])
        return part, *part.select(vectors, *neighbors), axes, noisy

    (leaders,) = workspace.run("near-copies", _find_leaders, task_of, len(bounds))
    numbers = np.cumsum(leaders == np.arange(total, dtype=np.uint32), dtype=np.uint32)
    return numbers[leaders] - 1 if numbers[-1] <= (1 - _LEAST_SHARE) * total else None


def _find_leaders(
    part: Part, vectors: Array, nodes: Array, distances: Array, axes: Array, noisy: bool, executor: Executor
) -> Arrays:
    """For each node of a part, the one node of its family that stands for it."""
    neighbors = Neighbors(part.renumbered(nodes), distances)
    blocks = row_blocks(len(vectors), _BLOCK)
    with single_threaded_blas():
        points = np.concatenate([vectors[start:stop] @ axes.T for start, stop in blocks])
    radii = np.concatenate([_tight_radii(distances[start:stop]) for start, stop in blocks])
    found = [_pairs(np.arange(*block), points, neighbors, radii, axes.shape, noisy) for block in blocks]
    pairs = Pairs(*map(np.concatenate, zip(*found, strict=True)))
    return [part.members[_agglomerate(points, pairs, nodes.shape[1])]]


def merge_families(collection: Collection, families: Array, workspace: Workspace) -> Collection:
    """A float32 collection with a node for each family."""
    vectors = collection.vectors
    sizes = np.bincount(families)
    averaging = csr_array((1 / sizes[families], (families, np.arange(len(families)))), dtype=np.float32)
    means = workspace.convert(
        "near-copies", lambda some: _means(averaging[some], vectors), np.arange(len(sizes))
    )

    merged = np.flatnonzero(sizes[families] > 1)
    merged = merged[np.argsort(families[merged], kind="stable")]
    own = workspace.convert("near-copies", vectors.__getitem__, merged)
    slots = np.full(len(families), MISSING, np.uint32)
    slots[merged] = np.arange(len(merged))

    row_nodes = collection.members.row_nodes
    return replace(
        collection,
        members=Members.of(families[row_nodes], len(sizes)),
        vectors=means,
        near_copies=NearCopies(own, frozen(slots[row_nodes])),
    )


def _means(averaging: csr_array, vectors: Array) -> Array:
    """Each family's mean, stretched to its members' mean length. A shorter one would lie too near every query."""
    members = vectors[averaging.indices]
    weights = csr_array((averaging.data, np.arange(len(members)), averaging.indptr))
    means = weights @ members
    wanted = weights @ np.linalg.norm(members, axis=1)
    lengths = np.linalg.norm(means, axis=1)
    return means * np.divide(wanted, lengths, out=np.ones_like(wanted), where=lengths > 0)[:, None]


def _leading_axes(sample: Array, executor: Executor) -> Array:
    """The principal axes (r, d), which are at most a quarter of the dimensions."""
    count = np.clip(min(sample.shape[1] // 4, len(sample) // 8), 1, _MOST_AXES)
    centred = sample - np.median(sample, axis=0)
    # Rows count equally, so that one far-out row cannot take an axis.
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-30)
    return principal_axes(centred, int(count), executor)[1].astype(np.float32)


def _noise_bound(along: Array, squared: Array, shape: tuple[int, ...], deviations: float) -> Array:
    """The t at which F is 1 plus so many standard deviations, for differences with the given t and d²."""
    count, dimension = shape
    others = dimension - count
    return (1 + deviations * np.sqrt(2 / count + 2 / others)) * (squared - along) * count / others


def _has_noisy_copies(vectors: Array, sample: Array, neighbors: Neighbors, axes: Array) -> bool:
    """Whether nearest neighbours often differ by noise where the last listed ones do not.

    If both do, the collection has no preferred directions, and the test says nothing.
    """
    if len(axes) < _FEWEST_AXES:
        return False
    shares = []
    for place in (0, -1):
        differences = vectors[sample] - vectors[neighbors.nodes[sample, place]]
        along = _squared_lengths(differences @ axes.T)
        shares.append((along < _noise_bound(along, _squared_lengths(differences), axes.shape, 1)).mean())
    return bool(shares[0] - shares[1] >= _LEAST_SHARE)


def _tight_radii(distances: Array) -> Array:
    """For each list of distances, the one before its widest step, or 0 if that step is narrow."""
    steps = np.diff(distances, axis=1)
    before = np.take_along_axis(distances, steps.argmax(axis=1)[:, None], axis=1)[:, 0]
    return np.where(steps.max(axis=1) >= _TIGHT_STEP * distances[:, -1], before, 0)


def _pairs(
    nodes: Array, points: Array, neighbors: Neighbors, radii: Array, shape: tuple[int, ...], noisy: bool
) -> Pairs:
    """The tight pairs in the lists of ``nodes``, and with ``noisy`` also those that differ by noise."""
    others = neighbors.nodes[nodes]
    distances = neighbors.distances[nodes]
    along = _squared_lengths(points[others] - points[nodes, None])
    bound = _noise_bound(along, distances**2, shape, _NOISE_DEVIATIONS) if noisy else 0
    tight = distances <= np.minimum(radii[nodes, None], radii[others])
    bound = np.where(tight, np.inf, bound)
    rows, places = np.nonzero((along < bound) & (others != nodes[:, None]))
    return Pairs(
        nodes[rows].astype(np.uint32), others[rows, places], bound[rows, places].astype(np.float32) / 2
    )


def _agglomerate(points: Array, pairs: Pairs, largest: int) -> Array:
    """The leader of each of ``points``, which become the families' means. No family exceeds ``largest`` nodes."""
    sizes = np.ones(len(points), np.float32)
    families = np.arange(len(points), dtype=np.uint32)
    for _ in range(largest):
        kept, absorbed = _cheapest_merges(points, sizes, pairs, largest)
        if len(kept) == 0:
            break
        sizes[kept] += sizes[absorbed]
        points[kept] += (points[absorbed] - points[kept]) * (sizes[absorbed] / sizes[kept])[:, None]
        renamed = np.arange(len(points), dtype=np.uint32)
        renamed[absorbed] = kept
        families = renamed[families]
        pairs = Pairs(renamed[pairs.first], renamed[pairs.second], pairs.highest_cost)
        pairs = pairs.pick(pairs.first != pairs.second)
    return families


def _cheapest_merges(means: Array, sizes: Array, pairs: Pairs, largest: int) -> tuple[Array, Array]:
    """The pairs of families that may merge, and are each other's cheapest partner."""
    costs = np.empty(len(pairs.first), np.float32)
    for start, stop in row_blocks(len(costs), _BLOCK):
        costs[start:stop] = _squared_lengths(means[pairs.first[start:stop]] - means[pairs.second[start:stop]])
    costs /= 1 / sizes[pairs.first] + 1 / sizes[pairs.second]
    allowed = np.flatnonzero(
        (costs < pairs.highest_cost) & (sizes[pairs.first] + sizes[pairs.second] <= largest)
    )
    first, second, _ = pairs.pick(allowed[np.argsort(costs[allowed], kind="stable")])

    ranks = np.arange(len(first))
    cheapest = np.full(len(means), len(ranks))
    np.minimum.at(cheapest, first, ranks)
    np.minimum.at(cheapest, second, ranks)
    mutual = (cheapest[first] == ranks) & (cheapest[second] == ranks)
    return first[mutual], second[mutual]


def _squared_lengths(vectors: Array) -> Array:
    return np.einsum("...i,...i->...", vectors, vectors)

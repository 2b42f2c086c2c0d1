"""Works out the space that an hnswlib file was built in. The file does not record it, but its graph shows it."""

from collections.abc import Callable

import numpy as np

from lpmt_plugin.extension import Array
from lpmt_plugin.kernels.arrays import evenly_spaced

Reader = Callable[[Array], Array]
"""Gives the file's records at some positions."""

_SAMPLED_ROWS = 256
_FEWEST_VOTES, _VOTES_PER_DISSENT = 4, 3


def sampled_lengths(read: Reader, rows: int) -> Array:
    """The lengths of some vectors, without those that are zero."""
    lengths = np.linalg.norm(read(evenly_spaced(rows, _SAMPLED_ROWS))["vector"], axis=1)
    return lengths[lengths > 0]


def confirmed_metric(read: Reader, rows: int) -> str | None:
    """The metric that the links show, which is "l2" or "dot". None if they do not tell the two apart.

    A row is nearly always linked to its nearest row. Among the rows within two links, one is nearest under l2 and
    one under the inner product. If the row is linked to just one of those, that is a vote for its metric.
    """
    votes = {"l2": 0, "dot": 0}
    for position in evenly_spaced(rows, _SAMPLED_ROWS).tolist():
        own = read(np.array([position]))
        linked = _links(own, rows)
        near = np.setdiff1d(np.union1d(linked, _links(read(linked), rows)), [position])
        if len(near) == 0:
            continue
        vector = own["vector"][0].astype(np.float64)
        others = read(near)["vector"]
        by_l2 = near[np.linalg.norm(others - vector, axis=1).argmin()] in linked
        by_dot = near[(others @ vector).argmax()] in linked
        if by_l2 != by_dot:
            votes["l2" if by_l2 else "dot"] += 1
    winner = max(votes, key=votes.__getitem__)
    return winner if votes[winner] >= max(_FEWEST_VOTES, _VOTES_PER_DISSENT * min(votes.values())) else None


def _links(records: Array, rows: int) -> Array:
    links = records["links"][np.arange(records["links"].shape[1]) < records["link_count"][:, None]]
    if ((links < 0) | (links >= rows)).any():
        raise RuntimeError("its links are damaged")
    return links

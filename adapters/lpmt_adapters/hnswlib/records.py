"""Reads an index's bottom layer at once, which is about 25 times faster than ``get_items``.

The layout is private to hnswlib 0.8. A record is a link count (2 bytes), flags (2 bytes; bit 0 marks a deleted
row), the links, the vector, and the label.
"""

from typing import Any

import numpy as np

from lpmt_plugin.arrays import Array
from lpmt_plugin.errors import InputError


def record_type(size: int, vector_offset: int, label_offset: int) -> np.dtype[Any]:
    fields = {
        "link_count": (np.uint16, 0),
        "flags": (np.uint8, 2),
        "links": ((np.uint32, ((vector_offset - 4) // 4,)), 4),
        "vector": ((np.float32, ((label_offset - vector_offset) // 4,)), vector_offset),
        "label": (np.uint64, label_offset),
    }
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


def copy_records(index: Any) -> Array:
    """A copy of every record, deleted ones included."""
    state = index.__getstate__()[0]
    layout = record_type(state["size_data_per_element"], state["offset_data"], state["label_offset"])
    if (held := layout["vector"].shape[0]) != index.dim:
        raise InputError(
            f"This hnswlib index was loaded with dim={index.dim}, but its vectors have dimension {held}. "
            f"Load it with dim={held}."
        )
    return np.frombuffer(state["data_level0"], layout, state["cur_element_count"])


def live_positions(records: Array) -> Array:
    """The records that are not deleted, by ascending label."""
    live = np.flatnonzero(records["flags"] & 1 == 0)
    return live[np.argsort(records["label"][live])]

"""Reads ids and vectors out of a FAISS index, without the direct map that would change it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import faiss
import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError


class Held(NamedTuple):
    """What an index holds."""

    ids: Array
    vectors_at: Callable[[Array], Array] | None
    """The vectors at some positions in ``ids``; None if the index does not keep them exactly."""


def read_held(index: Any) -> Held:
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        inner = read_held(index.index)
        return inner._replace(ids=faiss.vector_to_array(index.id_map)[inner.ids])
    if isinstance(index, faiss.IndexPreTransform):
        return Held(read_held(index.index).ids, None)
    if isinstance(index, faiss.IndexIVF):
        return _read_lists(index)
    if isinstance(index, faiss.IndexRefine):
        return read_held(index.refine_index)
    storage = faiss.downcast_index(index.storage) if isinstance(index, faiss.IndexHNSW) else index
    return Held(
        np.arange(index.ntotal), storage.reconstruct_batch if isinstance(storage, faiss.IndexFlat) else None
    )


def _read_lists(index: Any) -> Held:
    lists = index.invlists
    sizes = [lists.list_size(number) for number in range(index.nlist)]
    parts = [faiss.rev_swig_ptr(lists.get_ids(number), size) for number, size in enumerate(sizes) if size]
    ids, starts = np.concatenate([np.empty(0, np.int64), *parts]), np.cumsum([0, *sizes])

    def vectors_at(positions: Array) -> Array:
        out = np.empty((len(positions), index.d), np.float32)
        numbers = np.searchsorted(starts, positions, "right") - 1
        for number in np.unique(numbers).tolist():
            if lists.list_size(number) != sizes[number]:
                raise InputError("The FAISS index was changed outside `with store.writing():`.")
            codes = faiss.rev_swig_ptr(lists.get_codes(number), sizes[number] * index.code_size)
            here = numbers == number
            out[here] = codes.view(np.float32).reshape(-1, index.d)[positions[here] - starts[number]]
        return out

    return Held(ids, vectors_at if type(index) is faiss.IndexIVFFlat else None)


def order_added(index: Any) -> Array:
    """The ids in the order in which their vectors were added, where the index can tell."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        return faiss.vector_to_array(index.id_map)
    held = read_held(index).ids
    if not np.array_equal(np.sort(held), np.arange(len(held))):
        raise InputError(
            "This FAISS index has ids of its own and does not keep their order. Pass ids= with vectors=."
        )
    return np.arange(len(held))

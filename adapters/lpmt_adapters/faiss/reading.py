"""Reads ids and vectors out of a FAISS index, without the direct map that would change it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import faiss
import numpy as np

from lpmt_adapters.faiss.composition import parts_of, transforms_of
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array

Reader = Callable[[Array], Array]


class Held(NamedTuple):
    """What an index holds."""

    ids: Array
    vectors_at: Reader | None
    """The vectors at some positions in ``ids``; None if the index does not keep them exactly."""


def read_held(index: Any) -> Held:
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        inner = read_held(index.index)
        return inner._replace(ids=faiss.vector_to_array(index.id_map)[inner.ids])
    if isinstance(index, faiss.IndexPreTransform):
        inner = read_held(index.index)
        only_normalises = all(isinstance(each, faiss.NormalizationTransform) for each in transforms_of(index))
        return inner if only_normalises else Held(inner.ids, None)
    if isinstance(index, faiss.IndexReplicas):
        return read_held(parts_of(index)[0])
    if isinstance(index, faiss.IndexShards):
        return _read_shards(index)
    if isinstance(index, faiss.IndexIVF):
        return _read_lists(index)
    if isinstance(index, faiss.IndexRefine):
        return read_held(index.refine_index)
    storage = faiss.downcast_index(index.storage) if isinstance(index, faiss.IndexHNSW) else index
    return Held(
        np.arange(index.ntotal), storage.reconstruct_batch if isinstance(storage, faiss.IndexFlat) else None
    )


def _read_shards(index: Any) -> Held:
    shards = [read_held(part) for part in parts_of(index)]
    starts = np.cumsum([0, *(len(shard.ids) for shard in shards)])
    shifts = starts if index.successive_ids else np.zeros_like(starts)
    ids = np.concatenate([shard.ids + shift for shard, shift in zip(shards, shifts, strict=False)])
    readers = [shard.vectors_at for shard in shards if shard.vectors_at is not None]

    return Held(ids, _in_parts(starts, readers, index.d) if len(readers) == len(shards) else None)


def _read_lists(index: Any) -> Held:
    lists = index.invlists
    sizes = [lists.list_size(number) for number in range(index.nlist)]
    parts = [faiss.rev_swig_ptr(lists.get_ids(number), size) for number, size in enumerate(sizes) if size]
    ids = np.concatenate([np.empty(0, np.int64), *parts])
    starts = np.cumsum([0, *sizes])

    def read_list(number: int, positions: Array) -> Array:
        if lists.list_size(number) != sizes[number]:
            raise InputError("The FAISS index was changed outside `with store.writing():`.")
        codes = faiss.rev_swig_ptr(lists.get_codes(number), sizes[number] * index.code_size)
        return codes.view(np.float32).reshape(-1, index.d)[positions]

    readers = [partial(read_list, number) for number in range(index.nlist)]
    return Held(ids, _in_parts(starts, readers, index.d) if type(index) is faiss.IndexIVFFlat else None)


def _in_parts(starts: Array, readers: Sequence[Reader], dimension: int) -> Reader:
    """One reader for several parts, whose first rows are at ``starts``."""

    def vectors_at(positions: Array) -> Array:
        out = np.empty((len(positions), dimension), np.float32)
        numbers = np.searchsorted(starts, positions, "right") - 1
        for number in np.unique(numbers).tolist():
            here = numbers == number
            out[here] = readers[number](positions[here] - starts[number])
        return out

    return vectors_at


def order_added(index: Any) -> Array:
    """The ids in the order in which their vectors were added, where the index can tell."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexPreTransform):
        return order_added(index.index)
    if isinstance(index, faiss.IndexIDMap):
        return faiss.vector_to_array(index.id_map)
    held = read_held(index).ids
    if not np.array_equal(np.sort(held), np.arange(len(held))):
        raise InputError(
            "This FAISS index has ids of its own and does not keep their order. Pass ids= with vectors=."
        )
    return np.arange(len(held))


def last_row(index: Any) -> bytes:
    """The id or the code of the row that was added last, where that is cheap to read.

    It shows a removal and an addition that leave the count as it was.
    """
    index = faiss.downcast_index(index)
    if index.ntotal and isinstance(index, faiss.IndexIDMap):
        return b"%d" % index.id_map.at(index.ntotal - 1) + last_row(index.index)
    if isinstance(index, faiss.IndexPreTransform):
        return last_row(index.index)
    if index.ntotal and isinstance(index, faiss.IndexFlat):
        return np.asarray(index.reconstruct(index.ntotal - 1)).tobytes()
    return b""

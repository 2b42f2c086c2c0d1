"""Opens a file that hnswlib saved. hnswlib itself would accept any dimension or space without a word."""

import struct
from functools import partial
from pathlib import Path
from typing import BinaryIO

import hnswlib
import numpy as np

from lpmt_adapters.hnswlib.spaces import Reader, confirmed_metric, sampled_lengths
from lpmt_adapters.hnswlib.store import HnswlibStore
from lpmt_adapters.support.files import FileStore
from lpmt_plugin import InputError
from lpmt_plugin.ann.hnsw import record_type
from lpmt_plugin.extension import Array
from lpmt_plugin.store import Store, StoreOptions, checked_metric

_HEADER = struct.Struct("<6QiI3QdQ")

_EF = 64
"""The file does not keep ef, and hnswlib's default of 10 misses many neighbours."""


def open_store(address: str, options: StoreOptions) -> Store:
    """The file does not record its space. Unit vectors mean cosine, and for others the graph must show it."""
    path = Path(address)
    return FileStore([path], partial(_load, path, options.metric))


def _load(path: Path, metric: str | None) -> HnswlibStore:
    try:
        with path.open("rb") as file:
            read, rows = _records(file, path.stat().st_size)
            metric = _checked_space(path, read, rows, metric)
            dimension = read(np.arange(0))["vector"].shape[1]
        index = hnswlib.Index("ip" if metric == "dot" else metric, dimension)
        index.load_index(str(path))
    except (OSError, RuntimeError, struct.error) as error:
        raise InputError(
            f"Cannot read {path} as an hnswlib index: {error}. If it is a FAISS file, name it as faiss:{path}."
        ) from error
    index.set_ef(_EF)
    return HnswlibStore(index)


def _checked_space(path: Path, read: Reader, rows: int, given: str | None) -> str:
    """The metric that was given, if the file does not contradict it, or else the one that the file confirms."""
    lengths = sampled_lengths(read, rows)
    # On vectors of one length, all three spaces give the same order.
    if np.allclose(lengths, 1, atol=1e-3):
        return checked_metric(given or "cosine")
    if given == "cosine":
        raise InputError(
            f"{path} was not built for cosine, since its vectors are not unit. Leave --metric out."
        )
    own = "l2" if np.allclose(lengths, lengths[0], rtol=1e-3, atol=0) else confirmed_metric(read, rows)
    if own == "dot":
        raise InputError(
            f"The graph in {path} was built for the inner product ('ip'), and its vectors are not unit. That is not a "
            "distance, so no --metric can rerank it. Normalise the vectors, or build the file for cosine or l2."
        )
    if given is None and own is None:
        raise InputError(
            f"{path} does not record its space, and its graph does not show it. If that is l2, give --metric l2."
        )
    return checked_metric(given or own)


def _records(file: BinaryIO, file_size: int) -> tuple[Reader, int]:
    """A way to read the file's records, and their number, once its header has been found to fit it."""
    start, capacity, rows, size, label_offset, vector_offset, *_ = _HEADER.unpack(file.read(_HEADER.size))
    fits = start == 0 and rows <= capacity and 4 <= vector_offset < label_offset == size - 8 < 2**24
    if not fits or _HEADER.size + rows * size > file_size:
        raise RuntimeError("it is truncated, or is another kind of file")
    layout = record_type(size, vector_offset, label_offset)

    def read(positions: Array) -> Array:
        # A memory map would crash the process if the file were saved again meanwhile.
        content = bytearray()
        for position in positions.tolist():
            file.seek(_HEADER.size + position * size)
            content += file.read(size)
        if len(content) != len(positions) * size:
            raise RuntimeError("it is truncated")
        return np.frombuffer(content, layout)

    return read, rows

"""Opens a file that hnswlib saved. hnswlib itself would accept any dimension or space without a word."""

import struct
from functools import partial
from pathlib import Path

import hnswlib
import numpy as np

from lpmt_adapters.hnswlib.store import HnswlibStore
from lpmt_adapters.support.files import FileStore
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, evenly_spaced, record_type
from lpmt_plugin.store import Store, StoreOptions, checked_metric

_HEADER = struct.Struct("<6QiI3QdQ")

_EF = 64
"""The file does not keep ef, and hnswlib's default of 10 misses many neighbours."""


def open_store(address: str, options: StoreOptions) -> Store:
    """The file does not record its space: without a metric, unit vectors mean cosine and others l2."""
    path = Path(address)
    return FileStore([path], partial(_load, path, options.metric))


def _load(path: Path, metric: str | None) -> HnswlibStore:
    try:
        sample = _sample(path)
        lengths = np.linalg.norm(sample, axis=1)
        is_unit = bool(np.allclose(lengths[lengths > 0], 1, atol=1e-3))
        metric = checked_metric(metric or ("cosine" if is_unit else "l2"))
        if metric == "cosine" and not is_unit:
            raise InputError(
                f"{path} was not built for cosine, since its vectors are not unit. Use --metric l2."
            )
        index = hnswlib.Index("ip" if metric == "dot" else metric, sample.shape[1])
        index.load_index(str(path))
    except (OSError, RuntimeError, struct.error) as error:
        raise InputError(
            f"Cannot read {path} as an hnswlib index: {error}. If it is a FAISS file, name it as faiss:{path}."
        ) from error
    index.set_ef(_EF)
    return HnswlibStore(index)


def _sample(path: Path) -> Array:
    """Some of the file's vectors, once its header has been found to fit it."""
    with path.open("rb") as file:
        start, capacity, rows, size, label_offset, vector_offset, *_ = _HEADER.unpack(file.read(_HEADER.size))
    fits = start == 0 and rows <= capacity and 4 <= vector_offset < label_offset == size - 8 < 2**24
    if not fits or _HEADER.size + rows * size > path.stat().st_size:
        raise RuntimeError("it is truncated, or is another kind of file")
    layout = record_type(size, vector_offset, label_offset)
    records = np.memmap(path, layout, "r", _HEADER.size, rows) if rows else np.empty(0, layout)
    return records["vector"][evenly_spaced(rows, 256)]

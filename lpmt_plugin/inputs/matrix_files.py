"""Files that hold a matrix of vectors and no ids: ``.npy``, ``.fvecs``, and ann-benchmarks' HDF5."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from lpmt_plugin.errors import InputError, needs_extra
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_DIMENSION

_HDF5_SUFFIXES = (".hdf5", ".h5")
MATRIX_SUFFIXES = (".npy", ".fvecs", *_HDF5_SUFFIXES)

_METRICS = {"angular": "cosine", "cosine": "cosine", "euclidean": "l2", "l2": "l2", "dot": "dot", "ip": "dot"}


class MatrixFile(NamedTuple):
    vectors: Array
    metric: str | None = None
    """The one that the file names."""


def read_matrix(path: Path, dataset: str) -> MatrixFile:
    """``dataset`` picks among the matrices of an HDF5 file. A file with an unknown suffix is read as ``.npy``."""
    if path.suffix.lower() in _HDF5_SUFFIXES:
        return _read_hdf5(path, dataset)
    return MatrixFile(_map_fvecs(path) if path.suffix.lower() == ".fvecs" else load_npy(path))


def load_npy(path: Path) -> Array:
    """Map a ``.npy`` file. Pickled arrays are refused."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as a plain .npy array: {error}") from error
    if not isinstance(array, np.ndarray):
        raise InputError(f"{path} is an .npz archive. Save the vectors alone with numpy.save.")
    return array


def _map_fvecs(path: Path) -> Array:
    """Each row is its length as an int32, and then that many float32, all little-endian."""
    try:
        words = np.memmap(path, "<i4", "r")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as .fvecs: {error}. It may be truncated.") from error
    # The lengths are not read through the map, which would crash the process if the file were saved again meanwhile.
    width = int(np.fromfile(path, "<i4", 1).sum())
    if not 1 <= width <= MAX_DIMENSION:
        raise InputError(
            f"{path} is not an .fvecs file: its first row claims {width:,} dimensions, "
            f"and the limit is {MAX_DIMENSION:,}."
        )
    if len(words) % (width + 1) or not _has_rows_of(path, width):
        raise InputError(f"{path} is truncated, or its rows do not all have dimension {width}.")
    return words.reshape(-1, width + 1)[:, 1:].view("<f4")


def _has_rows_of(path: Path, width: int) -> bool:
    with path.open("rb") as file:
        while len(words := np.fromfile(file, "<i4", 1024 * (width + 1))):
            if (words[:: width + 1] != width).any():
                return False
    return True


def _read_hdf5(path: Path, dataset: str) -> MatrixFile:
    with needs_extra("hdf5"):
        import h5py

    try:
        with h5py.File(path, "r") as file:
            # A link could lead to any other file.
            own = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
            names = [name for name in own if getattr(file[name], "ndim", 0) == 2]
            if dataset not in names and (len(names) != 1 or dataset != "train"):
                raise InputError(
                    f"There is no matrix {dataset!r} in {path}. Those that exist: {', '.join(names) or 'none'}. "
                    "A store's can be named with --vector-column."
                )
            matrix = file[dataset if dataset in names else names[0]]
            named = file.attrs.get("distance", "")
            distance = (named.decode(errors="replace") if isinstance(named, bytes) else str(named)).lower()
            if distance and distance not in _METRICS:
                raise InputError(
                    f"{path} uses the distance {distance!r:.40}. Only angular, euclidean and dot can be used."
                )
            if matrix.external or matrix.is_virtual or matrix.nbytes > psutil.virtual_memory().available:
                raise InputError(
                    f"The vectors in {path} are kept in other files, or do not fit in the free memory."
                )
            return MatrixFile(matrix[()], _METRICS.get(distance))
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"Cannot read {path} as HDF5: {error}") from error

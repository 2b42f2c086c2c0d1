"""Millions of vectors, made by shifting and flipping the images in Debian's ``dataset-fashion-mnist``."""

import gzip
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.data import unit
from lpmt_plugin.kernels.arrays import Array

_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def _images(part: str) -> Array:
    if not _FOLDER.is_dir():
        raise SystemExit("This benchmark needs Debian's package: apt install dataset-fashion-mnist")
    pixels = np.frombuffer(
        gzip.decompress((_FOLDER / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    return np.sqrt(pixels.reshape(-1, 28, 28), dtype=np.float32)


def pixels() -> tuple[Array, Array]:
    """The 60,000 training images as 784 raw pixels of unit length, and 1,000 test images as queries."""
    rows, queries = (unit(np.square(_images(part)).reshape(-1, 784)) for part in ("train", "t10k"))
    return rows, queries[:1000]


def shifted_forms(shifts: Sequence[int]) -> tuple[Iterator[Array], Array]:
    """The training images (60,000, 128) in each of their forms, and 1,000 test images: √pixels, PCA, unit length.

    A form is mirrored or not, and is shifted down and to the right by so many pixels as two of ``shifts`` say.
    """
    images = _images("train")
    pca = PCA(128, random_state=0).fit(images.reshape(-1, 784))

    def embedded(batch: Array) -> Array:
        return unit(pca.transform(batch.reshape(-1, 784)))

    forms = itertools.product((1, -1), shifts, shifts)
    rows = (embedded(np.roll(images[:, :, ::side], shift, axis=(1, 2))) for side, *shift in forms)
    return rows, embedded(_images("t10k")[:1000])


def million() -> tuple[Array, Array]:
    """Rows (1,000,000, 128) in random order, from the forms that are shifted by up to a pixel; and the queries."""
    forms, queries = shifted_forms((0, -1, 1))
    rows = np.concatenate(list(forms))
    return rows[np.random.default_rng(0).permutation(len(rows))[:1_000_000]], queries

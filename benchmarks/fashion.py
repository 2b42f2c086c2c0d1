"""A million vectors, made by shifting and flipping the images in Debian's ``dataset-fashion-mnist``."""

import gzip
import itertools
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


def million() -> tuple[Array, Array]:
    """Rows (1,000,000, 128) in random order, and 1,000 queries from the test images: √pixels, PCA, unit length.

    Each of the 60,000 training images is shifted by up to a pixel each way, and mirrored, giving 18 forms.
    """
    images = _images("train")
    pca = PCA(128, random_state=0).fit(images.reshape(-1, 784))

    def embedded(batch: Array) -> Array:
        return unit(pca.transform(batch.reshape(-1, 784)))

    forms = itertools.product((1, -1), (0, -1, 1), (0, -1, 1))
    rows = np.concatenate(
        [embedded(np.roll(images[:, :, ::side], shift, axis=(1, 2))) for side, *shift in forms]
    )
    return rows[np.random.default_rng(0).permutation(len(rows))[:1_000_000]], embedded(_images("t10k")[:1000])

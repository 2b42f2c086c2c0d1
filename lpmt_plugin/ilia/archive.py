"""A single ``.npz`` file of arrays and a JSON description, for a model kept outside an index."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from lpmt_plugin.errors import IndexFileError
from lpmt_plugin.kernels.arrays import Array

ARCHIVE_FORMAT = 1


def write_archive(path: Path, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Replace ``path`` in one step, so that a failed write loses nothing."""
    text = np.frombuffer(json.dumps({"format": ARCHIVE_FORMAT, **description}).encode(), np.uint8)
    members: dict[str, Any] = {"description": text, **arrays}
    draft = path.parent / f".{uuid4().hex}.npz"
    try:
        np.savez(draft, **members)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise IndexFileError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def read_archive(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """The description and the arrays. A field that the block finds missing is reported as damage."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        description = json.loads(arrays.pop("description").tobytes())
        if description["format"] > ARCHIVE_FORMAT:
            raise IndexFileError(
                f"{path} has a newer format than this release can read. Upgrade lpmt-plugin."
            )
        yield description, arrays
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise IndexFileError(f"{path} is missing, damaged or not a saved ILIA model ({error}).") from error

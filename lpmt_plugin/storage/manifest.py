"""The manifest: the one file of an index that is ever replaced."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from xxhash import xxh3_64, xxh3_64_hexdigest

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import IndexFileError, damaged

Manifest: TypeAlias = dict[str, Any]

FORMAT = 1
MANIFEST_FILE = "manifest.json"
MARKER_FILE = ".lpmt-index"
"""An empty file, written before all else, that shows the folder to be an index's own."""

EDGE_BYTES = 2**18
_LARGEST_MANIFEST = 2**20


def generation_folder(path: Path, number: int) -> Path:
    return path / f"generation-{number:06d}"


def _checksum(manifest: Manifest) -> str:
    fields = {name: value for name, value in manifest.items() if name != "checksum"}
    return xxh3_64_hexdigest(json.dumps(fields, sort_keys=True).encode())


def encode_manifest(manifest: Manifest) -> bytes:
    fields = {"format": FORMAT, **manifest}
    return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1).encode()


def read_manifest(path: Path) -> Manifest:
    """The manifest of the index in the folder ``path``, checked against its own checksum."""
    try:
        with (path / MANIFEST_FILE).open("rb") as file:
            manifest = json.loads(file.read(_LARGEST_MANIFEST))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise IndexFileError(
            f"There is no index at {path}: {MANIFEST_FILE} is missing. Build one with `lpmt reindex`."
        ) from error
    except OSError as error:
        raise IndexFileError(f"Cannot read the index at {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise damaged(f"{path / MANIFEST_FILE} is truncated or altered, and is not valid JSON") from error
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise IndexFileError(
            f"The index at {path} has format {version}, which is newer than this release can read ({FORMAT}). "
            "Upgrade lpmt-plugin."
        )
    if version != FORMAT or manifest.get("checksum") != _checksum(manifest):
        raise damaged(f"{path / MANIFEST_FILE} was altered, and does not match its checksum")
    return manifest


def file_checksum(path: Path) -> str:
    digest = xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def edge_checksum(path: Path) -> str:
    """The checksum of a file's first and last ``EDGE_BYTES``, which for a small file is all of it."""
    with path.open("rb") as file:
        head = file.read(EDGE_BYTES)
        file.seek(max(len(head), path.stat().st_size - EDGE_BYTES))
        return xxh3_64_hexdigest(head + file.read())


def describe_file(path: Path, array: Array) -> dict[str, Any]:
    return {
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "bytes": path.stat().st_size,
        "checksum": file_checksum(path),
        "edge_checksum": edge_checksum(path),
    }

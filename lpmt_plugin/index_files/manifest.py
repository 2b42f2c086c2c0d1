"""The manifest: the one file of an index that is ever replaced."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from lpmt_plugin.errors import IndexFileError, damaged
from lpmt_plugin.kernels.arrays import Array

Manifest: TypeAlias = dict[str, Any]
Files: TypeAlias = Mapping[str, Mapping[str, Any]]
"""A manifest's entries for its files, by name."""
Layout: TypeAlias = dict[str, tuple[tuple[int, ...], Any]]
"""The shape and the type of each array, by name."""

FORMAT = 4
MANIFEST_FILE = "manifest.json"
MARKER_FILE = ".lpmt-index"
"""An empty file, written before all else, that shows the folder to be an index's own."""

STAGES_FOLDER = "unfinished"
"""It holds the stages of a build until that is published, so that a job which was killed can resume."""

GENERATION_FOLDER = re.compile(r"generation-([0-9]{6,})(-[0-9a-f]{16})?")
EDGE_BYTES = 2**18
LARGEST_MANIFEST = 2**20


def generation_name(number: int) -> str:
    """The name of the folder for the files that a generation adds."""
    return f"generation-{number:06d}"


def _checksum(manifest: Manifest) -> str:
    fields = {name: value for name, value in manifest.items() if name != "checksum"}
    return xxh3_64_hexdigest(json.dumps(fields, sort_keys=True).encode())


def encode_manifest(manifest: Manifest) -> bytes:
    fields = {**manifest, "format": FORMAT}
    return json.dumps({**fields, "checksum": _checksum(fields)}, indent=1).encode()


def decode_manifest(text: bytes, path: str) -> Manifest:
    """The manifest of the index at ``path``, checked against its own checksum and in the current format's terms."""
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(f"{path}/{MANIFEST_FILE} is truncated or altered, and is not valid JSON") from error
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise IndexFileError(
            f"The index at {path} has format {version}, which is newer than this release can read ({FORMAT}). "
            "Upgrade lpmt-plugin."
        )
    if version not in range(1, FORMAT + 1) or manifest.get("checksum") != _checksum(manifest):
        raise damaged(f"{path}/{MANIFEST_FILE} was altered, and does not match its checksum")
    try:
        manifest = _from_format_1(manifest) if version == 1 else manifest
        manifest.setdefault("near_copies", {"vectors": 0, "nodes": 0})
        manifest.setdefault("keywords", None)
        manifest.setdefault("judgements", None)
        for file in manifest["files"].values():
            if not re.fullmatch(GENERATION_FOLDER.pattern + r"/\w+\.npy", file["path"]):
                raise damaged(f"its manifest names a file outside its folder, {file['path']!r:.80}")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(f"its manifest does not describe its files ({error!r})") from error
    return manifest


def _from_format_1(manifest: Manifest) -> Manifest:
    """Format 1 is a float32 base with no delta and the "walk" ranking. Its files lie in its generation's folder."""
    folder, previous = generation_name(manifest["generation"]), manifest["previous_generation"]
    return {
        **manifest,
        "codec": "float32",
        "build_settings": {**manifest["build_settings"], "ranking": "walk"},
        "delta": {"rows": 0, "nodes": 0, "deleted": 0},
        "previous_folders": [] if previous is None else [generation_name(previous)],
        "files": {name: {**file, "path": f"{folder}/{name}"} for name, file in manifest["files"].items()},
    }


def folders_of(manifest: Manifest) -> set[str]:
    """The folders that hold a generation's files."""
    return {file["path"].partition("/")[0] for file in manifest.get("files", {}).values()}


def file_checksum(path: Path) -> str:
    digest = xxh3_64()
    # Each piece waits twice for the interpreter's lock, so with small ones a busy process would take long.
    piece = memoryview(bytearray(min(path.stat().st_size, 2**23)))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(piece):
            digest.update(piece[:size])
    return digest.hexdigest()


def edge_checksum(path: Path) -> str:
    """The checksum of a file's first and last ``EDGE_BYTES``, which for a small file is all of it."""
    with path.open("rb") as file:
        head = file.read(EDGE_BYTES)
        file.seek(max(len(head), path.stat().st_size - EDGE_BYTES))
        return xxh3_64_hexdigest(head + file.read())


def describe_file(path: Path, array: Array) -> dict[str, Any]:
    return {
        "path": f"{path.parent.name}/{path.name}",
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "bytes": path.stat().st_size,
        "checksum": file_checksum(path),
        "edge_checksum": edge_checksum(path),
    }


def check_layout(arrays: Mapping[str, Array], layout: Layout, prefix: str = "") -> None:
    """Kernels check the node numbers that they read, but rely on these shapes and types."""
    for name, (shape, dtype) in layout.items():
        if arrays[name].shape != shape or arrays[name].dtype != dtype:
            raise damaged(
                f"{prefix}{name}.npy is {arrays[name].dtype} {arrays[name].shape}, not {np.dtype(dtype)} {shape}"
            )

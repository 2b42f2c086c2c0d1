"""Turns the path or address of an index into a ``Location``."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from lpmt_plugin.errors import InputError
from lpmt_plugin.index_files.folder import Folder
from lpmt_plugin.index_files.location import Location

StrPath: TypeAlias = str | os.PathLike[str]

_SCHEMES = ("s3", "gs", "az")


def index_location(path: StrPath | Location) -> Location:
    """An address of an unknown kind is refused, or it would become a local folder named after its scheme."""
    if isinstance(path, Location):
        return path
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path or address of an index; got {type(path).__name__}.")
    # A Path has already made one slash of the two.
    if not (address := re.fullmatch(r"([a-zA-Z][\w+.-]+):[/\\]+(.*)", os.fspath(path), re.DOTALL)):
        return Folder(Path(path).expanduser().absolute())
    if (scheme := address[1].lower()) not in _SCHEMES:
        raise InputError(
            f"An index cannot be kept at a {scheme}:// address. Use a local folder, or s3://, gs:// or az://."
        )
    from lpmt_plugin.index_files.bucket import Bucket

    return Bucket(scheme, address[2])

"""Where an index may be kept."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from lpmt_plugin.errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]


def index_folder(path: StrPath) -> Path:
    """The local folder that ``path`` names. An address is refused, or it would become a folder named ``s3:``."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of an index's folder; got {type(path).__name__}.")
    # A Path has already made one slash of the two.
    if address := re.match(r"([a-zA-Z][\w+.-]+):[/\\]", os.fspath(path)):
        raise InputError(
            f"An index must be a local folder, so it cannot be kept at a {address[1]}:// address. "
            "Build it locally, and copy the folder to the machines that search."
        )
    return Path(path).expanduser()

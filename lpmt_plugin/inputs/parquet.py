"""Reads a Parquet table from one file, or from a folder of shards."""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from lpmt_plugin.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_shards(folder: Path) -> list[Path]:
    """The Parquet files below a folder, with part-2 before part-10. Names that begin with . or _ are writers' own."""

    def is_shard(path: Path) -> bool:
        hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        return path.suffix.lower() == ".parquet" and not hidden and path.is_file()

    def natural(path: Path) -> list[int | str]:
        return [
            int(part) if number % 2 else part for number, part in enumerate(re.split("([0-9]+)", str(path)))
        ]

    return sorted(filter(is_shard, folder.rglob("*")), key=natural)


def read_parquet(path: Path) -> "pa.Table":
    """The table. A shard's folder with a name such as ``language=en`` gives its rows a column of text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables: list[pa.Table] = []
    files = find_shards(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"There are no .parquet files in {path}. Check the path.")
    # pyarrow.dataset would read shop=007 as the number 7, and fill a column that one shard lacks with nulls.
    for file in files:
        try:
            table = pq.read_table(file, partitioning=None)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {file} as Parquet: {error}") from error
        for name, is_key, value in (part.partition("=") for part in file.relative_to(path).parts[:-1]):
            if is_key and name not in table.column_names:
                cell = pa.scalar(None if value == _HIVE_NULL else unquote(value), pa.string())
                table = table.append_column(name, pa.repeat(cell, len(table)))
        if tables and set(table.column_names) != set(tables[0].column_names):
            raise InputError(
                f"{file} has other columns than {files[0]}. Keep only one table's shards in {path}."
            )
        tables.append(table)
    try:
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The shards in {path} give a column different types: {error}") from error

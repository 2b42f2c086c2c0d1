"""Reads a small table of labels, queries or judgements from CSV, Parquet, JSON or JSON Lines."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.parquet import read_parquet
from lpmt_plugin.limits import MAX_UNZIPPED_CHARACTERS

Columns: TypeAlias = dict[str, list[Any]]

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".json", ".parquet")

_DELIMITERS = "\t;,|"
MOST_TITLE_LINES = 20


def suffix_of(path: Path) -> str:
    """The suffix in lower case, leaving out a final ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with or without a byte-order mark. A name that ends in ``.gz`` means gzip."""
    try:
        if path.suffix.lower() != ".gz":
            return path.read_text(encoding="utf-8-sig")
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_UNZIPPED_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as 'CSV UTF-8'.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(text) > MAX_UNZIPPED_CHARACTERS:
        raise InputError(
            f"{path} unzips to over {MAX_UNZIPPED_CHARACTERS:,} characters, the limit. Unzip it first."
        )
    return text


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(read_text(path), **options)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON: {error}. If it has an object a line, name it .jsonl."
        ) from error


def as_columns(table: Any) -> Columns | None:
    """The columns of a data frame or an Arrow table; None for anything else."""
    if hasattr(table, "to_pydict"):
        return table.to_pydict()
    if not hasattr(table, "columns"):
        return None
    if hasattr(table, "reset_index") and any(
        name and name not in table.columns for name in table.index.names
    ):
        table = table.reset_index()
    return {str(name): list(table[name]) for name in table.columns}


def columns_of(records: Any, holder: object) -> Columns:
    """The columns of a list of mappings."""
    if not isinstance(records, list) or not all(isinstance(record, Mapping) for record in records):
        raise InputError(f"{holder} must hold a list of objects, one for each row.")
    folded = [{str(name).strip().casefold(): value for name, value in record.items()} for record in records]
    names = dict.fromkeys(name for record in folded for name in record)
    return {name: [record.get(name) for record in folded] for name in names}


def find_column(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    """The first of ``wanted`` among ``names``, whatever its letter case and whatever joins its words."""
    folded = {_folded(name): name for name in names}
    return next((folded[_folded(name)] for name in wanted if _folded(name) in folded), None)


def _folded(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def missing_column(wanted: str, names: Iterable[str], holder: object) -> InputError:
    return InputError(f"There is no column {wanted!r} in {holder}. Its columns are: {', '.join(names)}.")


def read_table(path: Path, keys: Sequence[str]) -> Columns:
    """The file's columns by name. In a text file, the header is the first row that names one of ``keys``."""
    suffix = suffix_of(path)
    if suffix == ".json":
        return columns_of(read_json(path), path)
    if suffix == ".parquet":
        return read_parquet(path).to_pydict()
    if suffix in JSON_SUFFIXES:
        return _read_json_lines(path)
    if suffix in TEXT_SUFFIXES:
        return read_delimited(read_text(path), keys, path)
    raise InputError(f"Cannot read {path}: the name must end in one of {', '.join(TABLE_SUFFIXES)}.")


def _read_json_lines(path: Path) -> Columns:
    # Arrow's reader would turn an id above 2⁶³ into a float.
    records = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Line {number} of {path} is not valid JSON: {error}") from error
        if not isinstance(record, dict):
            raise InputError(f"Line {number} of {path} is not a JSON object. Give one object a line.")
        records.append(record)
    return columns_of(records, path)


def _unpadded(text: str, delimiter: str) -> str:
    """The text without spaces of any kind around its quoted cells, which the csv module would not take for quoted."""
    mark = re.escape(delimiter)
    padding = rf"[^\S\n{mark}]*+"
    return re.sub(rf'(?<![^\n{mark}]){padding}("(?:[^"]++|"")*+"){padding}(?![^\n{mark}])', r"\1", text)


def _filled_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, with its line number."""
    reader = csv.reader(io.StringIO(_unpadded(text, delimiter)), delimiter=delimiter, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"Cannot read line {reader.line_num} of {path}: {error}. Check its quotes."
        ) from error


def find_header(text: str, keys: Sequence[str]) -> tuple[int, str] | None:
    """The header's line, counted from 0, and the delimiter that splits it into the most cells; or None."""
    for number, line in enumerate(text.split("\n", MOST_TITLE_LINES)[:MOST_TITLE_LINES]):
        splits = {
            mark: next(csv.reader([_unpadded(line[:100_000], mark)], delimiter=mark), [])
            for mark in _DELIMITERS
        }
        if fitting := [mark for mark, cells in splits.items() if find_column(cells, keys)]:
            return number, max(fitting, key=lambda mark: len(splits[mark]))
    return None


def read_delimited(text: str, keys: Sequence[str], path: Path) -> Columns:
    """The columns of the text of the file ``path``."""
    if (found := find_header(text, keys)) is None:
        raise InputError(
            f"{path} has no header row with a column named {' or '.join(map(repr, keys))} in its first "
            f"{MOST_TITLE_LINES} lines. Add one, with commas, semicolons or tabs between the names."
        )
    skipped, delimiter = found
    rows = _filled_rows("\n" * skipped + text.split("\n", skipped)[-1], delimiter, path)
    _, header = next(rows)
    named = [name.casefold() for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"The header of {path} names a column twice. Rename one.")
    columns: Columns = {name: [] for name in header if name}
    # pandas writes its row numbers under an empty first name; any other nameless cell is a stray.
    nameless = {position for position, name in enumerate(header) if position and not name}
    for line, cells in rows:
        if any(
            cell for position, cell in enumerate(cells) if position >= len(header) or position in nameless
        ):
            raise InputError(
                f"Line {line} of {path} has more cells than the header has names. "
                f"Put quotes around a cell that contains {delimiter!r}."
            )
        if len(cells) == 1 and len(columns) > 1 and any(mark in cells[0] for mark in _DELIMITERS):
            raise InputError(f"Line {line} of {path} is not divided by {delimiter!r}, as the header is.")
        if cells != header:
            for name, cell in zip(header, cells + [""] * len(header), strict=False):
                if name:
                    columns[name].append(cell)
    return columns

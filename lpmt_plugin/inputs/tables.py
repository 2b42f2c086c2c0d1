"""Reads a small table of labels, queries or judgements from CSV, Parquet, JSON or JSON Lines."""

import csv
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeAlias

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
    with _opened(path) as file:
        return file.read()


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        if path.suffix.lower() != ".gz":
            with path.open(encoding="utf-8-sig") as file:
                yield file
            return
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_UNZIPPED_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(text) > MAX_UNZIPPED_CHARACTERS:
        raise InputError(
            f"{path} unzips to over {MAX_UNZIPPED_CHARACTERS:,} characters, the limit. Unzip it first."
        )
    yield io.StringIO(text)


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
    """The columns of a list or an iterator of mappings."""
    refusal = InputError(f"{holder} must hold a list of objects, one for each row.")
    if not isinstance(records, list | Iterator):
        raise refusal
    columns: Columns = {}
    for count, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise refusal
        folded = {str(name).strip().casefold(): value for name, value in record.items()}
        if not folded.keys() <= columns.keys():
            columns |= {name: [None] * count for name in folded if name not in columns}
        for name, cells in columns.items():
            cells.append(_shared(folded.get(name)))
    return columns


def _shared(cell: Any) -> Any:
    """A long log repeats its ids, and one copy of each saves most of its memory."""
    return sys.intern(cell) if type(cell) is str else cell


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
        return columns_of(json_lines(path), path)
    if suffix in TEXT_SUFFIXES:
        return read_delimited(read_text(path), keys, path)
    raise InputError(f"Cannot read {path}: the name must end in one of {', '.join(TABLE_SUFFIXES)}.")


def json_lines(path: Path, is_growing: bool = False) -> Iterator[dict[str, Any]]:
    """The file's objects, one at a time. If it ``is_growing``, a last line that is not yet whole is left out."""
    # Arrow's reader would turn an id above 2⁶³ into a float.
    with _opened(path) as file:
        for number, line in enumerate(file, start=1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                if is_growing and not line.endswith("\n"):
                    return
                raise InputError(f"Line {number} of {path} is not valid JSON: {error}") from error
            if not isinstance(record, dict):
                raise InputError(f"Line {number} of {path} is not a JSON object. Give one object a line.")
            yield record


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
                    columns[name].append(sys.intern(cell))
    return columns

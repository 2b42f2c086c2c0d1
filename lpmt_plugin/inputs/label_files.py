"""Labels keyed by id, from a file or a mapping."""

import ast
import os
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import id_text
from lpmt_plugin.inputs.tables import (
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    Columns,
    find_column,
    missing_column,
    read_table,
    suffix_of,
)
from lpmt_plugin.inputs.tags import Tags, as_tags

TAG_COLUMNS = ("tags", "labels", "tag", "label", "class", "category")
_TRUTH = {"1": 1, "true": 1, "0": 0, "false": 0, "": 0, "none": 0}
_FLOAT = re.compile(r"-?[0-9]{1,40}\.[0-9]+(?:[eE][-+][0-9]{1,2})?|-?[0-9][eE]\+0[0-9]")
_NULL_WORDS = (
    "#N/A",
    "NULL",
    "null",
    "NaN",
    "nan",
    "\\N",
    "#DIV/0!",
    "#NAME?",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#VALUE!",
)
_MINUS_ONE = re.compile(r"[-−–]0*1(?:[.,]0+)?(?:[eE]\+?0+)?")
_UNCLEAR_WORDS = ("NA", "N/A", "n/a", "None")


class KeyedTags(NamedTuple):
    """Tags with the id that each row belongs to. An id may have several rows."""

    ids: list[str]
    tags: Tags


def names_a_file(labels: object) -> bool:
    """Whether ``labels`` is a file's path rather than a column's name or the labels themselves."""
    if isinstance(labels, str):
        return labels.lower().removesuffix(".gz").endswith((*TABLE_SUFFIXES, ".xlsx", ".xls"))
    return isinstance(labels, os.PathLike)


def keyed_tags(ids: Iterable[Any], labels: Any, separator: str | None) -> KeyedTags:
    """``labels`` has an entry for each of the ids."""
    names = [id_text(id_, f"Entry {number} of the labels") for number, id_ in enumerate(ids, start=1)]
    return KeyedTags(names, as_tags(labels, separator))


def file_has_column(path: str | os.PathLike[str], id_column: str, name: str) -> bool:
    return find_column(read_table(Path(path), [id_column, "id"]), [name]) is not None


def read_keyed_table(path: Path, keys: list[str]) -> tuple[list[str], Columns]:
    """The ids, from the first of the columns ``keys`` that the file has, and its other columns."""
    columns = read_table(path, list(dict.fromkeys(keys)))
    if (key := find_column(columns, keys)) is None:
        raise missing_column(keys[0], columns, path)
    ids = columns.pop(key)
    if blank := [number for number, value in enumerate(ids, start=1) if value in ("", None)]:
        raise InputError(f"Data row {blank[0]} of {path} has no id. Give it one, or remove the row.")
    return [id_text(id_, f"Data row {number} of {path}") for number, id_ in enumerate(ids, start=1)], columns


def read_labels(
    path: str | os.PathLike[str],
    id_column: str,
    separator: str | None,
    only: str | None = None,
    without: str | None = None,
) -> KeyedTags:
    """Read a file with an id column, and either one column of tags or a 0/1 column for each tag."""
    path = Path(path)
    ids, columns = read_keyed_table(path, [id_column, "id"])
    if (only or without) and (named := find_column(columns, [only or without or ""])):
        columns = {name: cells for name, cells in columns.items() if (name == named) == bool(only)}
    return KeyedTags(ids, _tags_in(columns, path, separator))


def _tags_in(columns: Columns, path: Path, separator: str | None) -> Tags:
    """The tags in the only column, in one with a usual name, or in 0/1 columns."""
    if len(columns) > 1 and all(
        _truth(str(cell)) is not None for cells in columns.values() for cell in cells
    ):
        matrix = np.array([[_truth(str(cell)) for cell in cells] for cells in columns.values()], np.float32)
        return Tags(sparse.csr_array(matrix.T), list(columns))
    found = next(iter(columns)) if len(columns) == 1 else find_column(columns, TAG_COLUMNS)
    if found is None:
        raise InputError(
            f"Cannot tell which column of {path} holds the labels; beside the id it has: "
            f"{', '.join(columns) or 'nothing'}. Name that column 'tags'. With a column for each tag, "
            "keep only those columns, and only 0 and 1 in them."
        )
    return tags_of_cells(columns[found], path, separator)


@lru_cache(maxsize=64)
def _truth(cell: str) -> int | None:
    return _TRUTH.get(_plain_name(cell).lower())


def _plain_name(name: str) -> str:
    if _FLOAT.fullmatch(name) and (number := Decimal(name)) == int(number):
        return str(int(number))
    return unicodedata.normalize("NFC", name)


def tags_of_cells(cells: list[Any], path: Path | None, separator: str | None) -> Tags:
    """The tags in a column of a table, which came from the file ``path`` if that is given."""
    if path is not None and suffix_of(path) in TEXT_SUFFIXES:
        cells = [_from_text(cell, path) for cell in cells]
    return as_tags(cells, separator)


def with_plain_names(tags: Tags) -> Tags:
    """One tag for all spellings of a name: 3, 3.0 and 3.0e+00, or accents that are composed and those that are not."""
    spelled = [_plain_name(name) for name in tags.names]
    if spelled == tags.names:
        return tags
    return tags._replace(names=spelled).among(list(dict.fromkeys(spelled)))


def without_minus_one(tags: Tags) -> tuple[Tags, int]:
    """The tags without −1, and how many entries had it.

    It marks junk in re-identification, noise in DBSCAN, and an unlabelled row in scikit-learn.
    """
    marks = [name for name in tags.names if _MINUS_ONE.fullmatch(name)]
    if not marks:
        return tags, 0
    return tags.among([name for name in tags.names if name not in marks]), len(tags.among(marks).labelled())


def _from_text(cell: str, path: Path) -> Any:
    """Undo what exporters do to nulls and to lists."""
    if cell in _UNCLEAR_WORDS:
        raise InputError(
            f"{cell!r} in {path} may be a label, or may mean that there is none. "
            f"Leave the cell empty for no label, or write the label as ['{cell}']."
        )
    if cell in _NULL_WORDS:
        return None
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell
    try:
        # Python would silently join the comma-less strings that NumPy prints.
        return ast.literal_eval(cell.replace("' '", "', '").replace("'\n '", "', '"))
    except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError) as error:
        raise InputError(f"Cannot read the list {cell!r:.60} in {path}. Write it as a|b|c.") from error

"""Queries as people keep them: vectors, texts or the ids of stored rows, in a file, a table or a mapping."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import id_text, whole_number
from lpmt_plugin.inputs.label_files import TAG_COLUMNS
from lpmt_plugin.inputs.matrix_files import MATRIX_SUFFIXES, read_matrix
from lpmt_plugin.inputs.nulls import is_null
from lpmt_plugin.inputs.tables import (
    MOST_TITLE_LINES,
    TEXT_SUFFIXES,
    Columns,
    as_columns,
    find_column,
    find_header,
    read_table,
    read_text,
    suffix_of,
)
from lpmt_plugin.inputs.topics import columns_of_lines
from lpmt_plugin.inputs.vector_columns import VECTOR_COLUMNS, coordinate_columns, vectors_in
from lpmt_plugin.inputs.vectors import as_queries, listed_texts
from lpmt_plugin.inputs.written_ids import plain_id
from lpmt_plugin.kernels.arrays import Array

_ID_COLUMNS = ("query_id", "qid", "id", "_id")
_TEXT_COLUMNS = ("text", "query", "question")
_KEYS = _ID_COLUMNS + VECTOR_COLUMNS + _TEXT_COLUMNS
_REMARK_COLUMNS = (
    "note",
    "notes",
    "comment",
    "comments",
    "remark",
    "remarks",
    "source",
    "author",
    *TAG_COLUMNS,
)


class Queries(NamedTuple):
    """With neither vectors nor texts, the ids name stored rows."""

    ids: list[str]
    """Row numbers from 0, unless ``has_ids``."""
    has_ids: bool
    vectors: Array | None  # (m, d)
    texts: list[str] | None
    columns: Columns
    """Those of the table's other columns that were asked for."""
    path: Path | None = None

    def take(self, positions: Array) -> "Queries":
        def picked(cells: list[Any]) -> list[Any]:
            return [cells[position] for position in positions]

        vectors = None if self.vectors is None else self.vectors[positions]
        columns = {name: picked(cells) for name, cells in self.columns.items()}
        return Queries(
            picked(self.ids), self.has_ids, vectors, self.texts and picked(self.texts), columns, self.path
        )


class QueryNumbers:
    """Finds queries by id. 007 or 7.0 names the query 7, unless another query has that number too."""

    def __init__(self, ids: Sequence[str]) -> None:
        numbers = [whole_number(plain_id(id_)) for id_ in ids]
        counts = Counter(numbers)
        self._by_id = {id_: position for position, id_ in reversed(list(enumerate(ids)))}
        self._by_number = {
            n: position for position, n in enumerate(numbers) if n is not None and counts[n] == 1
        }

    def of(self, ids: Iterable[str], shift: int = 0) -> Array:
        """The position of the query with each id, or −1. ``shift`` is first added to an id that is a number."""

        def position(id_: str) -> int:
            if not shift and id_ in self._by_id:
                return self._by_id[id_]
            number = whole_number(plain_id(id_))
            return -1 if number is None else self._by_number.get(number + shift, -1)

        return np.array(list(map(position, ids)), np.int64)


def as_query_set(
    given: Any, dimension: int, others: Sequence[str] = (), vector_column: str | None = None
) -> Queries:
    """Read a file; a data frame or an Arrow table; a matrix or a list of texts; or a mapping from ids to either.

    ``others`` are names of columns that a table may have beside its queries, such as that of their labels.
    ``vector_column`` is the store's own name for vectors, which the queries may use too.
    """
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    holder = str(given) if path else "the queries"
    if path is not None:
        columns = _read(path)
    elif find_column(table := as_columns(given) or {}, _KEYS):
        columns = table
    else:
        columns = _in_columns(given)
    if name := find_column(columns, [*VECTOR_COLUMNS, vector_column or "vector"]):
        columns["vector"] = columns.pop(name)
    ids = columns.pop(name) if (name := find_column(columns, _ID_COLUMNS)) else None
    texts = columns.pop(name) if (name := find_column(columns, _TEXT_COLUMNS)) else None
    own = {name: columns.pop(name) for other in others if (name := find_column(columns, [other]))}
    vectors = vectors_in(columns, dimension, holder)
    if vectors is not None:
        vectors = as_queries(vectors, dimension, f"queries in {path}" if path else "queries")
    elif texts is None:
        _refuse_unnamed_queries(columns, dimension, holder)
    elif blank := [row for row, text in enumerate(texts, 1) if not (text and isinstance(text, str))]:
        raise InputError(f"Data row {blank[0]} of {holder} has no text.")
    if (count := len(ids or texts or ()) if vectors is None else len(vectors)) == 0:
        raise InputError(f"There are no queries in {holder}.")
    names = [id_text(id_, f"Data row {row} of {holder}") for row, id_ in enumerate(ids or range(count), 1)]
    if path is not None and suffix_of(path) in TEXT_SUFFIXES and not (vectors is None and texts is None):
        names = [plain_id(name) for name in names]
    return Queries(names, ids is not None, vectors, texts and [str(text or "") for text in texts], own, path)


def _in_columns(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {"id": list(given), **_in_columns(list(given.values()))}
    return {"text": texts} if (texts := listed_texts(given)) else {"vector": given}


def _read(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in MATRIX_SUFFIXES:
        return {"vector": np.atleast_2d(read_matrix(path, "test").vectors)}
    if suffix_of(path) in (".txt", ".tsv"):
        lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
        is_tabbed = any("\t" in line for line in lines)
        if lines and not _has_header(lines) and (is_tabbed or suffix_of(path) == ".txt"):
            return columns_of_lines(lines, path)
    return read_table(path, _KEYS)


def _has_header(lines: list[str]) -> bool:
    """A query may contain a word such as "question" too, or be that word, so only some lines can be headers."""

    def may_be_header(number: int, line: str) -> bool:
        if line.count("\t") == 1:
            first, second = line.split("\t")
            return not re.search(r"\d", first) and find_column([first, second], _KEYS) is not None
        return number == 0 or not find_column([line], _ID_COLUMNS + _TEXT_COLUMNS)

    candidates = [line for number, line in enumerate(lines[:MOST_TITLE_LINES]) if may_be_header(number, line)]
    return find_header("\n".join(candidates), _KEYS) is not None


def _refuse_unnamed_queries(columns: Columns, dimension: int, holder: str) -> None:
    """Ids with no vector or text name stored rows, unless another column may be the queries under an unusual name."""
    if len(numbers := coordinate_columns(columns, dimension)) >= min(dimension / 2, 3):
        raise InputError(
            f"{holder} has no 'vector' or 'text' column, and {len(numbers)} columns of numbers where the index has "
            f"dimension {dimension}. Give one or the other, and no other column of numbers."
        )
    for name, cells in columns.items():
        distinct = {str(cell) for cell in cells if not is_null(cell) and cell != ""}
        has_words = any(re.search(r"[^\W\d_]{2}|\d[\s,;]+-?\d*\.\d|^\[", cell) for cell in distinct)
        if has_words and 2 * len(distinct) > len(cells) and not find_column([name], _REMARK_COLUMNS):
            raise InputError(
                f"{holder} has no 'vector' or 'text' column. If {name!r} holds the queries, give it one of those "
                "names. If the ids name stored rows, remove that column."
            )

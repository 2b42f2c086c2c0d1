"""Queries as people keep them: vectors, texts or the ids of stored rows, in a file, a table or a mapping."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import id_text, whole_number
from lpmt_plugin.inputs.matrix_files import MATRIX_SUFFIXES, read_matrix
from lpmt_plugin.inputs.tables import (
    MOST_TITLE_LINES,
    Columns,
    as_columns,
    find_column,
    find_header,
    read_table,
    read_text,
    suffix_of,
)
from lpmt_plugin.inputs.vectors import as_queries, listed_texts

_ID_COLUMNS = ("query_id", "qid", "id", "_id")
_VECTOR_COLUMNS = ("vector", "embedding")
_TEXT_COLUMNS = ("text", "query", "question")
_KEYS = _ID_COLUMNS + _VECTOR_COLUMNS + _TEXT_COLUMNS


class Queries(NamedTuple):
    """With neither vectors nor texts, the ids name stored rows."""

    ids: list[str]
    """Row numbers from 0, unless ``has_ids``."""
    has_ids: bool
    vectors: Array | None  # (m, d)
    texts: list[str] | None
    columns: Columns
    """The table's other columns."""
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
    """Finds queries by id. 007 names the query 7, unless another query has that number too."""

    def __init__(self, ids: Sequence[str]) -> None:
        numbers = [whole_number(id_) for id_ in ids]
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
            return -1 if (number := whole_number(id_)) is None else self._by_number.get(number + shift, -1)

        return np.array(list(map(position, ids)), np.int64)


def as_query_set(
    given: Any, dimension: int, others: Sequence[str] = (), vector_column: str | None = None
) -> Queries:
    """Read a file; a data frame or an Arrow table; a matrix or a list of texts; or a mapping from ids to either.

    ``others`` are names of columns that a table may have beside its queries, such as that of their labels.
    ``vector_column`` is the store's own name for vectors, which the queries may use too.
    """
    path, holder = (
        (Path(given), str(given)) if isinstance(given, str | os.PathLike) else (None, "the queries")
    )
    if path is not None:
        columns = _read(path)
    elif find_column(table := as_columns(given) or {}, _KEYS):
        columns = table
    else:
        columns = _in_columns(given)
    if (
        vector_column
        and not find_column(columns, _VECTOR_COLUMNS)
        and (name := find_column(columns, [vector_column]))
    ):
        columns["vector"] = columns.pop(name)
    cells = {
        keys: columns.pop(name)
        for keys in (_ID_COLUMNS, _TEXT_COLUMNS)
        if (name := find_column(columns, keys))
    }
    ids, texts = cells.get(_ID_COLUMNS), cells.get(_TEXT_COLUMNS)
    own = {name: columns.pop(name) for other in others if (name := find_column(columns, [other]))}
    vectors = None
    if (
        find_column(columns, _VECTOR_COLUMNS)
        or (texts is None and (columns or ids is None))
        or len(columns) == dimension
    ):
        vectors = as_queries(
            _vectors_in(columns, dimension, holder), dimension, f"queries in {path}" if path else "queries"
        )
    elif texts is not None and (
        blank := [row for row, text in enumerate(texts, 1) if not (text and isinstance(text, str))]
    ):
        raise InputError(f"Data row {blank[0]} of {holder} has no text.")
    if (count := len(ids or texts or ()) if vectors is None else len(vectors)) == 0:
        raise InputError(f"There are no queries in {holder}.")
    names = [id_text(id_, f"Data row {row} of {holder}") for row, id_ in enumerate(ids or range(count), 1)]
    return Queries(names, ids is not None, vectors, texts and [str(text or "") for text in texts], own, path)


def _in_columns(given: Any) -> dict[str, Any]:
    ids, values = (list(given), list(given.values())) if isinstance(given, Mapping) else (None, given)
    return {
        **({"id": ids} if ids else {}),
        ("text" if listed_texts(values) else "vector"): listed_texts(values) or values,
    }


def _read(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in MATRIX_SUFFIXES:
        return {"vector": np.atleast_2d(read_matrix(path, "test").vectors)}
    lines = (
        [line.strip() for line in read_text(path).split("\n") if line.strip()]
        if suffix_of(path) == ".txt"
        else []
    )
    # A later line that is only a word such as "question" is a query, and no header.
    headers = [
        line for line in lines[1:MOST_TITLE_LINES] if not find_column([line], _ID_COLUMNS + _TEXT_COLUMNS)
    ]
    if lines and find_header("\n".join(lines[:1] + headers), _KEYS) is None:
        is_numbers = all(re.fullmatch(r"[-+.,;eE\d\s\[\]]+", line) for line in lines)
        return {"vector" if is_numbers else "text": lines}
    return read_table(path, _KEYS)


def parse_vector(text: str, place: str) -> list[float]:
    """Numbers such as ``[0.1, 0.2]``, ``0.1,0.2`` or ``0.1 0.2``."""
    return [_number(part, place) for part in re.split(r"\s*[,;]\s*|\s+", text.strip("[]() \n"))]


def _number(cell: Any, place: str) -> float:
    try:
        return float(cell)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{cell!r:.40} in {place} is not a number. Write numbers as -0.25 or 2.5e-1."
        ) from error


def _vectors_in(columns: Columns, dimension: int, holder: str) -> Any:
    if name := find_column(columns, _VECTOR_COLUMNS):
        if not isinstance(columns[name], list):
            return columns[name]
        cells = enumerate(columns[name], start=1)
        return [
            parse_vector(cell, f"data row {row} of {holder}") if isinstance(cell, str) else cell
            for row, cell in cells
        ]
    if len(columns) != dimension:
        raise InputError(
            f"{holder} has no 'vector' or 'text' column, and {len(columns)} other columns where the index has "
            f"dimension {dimension}. Give one or the other."
        )
    rows = list(zip(*columns.values(), strict=True))
    if _has_decimal_commas([cell for row in rows for cell in row if isinstance(cell, str)]):
        rows = [tuple(cell.replace(",", ".") for cell in row) for row in rows]
    return [
        [_number(cell, f"data row {number} of {holder}") for cell in row]
        for number, row in enumerate(rows, start=1)
    ]


def _has_decimal_commas(cells: list[str]) -> bool:
    """Whether no cell has a point, and some comma cannot be one between thousands."""
    thousands = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
    return not any("." in cell for cell in cells) and any(
        "," in cell and not thousands.fullmatch(cell) for cell in cells
    )

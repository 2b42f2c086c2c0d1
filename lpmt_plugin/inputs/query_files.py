"""Query vectors and relevance judgements from files."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tables import Columns, find_column, read_table, read_text
from lpmt_plugin.inputs.vectors import as_matrix

Qrels: TypeAlias = dict[str, dict[str, int]]
"""Grades by query id, then by row id."""

_ID_COLUMNS = ("id", "_id", "query_id", "qid")
_VECTOR_COLUMNS = ("vector", "embedding")


class Queries(NamedTuple):
    """Query vectors (m, d) with their ids, which are row numbers from 0 if the file has none."""

    ids: list[str]
    vectors: Array


def load_npy(path: Path) -> Array:
    """Map a ``.npy`` file. Pickled arrays are refused."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as a plain .npy array: {error}") from error
    if not isinstance(array, np.ndarray):
        raise InputError(f"{path} is an .npz archive. Save the vectors alone with numpy.save.")
    return array


def read_queries(path: str | os.PathLike[str], dimension: int) -> Queries:
    """Read ``.npy``, or a table with a ``vector`` column, or with an id and one column a dimension."""
    path = Path(path)
    ids = None
    if path.suffix.lower() == ".npy":
        values: Any = np.atleast_2d(load_npy(path))
    else:
        columns = read_table(path, _ID_COLUMNS + _VECTOR_COLUMNS)
        if key := find_column(columns, _ID_COLUMNS):
            ids = [str(value) for value in columns.pop(key)]
        values = _vectors_in(columns, dimension, path)
    vectors, nulls = as_matrix(values, dimension, f"queries in {path}")
    if nulls is not None:
        raise InputError(f"Data row {np.argmax(nulls) + 1} of {path} has no vector.")
    if len(vectors) == 0:
        raise InputError(f"{path} holds no queries.")
    return Queries(ids or [str(row) for row in range(len(vectors))], vectors)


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


def _vectors_in(columns: Columns, dimension: int, path: Path) -> list[Any]:
    if name := find_column(columns, _VECTOR_COLUMNS):
        cells = enumerate(columns[name], start=1)
        return [
            parse_vector(cell, f"data row {row} of {path}") if isinstance(cell, str) else cell
            for row, cell in cells
        ]
    if len(columns) != dimension:
        raise InputError(
            f"{path} has no 'vector' column, and {len(columns)} other columns where the index has "
            f"dimension {dimension}. Give one or the other."
        )
    rows = list(zip(*columns.values(), strict=True))
    if _has_decimal_commas([cell for row in rows for cell in row if isinstance(cell, str)]):
        rows = [tuple(cell.replace(",", ".") for cell in row) for row in rows]
    return [
        [_number(cell, f"data row {number} of {path}") for cell in row]
        for number, row in enumerate(rows, start=1)
    ]


def _has_decimal_commas(cells: list[str]) -> bool:
    """Whether no cell has a point, and some comma cannot be one between thousands."""
    thousands = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
    return not any("." in cell for cell in cells) and any(
        "," in cell and not thousands.fullmatch(cell) for cell in cells
    )


def read_qrels(path: str | os.PathLike[str]) -> Qrels:
    """Read TREC lines (``query 0 row grade``), or a BEIR table (``query-id``, ``corpus-id``, ``score``)."""
    path = Path(path)
    text = read_text(path)
    if re.search(r"query[-_ ]id", text[:4096], re.IGNORECASE):
        columns = read_table(path, ["query-id"])
        names = [find_column(columns, [name]) for name in ("query-id", "corpus-id", "score")]
        if None in names:
            raise InputError(
                f"{path} needs the columns query-id, corpus-id and score; it has {', '.join(columns)}."
            )
        entries = list(zip(*(columns[str(name)] for name in names), strict=True))
    else:
        entries = []
        for number, line in enumerate(text.split("\n"), start=1):
            if len(fields := line.split()) == 4:
                entries.append((fields[0], fields[2], fields[3]))
            elif fields:
                raise InputError(
                    f"Line {number} of {path} is not in TREC form (query 0 row grade), "
                    "and the file has no BEIR header (query-id, corpus-id, score)."
                )
    qrels: Qrels = {}
    for query, row, grade in entries:
        if not re.fullmatch(r"[+-]?\d{1,9}([.,]0{1,2})?([eE]\+?0+)?", str(grade)):
            raise InputError(f"The grade {grade!r:.40} of query {query} in {path} is not a whole number.")
        qrels.setdefault(str(query), {})[str(row)] = int(re.split("[.,eE]", str(grade))[0])
    return qrels

"""Relevance judgements in the forms that people keep them in. Nothing is merged or rounded here."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import id_text
from lpmt_plugin.inputs.tables import (
    JSON_SUFFIXES,
    Columns,
    as_columns,
    columns_of,
    find_column,
    find_header,
    read_delimited,
    read_json,
    read_table,
    read_text,
    suffix_of,
)

QUERY_COLUMNS = ("query_id", "qid", "q_id", "query", "topic")
ROW_COLUMNS = ("corpus_id", "doc_id", "docid", "docno", "document_id", "pid", "row_id", "id")
_GRADE_COLUMNS = ("relevance", "grade", "rel", "label", "score")
"""A judged run has a ``score`` too, so that comes last."""
_FORMS = (
    "a file, a table with query_id, doc_id and relevance, or a mapping such as {query_id: {row_id: grade}}"
)


class Qrel(NamedTuple):
    """One judgement. A row is relevant if its grade is above 0."""

    query: str
    row: str
    grade: float


class _Pairs(list[tuple[Any, Any]]):
    """A JSON object, with any key that it repeats."""


def as_qrels(given: Any) -> list[Qrel]:
    """Read a file, a data frame, an Arrow table, a list of records, or a mapping from each query to its rows."""
    holder = str(given) if isinstance(given, str | os.PathLike) else "the qrels"
    entries = _read(Path(given)) if isinstance(given, str | os.PathLike) else _entries(given, holder)
    qrels = []
    for number, (query, row, grade) in enumerate(entries, start=1):
        place = f"Judgement {number} of {holder}"
        qrels.append(Qrel(id_text(query, place), id_text(row, place), _grade(grade, place)))
    if not qrels:
        raise InputError(f"There are no judgements in {holder}.")
    return qrels


def _grade(cell: Any, place: str) -> float:
    # With three digits after it, a comma may divide thousands.
    text = cell.replace(",", ".") if isinstance(cell, str) and re.fullmatch(r"[+-]?\d+,\d\d?", cell) else cell
    try:
        if math.isfinite(grade := float(text)):
            return grade
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{place} has the grade {cell!r:.40}, which is not a number.")


def _read(path: Path) -> Iterable[tuple[Any, Any, Any]]:
    if suffix_of(path) == ".json":
        return _entries(read_json(path, object_pairs_hook=_Pairs), str(path))
    if (columns := headed_table(path)) is not None:
        return _from_table(columns, str(path))
    lines = _split_lines(read_text(path))
    if odd := [number for number, fields in lines.items() if len(fields) != 4]:
        raise InputError(
            f"Line {odd[0]} of {path} is not in TREC form (query 0 row grade), "
            "and the file has no header such as query_id, doc_id, relevance."
        )
    return [(query, row, grade) for query, _, row, grade in lines.values()]


def headed_table(path: Path) -> Columns | None:
    """The columns of a Parquet or JSON Lines file, or of a text whose header names the queries; else None."""
    if suffix_of(path) in (".parquet", *JSON_SUFFIXES):
        return read_table(path, ())
    if find_header(text := read_text(path), QUERY_COLUMNS) is not None:
        return read_delimited(text, QUERY_COLUMNS, path)
    names = text.lstrip().partition("\n")[0].split()
    if not find_column(names, QUERY_COLUMNS):
        return None
    lines = _split_lines(text)
    if odd := [number for number, fields in lines.items() if len(fields) != len(names)]:
        raise InputError(f"Line {odd[0]} of {path} does not have the {len(names)} fields of its header.")
    return columns_of((dict(zip(names, row, strict=True)) for row in list(lines.values())[1:]), path)


def _split_lines(text: str) -> dict[int, list[str]]:
    return {number: line.split() for number, line in enumerate(text.split("\n"), start=1) if line.split()}


def _entries(given: Any, holder: str) -> Iterable[tuple[Any, Any, Any]]:
    if (columns := as_columns(given)) is not None:
        return _from_table(columns, holder)
    if isinstance(given, Mapping | _Pairs):
        table = dict(given)
        if all(find_column(map(str, table), names) for names in (QUERY_COLUMNS, ROW_COLUMNS)):
            return _from_table({name: cells_of(column) for name, column in table.items()}, holder)
        return [(query, *each) for query, rows in _pairs(given) for each in _graded(rows)]
    if not isinstance(given, Iterable) or isinstance(given, str | bytes):
        raise InputError(f"qrels must be {_FORMS}.")
    records: list[Any] = [
        each._asdict() if hasattr(each, "_asdict") else dict(each) if isinstance(each, _Pairs) else each
        for each in given
    ]
    if all(isinstance(each, list | tuple) and len(each) == 3 for each in records):
        return records
    return _from_table(columns_of(records, holder), holder)


def cells_of(column: Any) -> list[Any]:
    """A data frame's JSON keys each cell by its row, and a single record has one cell for a column."""
    if isinstance(column, Mapping | _Pairs):
        return [cell for _, cell in _pairs(column)]
    return list(column) if isinstance(column, Iterable) and not isinstance(column, str) else [column]


def _pairs(mapping: Mapping[Any, Any] | _Pairs) -> Iterable[tuple[Any, Any]]:
    return mapping if isinstance(mapping, _Pairs) else mapping.items()


def _graded(rows: Any) -> Iterable[tuple[Any, Any]]:
    """One query's rows with their grades. Rows that are only listed are relevant."""
    if isinstance(rows, Mapping | _Pairs):
        return _pairs(rows)
    if hasattr(rows, "items") or isinstance(rows, str) or not isinstance(rows, Iterable):
        raise InputError(f"qrels must be {_FORMS}.")
    return [(row, 1) for row in rows]


def _from_table(columns: Columns, holder: str) -> Iterator[tuple[Any, Any, Any]]:
    """A table of only queries and rows lists those that are relevant."""
    query, row, grade = (
        find_column(columns, names) for names in (QUERY_COLUMNS, ROW_COLUMNS, _GRADE_COLUMNS)
    )
    if query is None or row is None or (grade is None and len(columns) > 2):
        raise InputError(
            f"{holder} needs the columns query_id, doc_id and relevance, or BEIR's query-id, corpus-id and score. "
            f"It has: {', '.join(columns) or 'none'}."
        )
    cells = [columns[query], columns[row], columns[grade] if grade else [1] * len(columns[row])]
    if len(set(map(len, cells))) > 1:
        raise InputError(f"The columns of {holder} have different lengths.")
    return zip(*cells, strict=True)

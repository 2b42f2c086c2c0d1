"""Finds the vectors in a table of queries: in one column, or in a column for each dimension."""

import re
from collections import defaultdict
from string import digits
from typing import Any

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tables import Columns, find_column

VECTOR_COLUMNS = ("vector", "embedding")


def parse_vector(text: str, place: str) -> list[float]:
    """Numbers such as ``[0.1, 0.2]``, ``0.1,0.2`` or ``0.1 0.2``."""
    return [_number(part, place) for part in re.split(r"\s*[,;]\s*|\s+", text.strip().strip("[]()").strip())]


def vectors_in(columns: Columns, dimension: int, holder: str) -> Any:
    """The table's vectors, or None if it has none. Any other column is passed over."""
    if name := find_column(columns, VECTOR_COLUMNS):
        if not isinstance(columns[name], list):
            return columns[name]
        cells = enumerate(columns[name], start=1)
        return [
            parse_vector(cell, f"data row {row} of {holder}") if isinstance(cell, str) else cell
            for row, cell in cells
        ]
    if len(names := coordinate_columns(columns, dimension)) != dimension:
        return None
    rows = list(zip(*(columns[name] for name in names), strict=True))
    if _has_decimal_commas([cell for row in rows for cell in row if isinstance(cell, str)]):
        rows = [
            tuple(cell.replace(",", ".") if isinstance(cell, str) else cell for cell in row) for row in rows
        ]
    return [
        [_number(cell, f"data row {number} of {holder}") for cell in row]
        for number, row in enumerate(rows, start=1)
    ]


def coordinate_columns(columns: Columns, dimension: int) -> list[str]:
    """The columns that are numbered under one name, in the order v0, v1, …; or else all those that hold numbers."""
    families = defaultdict(list)
    for name in columns:
        if (stem := name.rstrip(digits)) != name:
            families[stem.casefold()].append(name)
    if len(fitting := [names for names in families.values() if len(names) == dimension]) == 1:
        return sorted(fitting[0], key=lambda name: int(name[len(name.rstrip(digits)) :]))
    numeric = [name for name, cells in columns.items() if _holds_numbers(cells)]
    if len(numeric) < dimension:  # an empty column may be a coordinate that was lost
        numeric = [name for name, cells in columns.items() if name in numeric or set(map(str, cells)) == {""}]
    # One missing coordinate must not be made up for by another column of numbers.
    largest = max(families.values(), key=len, default=[])
    return largest if len(largest) > max(dimension / 2, 2) and len(fitting) == 0 else numeric


def _holds_numbers(cells: list[Any]) -> bool:
    """Whether at least half of the cells do, so that a mistyped number is reported and not passed over."""
    spelled = re.compile(r"[-+−]?[\d.,]+(?:[eE][-+]?\d+)?")
    return 2 * sum(bool(spelled.fullmatch(str(cell))) for cell in cells[:100]) >= len(cells[:100])


def _number(cell: Any, place: str) -> float:
    try:
        return float(cell)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{cell!r:.40} in {place} is not a number. Write numbers as -0.25 or 2.5e-1."
        ) from error


def _has_decimal_commas(cells: list[str]) -> bool:
    """Whether no cell has a point, and some comma cannot be one between thousands."""
    thousands = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
    return not any("." in cell for cell in cells) and any(
        "," in cell and not thousands.fullmatch(cell) for cell in cells
    )

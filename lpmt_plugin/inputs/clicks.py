"""A click log as a table, with a row for each result that was shown."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import id_text, whole_number
from lpmt_plugin.inputs.qrels import QUERY_COLUMNS, ROW_COLUMNS, cells_of, headed_table
from lpmt_plugin.inputs.tables import Columns, as_columns, columns_of, find_column, read_json, suffix_of
from lpmt_plugin.inputs.written_ids import plain_id
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_K

_COLUMNS = (QUERY_COLUMNS, ROW_COLUMNS, ("position", "rank"), ("clicked", "click"))
_TRUTHS = {"1": 1, "true": 1, "t": 1, "yes": 1, "0": 0, "false": 0, "f": 0, "no": 0}


class Numbering(dict[Any, int]):
    """Gives each key a number when it is first looked up."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


class Named(NamedTuple):
    """A long column of ids, with each distinct one held once."""

    names: list[str]
    numbers: Array  # places in ``names``

    @staticmethod
    def of(cells: Sequence[Any], holder: object) -> "Named":
        return Named(*_parsed(cells, id_text, holder))


class ClickLog(NamedTuple):
    """All fields have an entry for each time that a row was shown."""

    queries: Named
    rows: Named
    positions: Array  # from 1
    clicked: Array  # bool


def as_click_log(given: Any) -> ClickLog:
    """Read a file, a data frame, an Arrow table, a mapping of columns or a list of records."""
    holder = str(given) if isinstance(given, str | os.PathLike) else "the clicks"
    table = _table(given, holder)
    names = [find_column(table, choices) for choices in _COLUMNS]
    if None in names:
        raise InputError(
            f"There must be the columns query_id, doc_id, position and clicked in {holder}, but there are: "
            f"{', '.join(table) or 'none'}. For a UBI log, give its folder, or both its queries and its events."
        )
    queries, rows, positions, clicked = (table[name] for name in names if name)
    if not len(queries) == len(rows) == len(positions) == len(clicked):
        raise InputError(f"The columns of {holder} have different lengths.")
    return ClickLog(
        Named.of(queries, holder),
        Named.of(rows, holder),
        np.take(*_parsed(positions, as_position, holder)),
        np.take(*_parsed(clicked, _is_clicked, holder)),
    )


def as_position(cell: Any, place: str) -> int:
    position = whole_number(plain_id(str(cell)))
    if position is None or not 1 <= position <= MAX_K:
        raise InputError(
            f"{place} has the position {cell!r:.40}. Give whole numbers, with 1 for the first result."
        )
    return position


def _is_clicked(cell: Any, place: str) -> bool:
    if (truth := _TRUTHS.get(plain_id(str(cell)).casefold())) is None:
        raise InputError(f"{place} has {cell!r:.40} for clicked. Give 1 or 0, or true or false.")
    return bool(truth)


def _table(given: Any, holder: str) -> Columns:
    if isinstance(given, str | os.PathLike):
        if suffix_of(Path(given)) != ".json":
            return headed_table(Path(given)) or {}
        given = read_json(Path(given))
    if (columns := as_columns(given)) is not None:
        return columns
    if isinstance(given, Mapping):
        return {str(name): cells_of(column) for name, column in given.items()}
    return columns_of(given, holder)


def _parsed(
    cells: Sequence[Any], parse: Callable[[Any, str], Any], holder: object
) -> tuple[list[Any], Array]:
    """The value of each distinct cell, and each cell's place among those."""
    numbering = Numbering()
    try:
        numbers = np.fromiter(map(numbering.__getitem__, cells), np.int64, len(cells))
    except TypeError as error:
        raise InputError(
            f"A cell of {holder} holds several values. Give a row for each result shown."
        ) from error
    firsts = np.unique(numbers, return_index=True)[1].tolist()
    places = (f"Data row {first + 1} of {holder}" for first in firsts)
    return list(map(parse, numbering, places)), numbers

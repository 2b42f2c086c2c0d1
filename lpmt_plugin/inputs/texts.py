"""The texts of rows and queries, as users hold them."""

from collections.abc import Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.nulls import is_null
from lpmt_plugin.limits import check_query_text

if TYPE_CHECKING:
    import pyarrow as pa


def column_texts(table: "pa.Table", names: Sequence[str], strict: bool = False) -> list[str]:
    """Each row's text: its cells in the named columns, a line each.

    With ``strict``, a column that has values but no text is refused.
    """
    columns = [as_texts(table[name].to_pylist(), f"The column {name!r}", strict) for name in names]
    return columns[0] if len(columns) == 1 else ["\n".join(cells) for cells in zip(*columns, strict=True)]


def as_texts(cells: Sequence[Any], holder: str, strict: bool) -> list[str]:
    """A null is an empty text, and a list of texts is joined. Among texts, a number counts as it is written."""
    if strict and not any(map(_has_text, cells)):
        for cell in cells:
            if not is_null(cell) and not (_is_list(cell) and len(cell) == 0):
                raise InputError(
                    f"{holder} does not hold text: it has values such as {cell!r:.60}. "
                    "Keywords are taken from strings, or from lists of strings."
                )
    return [cell if type(cell) is str else _text_of(cell) for cell in cells]


def query_texts(given: Any) -> list[str]:
    """The ``text`` of a batch, if it lists one for each query. A null is an empty text."""
    is_listed = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 1
    return as_texts(list(given), "text=", strict=True) if is_listed else []


def checked_query_text(text: Any) -> Any:
    """A null, as a data frame has for a missing text, is an empty text. Any other object may be a store's own query."""
    if is_null(text):
        return ""
    if isinstance(text, Number | bytes) or _is_list(text):
        raise InputError(f"text must be a string; got {type(text).__name__}.")
    check_query_text(text)
    return text


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | np.ndarray)


def _has_text(cell: Any) -> bool:
    return isinstance(cell, str) or (_is_list(cell) and any(isinstance(item, str) for item in cell))


def _text_of(cell: Any) -> str:
    if _is_list(cell):
        return "\n".join(item for item in cell if isinstance(item, str))
    return str(cell) if isinstance(cell, str | Number) and not is_null(cell) else ""

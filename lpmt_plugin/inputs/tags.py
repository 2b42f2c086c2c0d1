"""Labels as people keep them, turned into one sparse 0/1 matrix."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.nulls import is_null
from lpmt_plugin.inputs.vectors import is_arrow
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.limits import MAX_TAGS

SEPARATORS = "|;,"


class Tags(NamedTuple):
    """Which rows carry which tags. A row with none is unlabelled."""

    matrix: sparse.csr_array  # (n, q) of 0 and 1
    names: list[str]

    def labelled(self) -> Array:
        """The numbers of the rows that carry a tag."""
        return np.flatnonzero(np.diff(self.matrix.indptr))

    def tells_rows_apart(self) -> bool:
        """Whether some tag is on a part of the labelled rows only."""
        counts = self.matrix.sum(axis=0)
        return bool(((counts > 0) & (counts < len(self.labelled()))).any())

    def take(self, rows: Array) -> "Tags":
        return Tags(self.matrix[rows], self.names)

    def placed(self, rows: Array, count: int) -> "Tags":
        """The tags of ``count`` rows, to which entry i gives its own if it is row ``rows[i]``. −1 is no row."""
        found = np.flatnonzero(rows >= 0)
        placing = sparse.csr_array(
            (np.ones(len(found), np.float32), (rows[found], found)), shape=(count, len(rows))
        )
        matrix = (placing @ self.matrix).sign()
        matrix.sort_indices()
        return Tags(matrix, self.names)

    def among(self, names: list[str]) -> "Tags":
        """The same rows, with a column for each of ``names``. Other tags are dropped."""
        column = {name: number for number, name in enumerate(names)}
        targets = np.array([column.get(name, -1) for name in self.names], np.int64)
        return Tags(Tags(self.matrix.T.tocsr(), []).placed(targets, len(names)).matrix.T.tocsr(), names)


def as_tags(labels: Any, separator: str | None = None) -> Tags:
    """Read one entry a row: a list of tags, a delimited string, a class, null, or a row of a 0/1 matrix.

    Args:
        separator: what divides tags in a string. None takes whichever of ``|``, ``;`` and ``,`` occurs, and
            the empty string never splits.
    """
    if isinstance(labels, Tags):
        return labels
    if is_arrow(labels):
        labels = labels.to_pylist()
    if sparse.issparse(labels):
        return _from_matrix(sparse.csr_array(labels, dtype=np.float32, copy=True), None)
    if hasattr(labels, "__array__"):
        array = np.asarray(labels)
        if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "fiub":
            _check_tag_count(array.shape[1])
            return _from_matrix(sparse.csr_array(array.astype(np.float32)), getattr(labels, "columns", None))
        labels = _rows_of(array) if array.ndim else array.item()
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise InputError(
            f"Labels must have one entry a row, or be a 0/1 matrix; got {type(labels).__name__}."
        )
    cells = _listed(labels)
    if width := _indicator_width(cells):
        rows = [[0] * width if is_null(cell) else cell for cell in cells]
        return _from_matrix(sparse.csr_array(np.array(rows, np.float32)), None)
    return _from_cells(cells, _detect_separator(cells) if separator is None else separator)


def _rows_of(array: Array) -> Iterator[Any]:
    for start, stop in row_blocks(len(array), MAX_TAGS):
        yield from array[start:stop].tolist()


def _listed(labels: Iterable[Any]) -> list[Any]:
    """Numbered classes are counted on the way, so that a range or a column of ids is refused before it is all read."""
    cells = []
    classes: set[int] = set()
    for cell in labels:
        cells.append(cell.tolist() if isinstance(cell, np.ndarray) else cell)
        if isinstance(cell, int):
            classes.add(cell)
            _check_tag_count(len(classes))
    return cells


def tags_for_rows(labels: Any, rows: int) -> Tags:
    """``as_tags``, for labels that must line up with ``rows`` vectors."""
    tags = as_tags(labels)
    if tags.matrix.shape[0] != rows:
        raise InputError(f"There are labels for {tags.matrix.shape[0]:,} rows, but {rows:,} vectors.")
    return tags


def check_learnable(tags: Tags, fewest: int) -> None:
    """Refuse too few labelled rows, or labels that do not tell any two of them apart."""
    if (total := len(tags.labelled())) < fewest:
        raise InputError(
            f"Too few labelled rows: got {total} sample(s), and at least {fewest} are needed. Label more."
        )
    if not tags.tells_rows_apart():
        names = ", ".join(repr(tags.names[column]) for column in np.flatnonzero(tags.matrix.sum(axis=0))[:3])
        raise InputError(
            f"Every labelled row has the same label ({names}), so there is only one class and nothing to learn. "
            "Label rows of at least two kinds."
        )


def is_indicator_matrix(labels: Any) -> bool:
    """Whether the labels have a column of 0 and 1 for each tag."""
    if sparse.issparse(labels):
        return True
    if hasattr(labels, "__array__") and (array := np.asarray(labels)).ndim == 2:
        return array.shape[1] > 1 and array.dtype.kind in "fiub"
    return (
        isinstance(labels, list | tuple)
        and _indicator_width([np.asarray(row, object).tolist() for row in labels]) > 0
    )


def _indicator_width(cells: Sequence[Any]) -> int:
    """The length of the cells if they are all 0/1 lists of one length above 1, else 0."""
    width = 0
    for cell in cells:
        if is_null(cell):
            continue
        if not isinstance(cell, list | tuple) or len(cell) != (width or len(cell)) or len(cell) < 2:
            return 0
        if any(value not in (0, 1) for value in cell):
            return 0
        width = len(cell)
    return width


def _check_tag_count(count: int) -> None:
    if count > MAX_TAGS:
        raise InputError(
            f"There are more than {MAX_TAGS:,} distinct labels, the limit. Is this a column of tags?"
        )


def _from_matrix(matrix: sparse.csr_array, names: Iterable[Any] | None) -> Tags:
    _check_tag_count(matrix.shape[1])
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    if len(odd := matrix.data[matrix.data != 1]):
        raise InputError(
            f"A label matrix may hold only 0 and 1; found {odd[0]:g}. For tags, give a list a row."
        )
    return Tags(matrix, [str(name) for name in (range(matrix.shape[1]) if names is None else names)])


def _detect_separator(cells: Sequence[Any]) -> str:
    text = "".join(cell for cell in cells if isinstance(cell, str))
    found = [mark for mark in SEPARATORS if mark in text]
    if len(found) > 1:
        raise InputError(
            f"The labels contain both {found[0]!r} and {found[1]!r}, so it is unclear which divides the tags. "
            "Name it with label_separator (--label-separator)."
        )
    return "".join(found)


def _tag_name(tag: object) -> str:
    if isinstance(tag, dict | list | tuple | bytes):
        raise InputError(f"A tag must be a string or a number; found {tag!r:.60}.")
    return str(int(tag) if isinstance(tag, float) and tag.is_integer() else tag).strip()


def _from_cells(cells: Sequence[Any], separator: str) -> Tags:
    from sklearn.preprocessing import MultiLabelBinarizer

    rows: list[set[str]] = []
    seen: set[str] = set()
    for cell in cells:
        if isinstance(cell, str) and separator:
            cell = cell.split(separator)
        tags = cell if isinstance(cell, list | tuple | set | frozenset) else [cell]
        rows.append({_tag_name(tag) for tag in tags if not is_null(tag)} - {""})
        seen |= rows[-1]
        _check_tag_count(len(seen))
    names = sorted(seen)
    if not names:
        return Tags(sparse.csr_array((len(rows), 0), dtype=np.float32), [])
    matrix = MultiLabelBinarizer(classes=names, sparse_output=True).fit_transform(rows)
    matrix.sort_indices()
    return Tags(sparse.csr_array(matrix, dtype=np.float32), names)

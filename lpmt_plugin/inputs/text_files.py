"""Rows' texts from a table keyed by id, for a store that has no columns."""

from collections.abc import Sequence
from pathlib import Path

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import parse_ids
from lpmt_plugin.inputs.label_files import read_keyed_table
from lpmt_plugin.inputs.tables import find_column, missing_column
from lpmt_plugin.inputs.texts import as_texts
from lpmt_plugin.inputs.written_ids import stored_spellings
from lpmt_plugin.kernels.arrays import Array


def read_texts(path: Path, names: Sequence[str], id_column: str, stored_ids: Array) -> dict[int | str, str]:
    """Each row's text by its id: its cells in the named columns, or else in the only one or in ``text``."""
    written, table = read_keyed_table(path, [id_column, "id", "_id"])
    columns = []
    for name in names or (list(table) if len(table) == 1 else ["text"]):
        if (found := find_column(table, [name])) is None:
            raise missing_column(name, table, path)
        columns.append(as_texts(table[found], f"The column {found!r} of {path}", strict=True))
    stored = set(stored_ids.tolist())
    spelled = stored_spellings(written, lambda some: not stored.isdisjoint(some))
    texts: dict[int | str, str] = {}
    for id_, *cells in zip(parse_ids(spelled, stored_ids.dtype == object).tolist(), *columns, strict=True):
        text = "\n".join(cells)
        if texts.setdefault(id_, text) != text:
            raise InputError(f"{path} has two different texts for the id {id_!r}. Keep one of them.")
    if stored and stored == set(range(len(stored))) and texts.keys() == set(range(1, len(stored) + 1)):
        raise InputError(
            f"The ids in {path} count from 1, but the vectors are numbered from 0, so each text would go to the "
            "wrong one. Subtract 1 from the file's ids."
        )
    return texts

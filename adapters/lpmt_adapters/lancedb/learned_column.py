"""Writes the learned vectors to a column. Its metadata names the model, so no other column is ever replaced."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_ids
from lpmt_plugin.inputs.ids import NO_IDS
from lpmt_plugin.store import BATCH_ROWS, Rows

_MODEL_KEY = b"lpmt:model"


def written_for(table: Any, model: str) -> list[str]:
    return [field.name for field in table.schema if (field.metadata or {}).get(_MODEL_KEY) == model.encode()]


def check(table: Any, name: str, model: str) -> None:
    if not name.isidentifier() or name.startswith("_"):
        raise InputError(
            f"The new column's name must be a letter followed by letters, digits or '_'; got {name!r}."
        )
    if name in table.schema.names and name not in written_for(table, model):
        raise InputError(
            f"The column {name!r} already exists and was not written by this model, so it will not be touched. "
            "Name a new column, or drop that one."
        )


def write(table: Any, id_column: str, name: str, model: str, vectors_of: Callable[[Array], Rows]) -> None:
    """Add the column in one commit. One that this model wrote before is replaced if it is out of date.

    LanceDB fills a new column by position, so ``table`` must be a handle that stays on its version. A write by
    someone else then makes the commit fail, where it would otherwise shift the vectors onto other rows.
    """
    check(table, name, model)

    def column(ids: Array) -> pa.Array:
        _, vectors, nulls, *_ = vectors_of(ids)
        assert vectors is not None
        mask = pa.array(nulls, pa.bool_()) if np.any(nulls) else None
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1], mask=mask)

    def scan(*names: str) -> Iterator[pa.RecordBatch]:
        return table.search().select([id_column, *names]).limit(None).to_batches(BATCH_ROWS)

    if name in table.schema.names:
        if all(batch[name].equals(column(as_ids(batch[id_column]))) for batch in scan(name)):
            return
        table.drop_columns([name])
    # The ids are read first, since LanceDB cannot run a scan from inside the reader that it is consuming.
    ids = [as_ids(batch[id_column]) for batch in scan()]
    schema = pa.schema([pa.field(name, column(NO_IDS).type, metadata={_MODEL_KEY: model})])
    batches = (pa.record_batch([column(part)], schema=schema) for part in ids)
    table.add_columns(pa.RecordBatchReader.from_batches(schema, batches))

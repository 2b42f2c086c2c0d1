"""The ``write_column`` option of a job: a column of the store that holds the learned vectors."""

from typing import Any

from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.errors import InputError, store_errors
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.tables import take
from lpmt_plugin.store import Rows, WritesVectorColumns


class LearnedColumn:
    """With no ``name``, there is nothing to write."""

    def __init__(self, store: Any, name: str | None) -> None:
        if name is not None and not isinstance(store, WritesVectorColumns):
            raise InputError(
                "This store cannot hold the learned vectors. write_column needs a LanceDB table."
            )
        self._store: WritesVectorColumns = store
        self.name = name

    @store_errors()
    def approve(self, learned: Learned | None, earlier: Learned | None = None) -> None:
        """Refuse a column that could not be written, or that a new model would outdate, before the costly stages."""
        if self.name is not None:
            if learned is None:
                raise InputError("write_column stores the learned vectors, so it needs labels.")
            self._store.check_vector_column(self.name, learned.encoder.digest())
        elif learned and earlier and isinstance(self._store, WritesVectorColumns):
            model = earlier.encoder.digest()
            if model != learned.encoder.digest() and (columns := self._store.vector_columns_of(model)):
                raise InputError(
                    f"The column {columns[0]!r} holds the vectors of the index's present model, which the queries "
                    "of a refitted model would not match. Name a new column with write_column, or drop that one."
                )

    @store_errors()
    def write(self, contents: Contents) -> None:
        assert self.name is not None
        assert contents.learned is not None

        def vectors_of(ids: Array) -> Rows:
            rows = contents.rows_of(ids)
            stored = take(contents.live_graph.vectors, contents.nodes_of(rows.clip(0)))
            return Rows(ids, contents.graph_codec.decode(stored), rows < 0)

        self._store.write_vector_column(self.name, contents.learned.encoder.digest(), vectors_of)

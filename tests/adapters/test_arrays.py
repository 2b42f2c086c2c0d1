import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from benchmarks.stores import arrow_rows
from lpmt_adapters.arrays import ArrayStore, open_npy, open_parquet
from lpmt_adapters.contract import StoreContract
from lpmt_plugin import InputError
from lpmt_plugin.store import StoreOptions


class TestInMemory(StoreContract):
    can_change = False

    def create(self, folder, ids, vectors, metric):
        return ArrayStore(vectors, ids, metric)

    def create_with_columns(self, folder, ids, vectors, columns):
        return ArrayStore(vectors, ids, columns=columns)


class TestParquet(StoreContract):
    can_change, metrics = False, ("l2",)

    def create(self, folder, ids, vectors, metric):
        pq.write_table(arrow_rows(vectors, ids), folder / "rows.parquet")
        return open_parquet(str(folder / "rows.parquet"), StoreOptions(metric=metric))

    def create_with_columns(self, folder, ids, vectors, columns):
        self.file = folder / "rows.parquet"
        named = dict(zip(columns.column_names, columns.columns, strict=True))
        pq.write_table(arrow_rows(vectors, ids, **named), self.file)
        return open_parquet(str(self.file), StoreOptions(metric="cosine"))

    def set_text(self, store, id_, text):
        table = pq.read_table(self.file)
        words = pc.if_else(pc.equal(table["id"], id_), text, table["word"])
        pq.write_table(table.set_column(table.column_names.index("word"), "word", words), self.file)


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "rows.npy", np.array([{}], object))
    with pytest.raises(InputError, match=r"plain \.npy"):
        open_npy(str(tmp_path / "rows.npy"), StoreOptions())

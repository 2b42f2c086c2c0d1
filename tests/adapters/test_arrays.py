import numpy as np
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


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "rows.npy", np.array([{}], object))
    with pytest.raises(InputError, match=r"plain \.npy"):
        open_npy(str(tmp_path / "rows.npy"), StoreOptions())

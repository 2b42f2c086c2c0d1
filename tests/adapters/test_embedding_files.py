"""Embeddings as people ship them."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.stores import arrow_rows
from lpmt_plugin import InputError, Searcher, StoreUnavailableError, evaluate, reindex
from lpmt_plugin.registry import opened
from lpmt_plugin.store import Condition, StoreOptions


def fvecs(vectors):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in vectors)


def vectors_of(address, **options):
    with opened(str(address), StoreOptions(**options)) as store:
        return np.concatenate([batch.vectors for batch in store.scan()]), store.metric


def test_a_folder_of_shards_is_one_table_and_a_new_shard_is_seen(data, tmp_path):
    (folder := tmp_path / "embeddings").mkdir()
    for number in range(12):
        rows = arrow_rows(data.vectors[50 * number : 50 * number + 50]).drop_columns("id")
        pq.write_table(rows, folder / f"part-{number}.parquet")
    for name in ("README.md", "_SUCCESS", ".part-0.parquet"):
        (folder / name).write_text("no shard")
    assert np.array_equal(vectors_of(folder)[0], data.vectors)
    with opened(str(folder), StoreOptions()) as store:
        reindex(store, tmp_path / "index")
        searcher = Searcher(store, tmp_path / "index")
        pq.write_table(arrow_rows(data.queries).drop_columns("id"), folder / "part-12.PARQUET")
        assert searcher.search(data.queries[3]).ids[0] == 603
    pq.write_table(arrow_rows(data.queries), folder / "queries.parquet")
    with pytest.raises(InputError, match=r"queries\.parquet has other columns"):
        vectors_of(folder)


def test_the_folders_of_a_partitioned_table_become_a_column(data, tmp_path):
    pq.write_to_dataset(arrow_rows(data.vectors, language=[None, "fr"] * 300), tmp_path, ["language"])
    with opened(str(tmp_path), StoreOptions()) as store:
        found = store.search(data.queries[:1], 600, store.compile_filter([Condition("language", "=", "fr")]))
        assert sorted(found[0]) == list(range(1, 600, 2))
        unknown = store.compile_filter([Condition("language", "is null")])
        assert sorted(store.view().passing_ids(unknown)) == list(range(0, 600, 2))


def test_fvecs(data, tmp_path):
    (file := tmp_path / "base.fvecs").write_bytes(fvecs(data.vectors))
    assert np.array_equal(vectors_of(file)[0], data.vectors)
    for content in (
        b"",
        fvecs(data.vectors)[:-4],
        fvecs(data.vectors)[:-1],
        b"text",
        fvecs([data.vectors[0], *data.vectors[:17, :3]]),
    ):
        file.write_bytes(content)
        with pytest.raises(InputError, match=r"truncated|not an \.fvecs"):
            vectors_of(file)


def test_ann_benchmarks_gives_its_rows_its_metric_and_its_queries(data, tmp_path):
    with h5py.File(file := tmp_path / "set.hdf5", "w") as saved:
        saved.update(train=data.vectors, test=data.queries, other=h5py.ExternalLink("elsewhere.h5", "/train"))
        saved.attrs["distance"] = "euclidean"
    vectors, metric = vectors_of(file)
    assert (np.array_equal(vectors, data.vectors), metric) == (True, "l2")
    with opened(str(file), StoreOptions()) as store:
        assert (
            evaluate(
                store, labels=data.classes, queries=file, query_labels=data.query_classes, learn=False
            ).queries
            == 24
        )
    with pytest.raises(InputError, match=r"no matrix 'other'.*test, train"):
        vectors_of(file, vector_column="other")
    with h5py.File(file, "a") as saved:
        saved.attrs["distance"] = "hamming"
    with pytest.raises(InputError, match="hamming"):
        vectors_of(file)
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(InputError, match="as HDF5"):
        vectors_of(file)


@pytest.mark.parametrize("suffix", ["npy", "fvecs"])
def test_a_file_that_is_saved_again_under_a_reader_does_not_crash_it(data, tmp_path, suffix):
    file = tmp_path / f"rows.{suffix}"

    def save(vectors):
        np.save(file, vectors) if suffix == "npy" else file.write_bytes(fvecs(vectors))

    save(data.vectors)
    with opened(str(file), StoreOptions()) as store:
        view = store.view()
        rows = view.fetch(np.array([599, 3, 4, 0]), vectors=True)
        assert np.array_equal(rows.vectors, data.vectors[rows.ids])
        save(data.queries)
        with pytest.raises(StoreUnavailableError, match="written while it was being read"):
            view.search(data.queries[0], 5)
        assert store.search(data.queries[3:4], 1)[0].tolist() == [3]

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import hnswlib
import numpy as np
import pytest

from lpmt_adapters.contract import StoreContract
from lpmt_adapters.hnswlib import HnswlibStore, RerankedIndex, open_store
from lpmt_plugin import InputError, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.store import StoreOptions
from tests.support import hnsw_index


class TestContract(StoreContract):
    has_versions = True

    def create(self, folder, ids, vectors, metric):
        index = hnsw_index(vectors, ids, "ip" if metric == "dot" else metric)
        index.set_ef(300)
        return HnswlibStore(index)

    def create_approximate(self, folder, ids, vectors):
        index = hnswlib.Index("l2", 16)
        index.init_index(len(ids), M=2, ef_construction=4)
        index.add_items(vectors, ids, num_threads=1)
        return HnswlibStore(index)

    def delete(self, store, ids):
        for id_ in ids:
            store.mark_deleted(id_)

    def upsert(self, store, ids, vectors):
        store.add_items(vectors, ids)


@pytest.fixture
def reranked(data, tmp_path):
    reindex(HnswlibStore(index := hnsw_index(data.vectors)), tmp_path / "index")
    return RerankedIndex(index, tmp_path / "index")


def test_knn_query_keeps_hnswlibs_call_and_shapes(reranked, data):
    index = reranked.store.index
    for queries in (data.queries[0], data.queries[0].tolist(), data.queries):
        for options in ({}, {"k": 7, "num_threads": 1, "filter": lambda id_: id_ % 2}):
            ours, theirs = reranked.knn_query(queries, **options), index.knn_query(queries, **options)
            assert [(each.shape, each.dtype) for each in ours] == [
                (each.shape, each.dtype) for each in theirs
            ]
    labels, distances = reranked.knn_query(data.queries[0], k=30)
    assert labels[0].tolist() == reranked.searcher.search(data.queries[0], 30).ids.tolist()
    theirs = dict(zip(*(each[0] for each in index.knn_query(data.queries[0], k=600)), strict=True))
    np.testing.assert_allclose(distances[0], [theirs[label] for label in labels[0]], atol=1e-5)
    with pytest.raises(RuntimeError, match="only 600 rows"):
        reranked.knn_query(data.queries[0], k=601)
    reranked.ef = 99
    assert (index.ef, reranked.get_current_count()) == (99, 600)


def test_the_hook_notices_a_row_that_is_changed_on_the_index_itself(reranked, data):
    query = data.queries[0]
    farthest = reranked.knn_query(query, k=600)[0][0, -1]
    reranked.store.index.add_items(query, [farthest])
    assert reranked.knn_query(query, k=5)[0][0, 0] == farthest


def test_writes_through_the_hook_are_safe_beside_queries(reranked, data):
    def write():
        for number, query in enumerate(data.queries):
            reranked.resize_index(2000 + number)
            reranked.add_items(query, 2**63 + number)
            reranked.mark_deleted(number)

    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        assert all(
            labels.shape == (1, 10)
            for labels, _ in pool.map(lambda query: reranked.knn_query(query, 10), data.vectors[:100])
        )
        writer.result()
    assert reranked.knn_query(data.queries)[0][:, 0].tolist() == [2**63 + number for number in range(24)]
    assert reranked.knn_query(data.vectors[:24], 5)[0].min() >= 24


def test_a_vector_stored_2000_times(data, tmp_path):
    store = HnswlibStore(
        hnsw_index(np.concatenate([data.vectors, np.repeat(data.vectors[:1], 2000, axis=0)]))
    )
    reindex(store, tmp_path)
    assert Searcher(store, tmp_path).search(data.vectors[0], 2001).ids.tolist() == [0, *range(600, 2600)]
    assert len(store.search(data.vectors[:1], 2600)[0]) == 2600


@pytest.mark.parametrize("space", ["cosine", "l2"])
def test_a_file_gives_its_dimension_and_space_and_is_read_again_when_it_changes(data, tmp_path, space):
    index, file = hnsw_index(data.vectors, space=space), tmp_path / "rows.hnsw"
    index.save_index(str(file))
    store = open_store(str(file), StoreOptions())
    assert (store.metric, store.dimension) == (space, 16)
    reindex(store, tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    index.save_index(str(file))
    assert reindex(store, tmp_path / "index").action == "unchanged"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(StoreUnavailableError, match="truncated"):
        searcher.search(data.vectors[3])
    index.mark_deleted(3)
    index.save_index(str(file))
    assert 3 not in searcher.search(data.vectors[3]).ids


def test_mistakes_are_named(reranked, data, tmp_path):
    reranked.save_index(str(tmp_path / "rows.hnsw"))
    wrong = hnswlib.Index("cosine", 8)
    wrong.load_index(str(tmp_path / "rows.hnsw"))
    mistakes = {
        "Load it with dim=16": lambda: reindex(HnswlibStore(wrong), tmp_path / "other"),
        "init_index": lambda: HnswlibStore(hnswlib.Index("l2", 4)),
        "dimension 5": lambda: reranked.knn_query(data.queries[0, :5]),
        "NaN": lambda: reranked.add_items(np.nan * data.queries[0], 700),
        "negative": lambda: reranked.add_items(data.queries[0], -1),
        "filter raised IndexError": lambda: reranked.knn_query(data.queries[0], filter=lambda id_: [][id_]),
        "no SQL": lambda: reranked.knn_query(data.queries[0], filter="id < 5"),
    }
    for message, call in mistakes.items():
        with pytest.raises(InputError, match=message):
            call()


def test_replacing_deleted_rows_loses_no_label(data, tmp_path):
    def index():
        own = hnswlib.Index("l2", 16)
        own.init_index(600, allow_replace_deleted=True)
        own.add_items(data.vectors, num_threads=1)
        own.set_ef(64)
        return own

    moved = data.vectors + 0.01
    for name, through_the_hook in (("hook", True), ("direct", False)):
        reindex(store := HnswlibStore(index()), tmp_path / name)
        hook = RerankedIndex(store, tmp_path / name)
        writer = hook if through_the_hook else store.index
        for label in (*range(10), 100):
            writer.mark_deleted(label)
        writer.add_items(moved[:10], np.arange(10), num_threads=1, replace_deleted=True)
        writer.add_items(moved[200:201], [200], replace_deleted=True)
        hook.sync()
        assert hook.knn_query(moved[:10])[0].ravel().tolist() == list(range(10))
        report = reindex(store, tmp_path / name)
        assert (report.rows, report.changed, report.deleted) == (599, 11, 1)


def test_the_hook_is_copied_and_pickled_like_the_index_it_stands_for(data, tmp_path):
    reindex(store := HnswlibStore(hnsw_index(data.vectors)), tmp_path)
    hook = RerankedIndex(store, tmp_path, scores=True)
    assert copy.copy(store).index is store.index
    for twin in (pickle.loads(pickle.dumps(hook)), copy.deepcopy(hook)):
        np.testing.assert_array_equal(twin.knn_query(data.queries, 5), hook.knn_query(data.queries, 5))
        copied, own = twin.store.index, store.index
        np.testing.assert_array_equal(copied.get_items(range(600)), own.get_items(range(600)))
        assert (copied.ef, copied.max_elements) == (own.ef, own.max_elements)
        twin.mark_deleted(3)
        assert (twin.knn_query(data.vectors[3])[0] != 3) & (hook.knn_query(data.vectors[3])[0] == 3)


def test_a_files_space_is_taken_only_from_its_graph(data, tmp_path):
    file = str(tmp_path / "rows.hnsw")
    hnsw_index(data.vectors, space="ip").save_index(file)
    for metric in (None, "l2"):
        with pytest.raises(InputError, match="built for the inner product"):
            open_store(file, StoreOptions(metric=metric))
    hnsw_index(data.vectors[:3], space="l2").save_index(file)
    with pytest.raises(InputError, match="give --metric l2"):
        open_store(file, StoreOptions())
    assert open_store(file, StoreOptions(metric="l2")).metric == "l2"


def test_writes_on_the_index_itself_are_seen(data, index, patient_queries):
    own = hnsw_index(data.vectors)
    searcher = Searcher(HnswlibStore(own), index)
    assert searcher.search(data.vectors[3]).ids[0] == 3
    own.mark_deleted(3)
    assert 3 not in searcher.search(data.vectors[3]).ids
    own.add_items(data.queries[0], 4)
    assert searcher.search(data.queries[0]).ids[0] == 4

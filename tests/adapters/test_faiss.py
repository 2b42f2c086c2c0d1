from contextlib import nullcontext

import faiss
import numpy as np
import pytest

from lpmt_adapters.contract import StoreContract
from lpmt_adapters.faiss import FaissStore, open_store
from lpmt_plugin import InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.store import StoreOptions


def faiss_index(kind, vectors, ids=None, metric="l2"):
    index = faiss.index_factory(
        vectors.shape[1], kind, faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    )
    index.train(vectors)
    index.add(vectors) if ids is None else index.add_with_ids(vectors, ids)
    return index


class TestFlat(StoreContract):
    metrics, kind, tuning = ("l2", "dot"), "IDMap,Flat", None

    def create(self, folder, ids, vectors, metric):
        index = faiss_index(self.kind, vectors, ids, metric)
        if self.tuning:
            faiss.ParameterSpace().set_index_parameters(index, self.tuning)
        return FaissStore(index)

    def create_approximate(self, folder, ids, vectors):
        return FaissStore(faiss_index(self.kind, vectors, ids))

    def delete(self, store, ids):
        with store.writing() as index:
            index.remove_ids(ids)

    def upsert(self, store, ids, vectors):
        with store.writing() as index:
            index.remove_ids(ids)
            index.add_with_ids(vectors, ids)


class TestIVF(TestFlat):
    kind, tuning = "IVF4,Flat", "nprobe=4"


class TestHNSW(TestFlat):
    kind, tuning, can_change = "IDMap2,HNSW16", "efSearch=300", False


@pytest.mark.parametrize("kind", ["Flat", "HNSW8", "IVF15,Flat", "IDMap,IVF15,Flat", "IVF15,SQ4,RFlat"])
def test_pages_are_full_and_the_index_is_not_changed(data, tmp_path, kind):
    index = faiss_index(kind, data.vectors, np.arange(600) if "IDMap" in kind else None)
    before = faiss.serialize_index(index)
    reindex(store := FaissStore(index), tmp_path)
    assert len(set(store.search(data.queries[:1], 500)[0])) == 500
    hits = Searcher(store, tmp_path).search(data.vectors[8], 50, lambda id_: id_ % 8 == 0)
    assert (hits.ids[0], len(hits), (hits.ids % 8).any()) == (8, 50, False)
    assert np.array_equal(faiss.serialize_index(index), before)


@pytest.mark.parametrize("kind", ["IDMap,SQ4", "IDMap,PCA8,IVF4,SQ8"])
def test_a_compressed_index_needs_the_original_vectors(data, tmp_path, kind):
    faiss.write_index(
        faiss_index(kind, data.vectors, 1000 - np.arange(600)), file := str(tmp_path / "rows.faiss")
    )
    with pytest.raises(InputError, match="--vectors"):
        open_store(file, StoreOptions())
    np.save(tmp_path / "rows.npy", data.vectors)
    reindex(store := open_store(file, StoreOptions(vectors=str(tmp_path / "rows.npy"))), tmp_path / "index")
    hits = Searcher(store, tmp_path / "index").search(data.vectors[1])
    assert (hits.ids[0], hits.plain_distances[0]) == (999, 0)
    with pytest.raises(InputError, match="do not match"):
        FaissStore(faiss.read_index(file), data.vectors[:5])


def test_original_vectors_stay_with_their_ids_through_a_write(data):
    vectors = data.vectors.copy()
    store = FaissStore(faiss_index("IDMap,SQ4", vectors, np.arange(600)), data.vectors)
    with pytest.raises(InputError, match="pass the new ones"), store.writing():
        pass
    vectors[3] = data.queries[0]
    with store.writing(vectors, range(600)) as index:
        index.remove_ids(np.array([3]))
        index.add_with_ids(vectors[3:4], np.array([3]))
    assert np.array_equal(store.fetch(np.arange(600), vectors=True).vectors, vectors)


def test_duplicate_ids_are_refused(data):
    with pytest.raises(InputError, match="duplicate"):
        FaissStore(faiss_index("IDMap,Flat", data.vectors[:2], np.array([3, 3])))


def split_index(kind, vectors):
    if kind == "replicas":
        index, parts = faiss.IndexReplicas(16), [faiss_index("IVF8,Flat", vectors)] * 2
        parts[1] = faiss.clone_index(parts[0])
    elif kind == "shards":
        index, parts = faiss.IndexShards(16), [faiss_index("Flat", part) for part in np.split(vectors, 2)]
    else:
        index = faiss.IndexShards(16, False, False)
        parts = [faiss_index("IDMap,Flat", vectors[start::2], np.arange(start, 600, 2)) for start in range(2)]
    for part in parts:
        (index.addIndex if kind == "replicas" else index.add_shard)(part)
    return index


COMPOSED = [
    *("L2norm,Flat", "IDMap,L2norm,HNSW8", "L2norm,IVF8,SQ8", "RR16,Flat", "PCA8,IVF8,Flat", "OPQ4,PQ4x4"),
    *("IDMap,IVF32,PQ8x4fs,RFlat", "L2norm,SQ4,RFlat", "shards", "shards with ids", "replicas"),
]


@pytest.mark.parametrize("kind", COMPOSED)
def test_plain_order_is_the_indexs_own_however_it_is_composed(data, tmp_path, kind):
    vectors = data.vectors * np.random.default_rng(0).uniform(0.5, 2, (600, 1)).astype(np.float32)
    ids = np.arange(600) if "IDMap" in kind else None
    index = faiss_index(kind, vectors, ids) if "," in kind else split_index(kind, vectors)
    reindex(store := FaissStore(index, vectors if "," in kind else None), tmp_path)
    assert store.metric == ("cosine" if "L2norm" in kind and "RFlat" not in kind else "l2")
    searcher = Searcher(store, tmp_path)
    for query in vectors[:5]:
        hits, (distances, own) = (
            searcher.search(query, 10, settings=QuerySettings(plain_weight=1)),
            index.search(query[None], 10),
        )
        assert (hits.ids.tolist(), hits.plain_distances.tolist()) == (own[0].tolist(), distances[0].tolist())
    assert searcher.search(vectors[301]).ids[0] == 301
    assert len(set(store.search(vectors[:1], 300, lambda id_: id_ % 2 == 0)[0])) == 300


@pytest.mark.parametrize("kind", ["PCAW8,Flat", "PCA8,L2norm,Flat", "LSH"])
def test_an_index_that_ranks_by_another_distance_is_refused(data, kind):
    with pytest.raises(InputError, match=r"changes their distances|neither L2"):
        FaissStore(faiss_index(kind, data.vectors), data.vectors)


@pytest.mark.parametrize("announced", [False, True])
def test_a_flat_index_that_renumbers_its_rows(data, tmp_path, announced, patient_queries):
    reindex(store := FaissStore(faiss_index("Flat", data.vectors)), tmp_path)
    searcher = Searcher(store, tmp_path)
    before = searcher.search(data.vectors[300], exclude=[0]).ids
    with store.writing() if announced else nullcontext():
        store.index.remove_ids(np.array([0]))
        store.index.add(-data.vectors[300:301])
    assert searcher.search(data.vectors[300]).ids.tolist() == (before - 1).tolist()
    assert reindex(store, tmp_path).changed == 600


def test_a_write_that_keeps_the_count_and_the_last_row_is_seen(data, tmp_path, patient_queries):
    index = faiss_index("IVF4,Flat", data.vectors)
    index.make_direct_map()
    reindex(store := FaissStore(index), tmp_path)
    searcher = Searcher(store, tmp_path)
    index.update_vectors(np.array([5]), data.queries[:1])
    hit = searcher.search(data.queries[0])[0]
    assert (hit.id, hit.plain_distance) == (5, 0)

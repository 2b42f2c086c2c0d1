"""Results and indexes behave as Python users expect of values."""

import copy
import pickle
import shutil

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import ILIA, Hit, Index, InputError, QuerySettings, Searcher, evaluate, reindex, tune
from lpmt_plugin.ilia import fitting
from lpmt_plugin.runtime.executor import Executor
from tests.support import LPMT, run, same_hits


def test_hits_are_plain_values(shop, data):
    hits = Searcher(shop.store, shop.path).search(data.queries[0], 5, columns=["price"], explain=True)
    first = Hit(
        hits.ids[0],
        hits.distances[0],
        hits.plain_distances[0],
        {"price": hits.ids[0] % 100},
        hits.explanations[0],
    )
    assert (hits[0], hits[-5], next(iter(hits))) == (first,) * 3
    assert [hit.id for hit in reversed(hits)] == hits.ids[::-1].tolist()
    with pytest.raises(IndexError):
        hits[5]
    twins = [copy.copy(hits), copy.deepcopy(hits), pickle.loads(pickle.dumps(hits))]
    assert all(twin == hits and twin.to_arrow() == hits.to_arrow() for twin in twins)
    twins[1].ids[0] = -1
    assert twins[1] != hits
    lazy = Searcher(shop.store, shop.path).search(data.queries[0])
    assert "price" in copy.deepcopy(lazy).to_arrow().column_names
    assert len(pickle.dumps(lazy)) < 1000


def test_indexes_and_searchers_pickle_after_use(shop, data):
    searcher = Searcher(shop.store, shop.path, settings=QuerySettings(plain_weight=0.5))
    assert same_hits(
        searcher.search(data.queries[0]), pickle.loads(pickle.dumps(searcher)).search(data.queries[0])
    )
    before, twin = (
        searcher.index.rerank(data.queries[0], range(50)),
        pickle.loads(pickle.dumps(searcher.index)),
    )
    assert same_hits(before, twin.rerank(data.queries[0], range(50)))


@pytest.mark.parametrize("address", ["ftp://127.0.0.1/x.lpmt", "https://127.0.0.1/x"])
def test_an_address_is_not_taken_for_a_folder(index, data, tmp_path, monkeypatch, address):
    monkeypatch.chdir(tmp_path)
    store = ArrayStore(data.vectors)
    for call in (
        index.save,
        Index.load,
        lambda path: reindex(store, path),
        lambda path: Searcher(store, path),
    ):
        with pytest.raises(InputError, match="local folder"):
            call(address)
    np.save("rows.npy", data.vectors)
    result = run(*LPMT, "reindex", "rows.npy", "--index", address, cwd=tmp_path)
    assert (result.returncode, "local folder" in result.stderr) == (1, True)
    assert [each.name for each in tmp_path.iterdir()] == ["rows.npy"]


def test_sparse_features_are_refused(data):
    with pytest.raises(InputError, match="toarray"):
        ILIA().fit(sparse.csr_matrix(data.vectors), data.classes)


def test_tensors(data):
    torch = pytest.importorskip("torch", reason="needs PyTorch, which `bash .ci/run` installs")
    index = Index.build(torch.tensor(data.vectors).bfloat16(), torch.arange(600))
    hits = index.rerank(torch.tensor(data.vectors[2], requires_grad=True), torch.tensor([1, 2]))
    assert hits.ids.tolist() == [2, 1]


def test_ilias_parameters_and_the_thread_limit_hold_in_every_later_fit(data, tmp_path, monkeypatch):
    store, fit, seen = ArrayStore(data.vectors), ILIA.fit, set()

    def watched(self, *arguments):
        seen.add((self.kernel, self.n_neighbors, max(pool["num_threads"] for pool in threadpool_info())))
        return fit(self, *arguments)

    monkeypatch.setattr(ILIA, "fit", watched)
    monkeypatch.setattr(fitting, "Executor", lambda threads: seen.add(threads) or Executor(threads))
    reindex(store, tmp_path, labels=data.classes, ilia=ILIA(kernel="linear", n_neighbors=7), threads=1)
    assert reindex(store, tmp_path, labels=data.classes, threads=1).action == "unchanged"
    reindex(store, tmp_path, labels=data.classes % 3, threads=1)
    evaluate(store, labels=data.classes, index=tmp_path, threads=1)
    tune(store, tmp_path, labels=data.classes, threads=1, max_queries=20)
    assert seen == {("linear", 7, 1), 1}


def test_the_documented_restore_is_safe_under_a_reader(shop, data, tmp_path):
    searcher, backup = Searcher(shop.store, shop.path), shutil.copytree(shop.path, tmp_path / "backup")
    before = searcher.search(data.queries[0])
    reindex(shop.store, shop.path, settings={"links": 3})
    assert not same_hits(searcher.search(data.queries[0]), before)
    Index.load(backup, verify=True).save(shop.path)
    assert same_hits(searcher.search(data.queries[0]), before)

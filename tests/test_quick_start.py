"""A new replica: it compiles nothing, and can serve before there is an index."""

import sys
from importlib.metadata import version

import numpy as np
import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.hnswlib import RerankedIndex
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import IndexFileError, Searcher, reindex
from tests.support import LPMT, cosine_order, hnsw_index, run


def test_the_version():
    assert version("lpmt-plugin") in run(*LPMT, "--version").stdout


def test_plain_search_is_served_until_there_is_an_index(data, tmp_path, caplog):
    table, path, query = lance_table(tmp_path, data.vectors), tmp_path / "index", data.queries[0]
    store, plain = LanceDBStore(table, metric="cosine"), cosine_order(data.vectors, query)
    with pytest.raises(IndexFileError, match="no index"):
        Searcher(store, path)
    searcher, hook = Searcher(store, path, missing_ok=True), LPMTReranker(path, missing_ok=True)
    wrapped = RerankedIndex(hnsw := hnsw_index(data.vectors), path, missing_ok=True)
    hnsw.set_ef(600)

    def answers():
        search = table.search(query).distance_type("cosine").limit(50).rerank(*hook.bind(query))
        found = searcher.search(query, 50).ids, search.to_arrow()["id"], wrapped.knn_query(query, 50)[0][0]
        return [np.array(ids).tolist() for ids in found]

    assert answers() == [plain[:50].tolist()] * 3
    assert caplog.text.count("plain order") == 3
    hits = searcher.search(query, 5, "id < 300", columns=["id"], offset=2, explain=True)
    assert hits.ids.tolist() == plain[plain < 300][2:7].tolist()
    reindex(store, path)
    assert plain[:50].tolist() not in answers()


def test_after_warmup_no_job_or_query_compiles(tmp_path):
    # The cache is the one that the other tests use, so this does not compile everything a second time.
    # What is checked is that warmup itself asks for every kernel that a later process does.
    def kernels_of(task):
        result = run(sys.executable, "-m", "tests.kernels_used", task, tmp_path, timeout=900)
        assert result.returncode == 0, result.stderr
        return set(result.stdout.splitlines())

    assert "The kernels are in" in run(*LPMT, "warmup", timeout=900).stdout
    used = kernels_of("application")
    assert len(used) > 30
    assert used - kernels_of("warmup") == set()


def test_warmup_says_when_it_cannot_write(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LPMT_CACHE_DIR", str(tmp_path / "file"))
    result = run(*LPMT, "warmup")
    assert (result.returncode, "LPMT_CACHE_DIR" in result.stderr) == (1, True)

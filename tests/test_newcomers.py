"""With ILIA, rows written between jobs are found by the learned distance, however far away the store puts them."""

import sys
import threading

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import QuerySettings, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.query import newcomers
from tests.support import hnsw_index, quietly_tagged, run

VECTORS, MATRIX, QUERIES = quietly_tagged(1800, dimension=32)
INDEXED, NEW = 1500, np.arange(1500, 1800)
PLAIN = QuerySettings(plain_weight=1)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that no result depends on the machine's speed."""
    for name in ("_PATIENCE", "_QUICK", "_ALLOWANCE"):
        monkeypatch.setattr(newcomers, name, 600)


class WatchedStore(LanceDBStore):
    """A real table whose scans are counted, and can be held up or made to fail."""

    scans, before_scan = 0, staticmethod(lambda: None)

    def scan(self, columns=()):
        self.scans += 1
        self.before_scan()
        return super().scan(columns)


def searcher_for(store, folder):
    reindex(store, folder / "index", labels=MATRIX[:INDEXED], query_settings=PLAIN)
    return Searcher(store, folder / "index")


@pytest.fixture
def behind(tmp_path):
    """A searcher whose table has since gained the new rows."""
    store = WatchedStore(lance_table(tmp_path, VECTORS[:INDEXED]), metric="cosine")
    searcher = searcher_for(store, tmp_path)
    store.table.add(arrow_rows(VECTORS[NEW], NEW))
    store.scans = 0
    return searcher


def recall_of_new_rows(searcher, where=None, among=None, **options):
    """The share of the new rows in each query's true top 10 that the searcher returns."""
    among, encode = np.arange(len(VECTORS)) if among is None else among, searcher.index.encode
    best = among[cdist(encode(QUERIES), encode(VECTORS[among])).argsort(axis=1)[:, :10]]
    found = [searcher.search(query, 10, where, **options).ids for query in QUERIES]
    return np.mean([id_ in ids for true, ids in zip(best, found, strict=True) for id_ in true if id_ in NEW])


def finish_scans():
    for thread in threading.enumerate():
        if thread.name == "lpmt-lookout":
            thread.join()


def test_one_scan_finds_what_the_stores_own_search_misses(behind):
    assert recall_of_new_rows(behind, settings=QuerySettings(plain_weight=1, scan_share=0)) < 0.9
    assert behind.store.scans == 0
    assert recall_of_new_rows(behind) == 1
    assert recall_of_new_rows(behind, "id % 3 = 0", np.arange(0, 1800, 3)) == 1
    assert behind.store.scans == 1


def test_later_writes_are_followed(behind):
    behind.search(QUERIES[0])
    behind.store.table.delete("id >= 1700")
    behind.store.table.optimize()
    assert recall_of_new_rows(behind, among=np.arange(1700)) == 1
    assert max(hits.ids.max() for hits in behind.search_batch(QUERIES)) < 1700


def test_a_reranked_page_has_the_new_rows_that_reranking_every_row_gives(behind):
    settings, kept = QuerySettings(plain_weight=0.5), []
    for query in QUERIES[:20]:
        best = behind.index.rerank(
            query, range(len(VECTORS)), 10, candidate_vectors=VECTORS, settings=settings
        )
        page = behind.search(query, settings=settings).ids
        kept += [id_ in page for id_ in best.ids if id_ in NEW]
    assert len(kept) > 20
    assert np.mean(kept) > 0.95


def test_pages_agree(behind):
    settings = QuerySettings(plain_weight=0.5)
    behind.store.table.add(arrow_rows(quietly_tagged(3000, 32)[0][2000:3000], np.arange(2000, 3000)))
    for query in QUERIES[:15]:
        pages = [behind.search(query, 10, offset=offset, settings=settings).ids for offset in (0, 10, 20)]
        assert np.concatenate(pages).tolist() == behind.search(query, 30, settings=settings).ids.tolist()


def test_new_rows_that_fail_the_filter_crowd_out_none_that_pass(behind):
    behind.store.table.add(arrow_rows(quietly_tagged(9000, 32)[0][2000:], np.arange(2000, 9000)))
    assert recall_of_new_rows(behind, "id < 1800") == 1


@pytest.mark.parametrize("through_the_adapter", [True, False])
def test_hnswlib(tmp_path, through_the_adapter):
    searcher = searcher_for(store := HnswlibStore(hnsw_index(VECTORS[:INDEXED])), tmp_path)
    if through_the_adapter:
        store.add_items(VECTORS[NEW], NEW, num_threads=1)
        store.scan = lambda: pytest.fail("the record of writes makes a scan needless")
    else:
        store.index.add_items(VECTORS[NEW], NEW)
        store.sync()
    assert recall_of_new_rows(searcher) == 1


def test_a_slow_scan_holds_up_no_query_and_is_not_soon_repeated(behind, monkeypatch):
    monkeypatch.setattr(newcomers, "_PATIENCE", 0)
    monkeypatch.setattr(newcomers, "_ALLOWANCE", 0)
    released, sparing = threading.Event(), QuerySettings(plain_weight=1, scan_share=1e-6)
    behind.store.before_scan = lambda: released.wait(60)
    assert len(behind.search(QUERIES[0], settings=sparing)) == 10
    assert "lpmt-lookout" in [thread.name for thread in threading.enumerate()]
    released.set()
    finish_scans()
    behind.store.table.delete("id >= 1700")
    assert recall_of_new_rows(behind, among=np.arange(1700), settings=sparing) == 1
    assert behind.store.scans == 1
    behind.search(QUERIES[0], settings=QuerySettings(scan_share=1))
    finish_scans()
    assert behind.store.scans == 2


def test_a_store_with_no_token_is_not_scanned_for_every_query(behind):
    behind.store.token = lambda: None
    assert recall_of_new_rows(behind, settings=QuerySettings(plain_weight=1, scan_share=1e-6)) == 1
    assert behind.store.scans == 1


SCRIPT = """
import sys, threading
import lancedb
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher

class Slow(LanceDBStore):
    def scan(self, columns=()):
        threading.main_thread().join()
        for _ in range(5):
            yield from super().scan(columns)
        print("scanned")
        done.set()

done, store = threading.Event(), Slow(lancedb.connect(sys.argv[1]).open_table("rows"), metric="cosine")
Searcher(store, sys.argv[1] + "/index").search([1.0] * 32)
if sys.argv[2] == "True":
    threading.Thread(target=done.wait, args=[60]).start()
"""


@pytest.mark.parametrize("still_serving", [False, True])
def test_a_scan_is_given_up_only_when_the_process_exits(behind, tmp_path, still_serving):
    result = run(sys.executable, "-c", SCRIPT, tmp_path, still_serving)
    assert (result.returncode, "scanned" in result.stdout) == (0, still_serving)


def test_a_failed_scan_is_logged_and_made_again(behind, caplog):
    def fail():
        del behind.store.before_scan
        raise StoreUnavailableError("The disk is gone.")

    behind.store.before_scan = fail
    assert len(behind.search(QUERIES[0])) == 10
    assert "The disk is gone." in caplog.text
    assert recall_of_new_rows(behind) == 1


def test_too_many_new_rows_are_logged(behind, caplog, monkeypatch):
    monkeypatch.setattr(newcomers, "MAX_NEWCOMERS", 50)
    assert recall_of_new_rows(behind, "id < 1550", np.arange(1550)) == 1
    assert recall_of_new_rows(behind) < 1
    assert "Over 50 rows are newer than the index" in caplog.text

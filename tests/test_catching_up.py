"""Rows that are written between jobs join a searcher's index in memory."""

import sys
import threading
from copy import copy

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import QuerySettings, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.build import catching_up, delta
from tests.support import Recorded, hnsw_index, quietly_tagged, run, same_hits

VECTORS, MATRIX, QUERIES = quietly_tagged(1800, dimension=32)
INDEXED, NEW = 1500, np.arange(1500, 1800)
PLAIN = QuerySettings(plain_weight=1)

pytestmark = pytest.mark.usefixtures("patient_queries")


class ScannedStore(LanceDBStore):
    """A real table with no record of changes. Its scans can be held up or made to fail."""

    scans, before_scan, has_versions = 0, staticmethod(lambda: None), True

    def view(self):
        own = super().view()

        def scan(columns=()):
            self.scans += 1
            self.before_scan()
            return own.scan(columns)

        view = copy(own)
        view.scan, view.changes = scan, lambda since: None
        view.version = own.version if self.has_versions else None
        return view


def searcher_for(store, folder):
    """With ILIA, whose nearest rows the store's own search cannot find."""
    reindex(store, folder / "index", labels=MATRIX[:INDEXED], query_settings=PLAIN)
    return Searcher(store, folder / "index")


@pytest.fixture
def behind(tmp_path):
    """A searcher whose table has since gained the new rows."""
    store = ScannedStore(lance_table(tmp_path, VECTORS[:INDEXED]), metric="cosine")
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


def finish_catching_up():
    for thread in threading.enumerate():
        if thread.name == "lpmt-catch-up":
            thread.join()


def test_one_scan_finds_what_the_stores_own_search_misses(behind):
    assert recall_of_new_rows(behind, settings=QuerySettings(plain_weight=1, scan_share=0)) < 0.9
    assert behind.store.scans == 0
    assert recall_of_new_rows(behind) == 1
    assert recall_of_new_rows(behind, "id % 3 = 0", np.arange(0, 1800, 3)) == 1
    assert behind.store.scans == 1


@pytest.mark.parametrize("kind", ["lancedb", "hnswlib"])
def test_a_record_of_changes_spares_the_scan(tmp_path, kind):
    table, index = lance_table(tmp_path, VECTORS[:INDEXED]), hnsw_index(VECTORS[:INDEXED])
    own = LanceDBStore(table, metric="cosine") if kind == "lancedb" else HnswlibStore(index)
    searcher = searcher_for(store := Recorded(own), tmp_path)
    store.calls.clear()
    table.add(arrow_rows(VECTORS[NEW], NEW))
    HnswlibStore(index).add_items(VECTORS[NEW], NEW)
    assert recall_of_new_rows(searcher) == 1
    table.delete("id >= 1700")
    for label in range(1700, 1800):
        HnswlibStore(index).mark_deleted(label)
    assert recall_of_new_rows(searcher, among=np.arange(1700)) == 1
    assert store.calls == ["changes", "changes"]


@pytest.mark.parametrize("labelled", [False, True])
def test_a_searchers_delta_is_the_one_that_a_refresh_saves(tmp_path, labelled):
    store = LanceDBStore(table := lance_table(tmp_path, VECTORS[:INDEXED]), metric="cosine")
    reindex(
        store,
        tmp_path / "index",
        labels=MATRIX[:INDEXED] if labelled else None,
        query_settings=QuerySettings(),
    )
    searcher = Searcher(store, tmp_path / "index")
    table.add(arrow_rows(VECTORS[NEW], NEW))
    table.delete("id % 50 = 0 AND id < 1500")
    in_memory = searcher.search_batch(QUERIES, 50)
    assert reindex(store, tmp_path / "index").delta_rows == 330
    assert all(map(same_hits, in_memory, Searcher(store, tmp_path / "index").search_batch(QUERIES, 50)))


def test_a_slow_catch_up_holds_up_no_query_and_is_not_soon_repeated(behind, monkeypatch):
    monkeypatch.setattr(catching_up, "QUERY_WAIT", 0)
    monkeypatch.setattr(catching_up, "_SAVED_SECONDS", 0)
    released, sparing = threading.Event(), QuerySettings(plain_weight=1, scan_share=1e-6)
    behind.store.before_scan = lambda: released.wait(60)
    behind.store.table.delete("id = 5")
    assert behind.search(VECTORS[1600], settings=sparing).ids[0] == 1600
    assert 5 not in behind.search(VECTORS[5], settings=sparing).ids
    assert "lpmt-catch-up" in [thread.name for thread in threading.enumerate()]
    released.set()
    finish_catching_up()
    behind.store.table.delete("id >= 1700")
    assert recall_of_new_rows(behind, among=np.setdiff1d(np.arange(1700), 5), settings=sparing) == 1
    assert behind.store.scans == 1
    behind.catch_up()
    assert behind.store.scans == 2


def test_a_store_with_no_versions_is_not_scanned_for_every_query(behind):
    behind.store.has_versions = False
    sparing = QuerySettings(plain_weight=1, scan_share=1e-6)
    behind.search(QUERIES[0], settings=sparing)
    finish_catching_up()
    assert recall_of_new_rows(behind, settings=sparing) == 1
    assert behind.store.scans == 1


SCRIPT = """
import copy, sys, threading
import lancedb
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher

class Slow(LanceDBStore):
    def view(self):
        view = copy.copy(super().view())
        view.scan, view.changes = self.slow_scan, lambda since: None
        return view

    def slow_scan(self, columns=()):
        threading.main_thread().join()
        for _ in range(5):
            yield from super().view().scan(columns)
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


def test_a_failed_catch_up_is_logged_and_fails_no_query(behind, caplog):
    def fail():
        del behind.store.before_scan
        raise StoreUnavailableError("The disk is gone.")

    behind.store.before_scan = fail
    assert len(behind.search(QUERIES[0])) == 10
    assert "The disk is gone." in caplog.text
    behind.catch_up()
    assert recall_of_new_rows(behind) == 1


@pytest.mark.parametrize("kind", [LanceDBStore, ScannedStore])
def test_past_the_limit_results_stay_right_and_a_warning_names_reindex(tmp_path, caplog, monkeypatch, kind):
    monkeypatch.setattr(delta, "MAX_DELTA_ROWS", 50)
    reindex(store := kind(lance_table(tmp_path, VECTORS[:INDEXED]), metric="cosine"), tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    store.table.add(arrow_rows(VECTORS[NEW], NEW))
    store.table.delete("id < 100")
    for query in QUERIES[:8]:
        plain = 100 + cdist([query], VECTORS[100:], "cosine")[0].argsort()[:120]
        ids = np.concatenate([searcher.search(query, 20, offset=offset).ids for offset in range(0, 120, 20)])
        assert ids.tolist() == searcher.search(query, 120).ids.tolist()
        assert (ids >= 100).all()
        assert ids[plain >= INDEXED].tolist() == plain[plain >= INDEXED].tolist()
    assert caplog.text.count("limit of 50") == caplog.text.count("Run reindex") == 1

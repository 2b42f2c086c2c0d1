import threading
from concurrent.futures import ThreadPoolExecutor

import lancedb
import numpy as np
import pyarrow as pa
import pytest

from benchmarks.building import churn, graph_recall
from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import (
    BuildSettings,
    BusyError,
    Index,
    IndexFileError,
    InputError,
    QuerySettings,
    Searcher,
    reindex,
)
from tests.support import files_of, large, same_hits


def test_a_refresh_reports_its_changes_and_keeps_the_settings(shop, data):
    settings, query_settings = BuildSettings(links=7), QuerySettings(hop_exponent=3)
    reindex(shop.store, shop.path, settings=settings, query_settings=query_settings)
    shop.table.delete("id < 5")
    shop.table.update("id = 9", {"vector": data.queries[0].tolist()})
    shop.table.update("id = 10", {"price": 0})
    shop.table.add(arrow_rows(data.queries[1:3], [900, 901]))
    report = reindex(shop.store, shop.path)
    assert (report.action, report.rows, report.added, report.changed, report.deleted) == (
        "refreshed",
        597,
        2,
        1,
        5,
    )
    assert (Index.load(shop.path).settings, Index.load(shop.path).query_settings) == (
        settings,
        query_settings,
    )


def test_a_dict_changes_only_the_settings_that_it_names(shop, tmp_path):
    reindex(shop.store, shop.path, settings={"links": 7}, query_settings={"guard": False})
    reindex(shop.store, shop.path, settings={"state_size": 8}, query_settings={"hop_exponent": 3})
    index = Index.load(shop.path)
    assert index.settings == BuildSettings(links=7, state_size=8)
    assert index.query_settings == QuerySettings(guard=False, hop_exponent=3)
    for wrong, message in (
        ({"link": 7}, "no field 'link'"),
        ({"links": 0}, "links must"),
        (7, "Expected a Build"),
    ):
        with pytest.raises(InputError, match=message):
            reindex(shop.store, tmp_path / "other", settings=wrong)
    assert not (tmp_path / "other").exists()


def test_nothing_changed_writes_nothing(shop):
    before = files_of(shop.path)
    assert reindex(shop.store, shop.path).action == "unchanged"
    assert files_of(shop.path) == before


def test_query_settings_change_without_rewriting_arrays(shop):
    searcher, before = Searcher(shop.store, shop.path), files_of(shop.path / "generation-000001")
    assert reindex(shop.store, shop.path, query_settings=QuerySettings(guard=False)).generation == 1
    assert files_of(shop.path / "generation-000001") == before
    assert not searcher.index.query_settings.guard


def test_repeated_refreshes_keep_the_graph_accurate(tmp_path):
    vectors, random = large().vectors, np.random.default_rng(0)
    store = LanceDBStore(lance_table(tmp_path, vectors), metric="cosine")
    for _ in range(6):
        reindex(store, tmp_path / "index")
        churn(store.table, vectors, random)
    assert graph_recall(Index.load(tmp_path / "index")) > 0.99


def test_null_and_zero_vectors_are_skipped_with_ids_aligned(tmp_path, data):
    rows = data.vectors[:100].tolist()
    rows[3], rows[50], rows[51] = None, None, [0.0] * 16
    table = pa.table({"id": range(100), "vector": pa.array(rows, pa.list_(pa.float32(), 16))})
    store = LanceDBStore(
        lancedb.connect(tmp_path).create_table("rows", table, on_bad_vectors="null"), metric="cosine"
    )
    report = reindex(store, tmp_path / "index")
    assert (report.rows, report.null_vectors, report.zero_vectors) == (97, 2, 1)
    assert Searcher(store, tmp_path / "index").search(data.vectors[52]).ids[0] == 52


def test_an_empty_table_is_indexed_and_then_grows(tmp_path, data):
    store = LanceDBStore(lance_table(tmp_path, data.vectors[:0]))
    assert reindex(store, tmp_path / "index").rows == 0
    searcher = Searcher(store, tmp_path / "index")
    assert len(searcher.search(data.queries[0])) == 0
    store.table.add(arrow_rows(data.vectors))
    assert searcher.search(data.vectors[4]).ids[0] == 4
    assert reindex(store, tmp_path / "index").added == 600


def test_a_second_job_says_why_it_cannot_run(shop):
    refusals = []

    def interrupt(stage, done, total):
        if (stage, done) == ("writing", 0):
            with pytest.raises(BusyError, match="Another job") as caught:
                reindex(shop.store, shop.path, rebuild=True)
            refusals.append(caught)

    assert reindex(shop.store, shop.path, rebuild=True, progress=interrupt).generation == 2
    assert len(refusals) == 1


def test_a_folder_that_is_not_an_index_is_never_touched(shop, index, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "manifest.json").write_text("{}")
    before = files_of(tmp_path)
    for path in (tmp_path / "mine", tmp_path / "mine" / "manifest.json", shop.address):
        for write in (index.save, lambda path: reindex(shop.store, path, rebuild=True)):
            with pytest.raises(IndexFileError, match="not an lpmt index"):
                write(path)
    assert files_of(tmp_path) == before


def test_pruning_does_not_break_an_open_reader(shop, data):
    held = Index.load(shop.path)
    expected = held.rerank(data.queries[0], range(100))
    for _ in range(3):
        reindex(shop.store, shop.path, rebuild=True)
    assert sorted(path.name[-1] for path in shop.path.glob("generation-*")) == ["3", "4"]
    assert same_hits(held.rerank(data.queries[0], range(100)), expected)


@pytest.mark.parametrize("labels", [None, "tags"])
def test_readers_go_on_during_refreshes(shop, data, labels):
    searcher, done, deleted = Searcher(shop.store, shop.path), threading.Event(), [0]

    def read(query):
        sizes = set()
        while not done.is_set():
            gone = deleted[0]
            hits = searcher.search(query, 20)
            assert len(hits) == 20
            assert hits.ids.min() >= gone
            sizes.add(len(Index.load(shop.path)))
            done.wait(0.02)
        return sizes

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read, query) for query in data.queries[:3]]
        try:
            for gone in range(50, 250, 50):
                shop.table.delete(f"id < {gone}")
                deleted[0] = gone
                reindex(shop.store, shop.path, labels=labels)
        finally:
            done.set()
    assert all(len(reader.result()) > 1 for reader in readers)
    assert len(searcher.index) == 400


def test_a_dry_run_estimates_and_writes_nothing(tmp_path):
    store = ArrayStore(large().vectors)
    estimate = reindex(store, tmp_path / "index", dry_run=True).estimate
    assert not (tmp_path / "index").exists()
    reindex(store, tmp_path / "index")
    assert 1 <= estimate.index_disk / sum(path.stat().st_size for path in tmp_path.rglob("*.npy")) < 1.4


def test_a_build_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    huge = ArrayStore(np.broadcast_to(np.ones(16_000, np.float32), (30_000_000, 16_000)), metric="l2")
    with pytest.raises(InputError, match=r"needs about .* of memory"):
        reindex(huge, tmp_path / "index", parts=1)
    with pytest.raises(InputError, match=r"needs about .* of disk space"):
        reindex(huge, tmp_path / "index")

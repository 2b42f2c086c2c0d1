import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, InputError, QuerySettings, Searcher, reindex
from tests.support import clusters, cosine_order, hnsw_index, large, same_hits


@pytest.fixture
def searcher(shop):
    return Searcher(shop.store, shop.path)


def test_every_way_of_asking_gives_one_order(searcher, data):
    batch = searcher.search_batch(data.queries, 40)
    for query, hits in zip(data.queries[:8], batch, strict=False):
        assert same_hits(searcher.search(query, 40), hits)
        assert same_hits(searcher.search(query, 10, offset=30), hits[30:])
        assert same_hits(searcher.search(query, 40, columns=["price"]), hits)
        assert same_hits(searcher.search(query, 37, exclude=hits.ids[:3]), hits[3:])
        assert same_hits(searcher.search(query, 40, explain=True), hits)


@pytest.mark.parametrize(("where", "passes"), [("price < 20", 20), ("price = 0", 1), ("price < 0", 0)])
def test_a_filter_keeps_the_order_of_the_rows_that_pass(searcher, data, where, passes):
    for query in data.queries[:4]:
        everything = searcher.search(query, 600).ids
        assert (
            searcher.search(query, 10, where).ids.tolist()
            == everything[everything % 100 < passes][:10].tolist()
        )


def test_results_carry_the_rows_own_columns(searcher, data):
    hits = searcher.search(data.queries[0], 5)
    table = hits.to_arrow()
    assert table.column_names == ["id", "price", "tags", "_distance", "_plain_distance"]
    assert table["price"].to_pylist() == (hits.ids % 100).tolist()
    named = searcher.search(data.queries[0], 3, columns=["price"], offset=2)
    assert named.to_arrow().equals(table.drop_columns("tags")[2:])
    assert [row["columns"] for row in named.to_list()] == table.select(["price"])[2:].to_pylist()
    with pytest.raises(InputError, match=r"no column 'colour'.*price"):
        searcher.search(data.queries[0], columns=["colour"])


def test_search_by_id_leaves_the_row_out(searcher, data):
    assert same_hits(searcher.search_by_id(7, 5), searcher.search(data.vectors[7], 6)[1:])
    with pytest.raises(InputError, match="no row with the id 9999"):
        searcher.search_by_id(9999)


def test_plain_order_follows_a_changed_store(shop, data):
    shop.table.delete("id < 300")
    hits = Searcher(shop.store, shop.path, settings=QuerySettings(plain_weight=1)).search(data.queries[0], 20)
    assert hits.ids.tolist() == (300 + cosine_order(data.vectors[300:], data.queries[0])[:20]).tolist()


@pytest.mark.parametrize("labels", [None, "tags"])
def test_new_rows_take_their_share_of_a_page(shop, data, labels):
    reindex(shop.store, shop.path, labels=labels)
    searcher, more = (
        Searcher(shop.store, shop.path),
        data.vectors[::10] + clusters(60, spread=1, classes=1).vectors / 9,
    )
    shop.table.add(arrow_rows(more, 1000 + np.arange(60)))
    shop.table.optimize()
    before = np.mean([hits.ids >= 1000 for hits in searcher.search_batch(data.queries, 20)])
    reindex(shop.store, shop.path)
    after = np.mean([hits.ids >= 1000 for hits in searcher.search_batch(data.queries, 20)])
    assert 0.6 * after < before < 1.5 * after


def test_an_index_of_another_collection_is_refused(shop, data, tmp_path):
    others = {
        "same id and vector": LanceDBStore(
            lance_table(tmp_path / "a", clusters(seed=1).vectors), metric="cosine"
        ),
        "dimension 16": LanceDBStore(lance_table(tmp_path / "b", data.vectors[:, :8]), metric="cosine"),
        "its metric is cosine": LanceDBStore(shop.table, metric="l2"),
    }
    for reason, store in others.items():
        for use in (Searcher, reindex):
            with pytest.raises(InputError, match=f"another collection.*{reason}"):
                use(store, shop.path)
    with pytest.raises(InputError, match="Wrap it in an adapter"):
        Searcher(shop.table, shop.path)


def test_an_index_built_in_memory_serves_a_store(shop, searcher, index, data):
    assert (
        Searcher(shop.store, index).search(data.queries[0]).ids.tolist()
        == searcher.search(data.queries[0]).ids.tolist()
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_a_large_index_finds_its_own_candidates(tmp_path, labelled):
    vectors, classes, queries, wanted = large()
    vectors[1000:1005] = vectors[0]
    store = HnswlibStore(hnsw_index(vectors, 5 + np.arange(9000)))
    for label in range(5005, 5100):
        store.mark_deleted(label)
    reindex(
        store, tmp_path, labels={5 + row: classes[row] for row in range(2000, 2500)} if labelled else None
    )
    searcher = Searcher(store, tmp_path)
    assert Index.load(tmp_path).contents.search_graph.beam_width > 0
    assert [hits.ids[0] for hits in searcher.search_batch(vectors[6000:], 1)] == list(range(6005, 9005))
    found = searcher.search_batch(queries, 20)
    assert np.mean([classes[hits.ids - 5] == label for hits, label in zip(found, wanted, strict=True)]) > 0.8
    for query, hits in zip(queries[:20], found, strict=False):
        assert same_hits(searcher.search(query, 20), hits)
        assert searcher.search(query, 20, lambda id_: True).ids.tolist() == hits.ids.tolist()
    few = {7000, 7001, 8000, 5010}
    assert set(searcher.search(queries[0], 10, iter(few)).ids.tolist()) == few - {5010}
    assert len(searcher.search(queries[0], 10, lambda id_: id_ % 1000 == 1)) == 9

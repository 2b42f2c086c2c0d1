import shutil

import lancedb
import numpy as np
import pyarrow as pa
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.contract import StoreContract
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import InputError, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.store import Condition
from tests.support import clusters, handwritten_sql

AWKWARD = [
    "o'brien",
    'say "hi"',
    "x') OR ('1'='1",
    "a\\'b",
    "back\\",
    "café",
    "007",
    "7",
    "",
    " padded ",
    "100%",
    "🙂",
]


class TestContract(StoreContract):
    has_versions = True

    def create(self, folder, ids, vectors, metric):
        return LanceDBStore(lance_table(folder / "db", vectors, ids), metric=metric)

    def create_approximate(self, folder, ids, vectors):
        table = lance_table(folder / "db", vectors[:280], ids[:280])
        table.create_index("vector", config=lancedb.index.IvfPq(num_sub_vectors=1))
        for rows in np.split(np.arange(280, 300), 4):
            table.add(arrow_rows(vectors[rows], ids[rows]))
        return LanceDBStore(table)

    def create_with_columns(self, folder, ids, vectors, columns):
        named = dict(zip(columns.column_names, columns.columns, strict=True))
        return LanceDBStore(lance_table(folder / "db", vectors, ids, **named), metric="cosine")

    def own_rows(self, store, condition):
        prefix = {"day": "date ", "moment": "timestamp "}.get(condition.column, "")
        rows = store.table.search().where(handwritten_sql(condition, prefix)).limit(None).to_arrow()
        return rows["id"].to_pylist()

    def set_text(self, store, id_, text):
        store.table.update(f"id = {id_}", {"word": text})

    def delete(self, store, ids):
        store.table.delete(f"id IN {tuple(ids.tolist())}")

    def upsert(self, store, ids, vectors):
        merge = store.table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        merge.execute(arrow_rows(vectors, ids))


@pytest.mark.parametrize(
    "ids",
    [AWKWARD, pa.array([2**64 - 1 - n for n in range(12)], pa.uint64()), pa.array(range(-6, 6), pa.int8())],
)
def test_ids_come_back_exactly_and_never_alter_a_filter(tmp_path, data, ids):
    table = lance_table(tmp_path / "mes données", data.vectors[:12], ids, price=range(12))
    reindex(store := LanceDBStore(table), tmp_path / "índice 1")
    searcher, ids = Searcher(store, tmp_path / "índice 1"), table.to_arrow()["id"].to_pylist()
    table.delete("price = 11")
    assert [searcher.search(vector, 1).to_arrow()["id"][0].as_py() for vector in data.vectors[:11]] == ids[
        :11
    ]
    assert set(searcher.search(data.queries[0], 12, "price < 2 OR price > 8").ids.tolist()) == {
        *ids[:2],
        *ids[9:11],
    }
    for id_ in ids[:11]:
        assert searcher.search(
            data.queries[0], 5, store.compile_filter([Condition("id", "=", id_)])
        ).ids.tolist() == [id_]


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.float16(), 16),
        pa.list_(pa.float64(), 16),
        pa.list_(pa.float32()),
        pa.large_list(pa.float64()),
    ],
)
def test_other_column_types(tmp_path, data, kind):
    rows = pa.table({"key": range(600), "embedding": arrow_rows(data.vectors)["vector"].cast(kind)})
    store = LanceDBStore(
        lancedb.connect(tmp_path).create_table("rows", rows, schema=rows.schema), id_column="key"
    )
    reindex(store, tmp_path / "index")
    assert Searcher(store, tmp_path / "index").search(data.vectors[5], 3, "key < 50").ids[0] == 5


def test_stable_row_ids_stand_in_for_an_id_column(tmp_path, data):
    rows, options = (
        arrow_rows(data.vectors, price=range(600)).drop_columns("id"),
        {"new_table_enable_stable_row_ids": "true"},
    )
    table = lancedb.connect(tmp_path, storage_options=options).create_table("rows", rows)
    reindex(store := LanceDBStore(table), tmp_path / "index")
    table.delete("price < 100")
    table.optimize()
    assert Searcher(store, tmp_path / "index").search(data.vectors[300], 1).to_arrow()[
        "price"
    ].to_pylist() == [300]
    assert reindex(store, tmp_path / "index").changed == 0


def test_the_recipe_for_adding_ids_works(tmp_path, data):
    table = lancedb.connect(tmp_path).create_table("rows", arrow_rows(data.vectors).drop_columns("id"))
    with pytest.raises(InputError, match="add_columns") as caught:
        LanceDBStore(table)
    eval(str(caught.value).split("run: ")[1].split(", and give")[0], {"table": table, "pyarrow": pa})
    assert reindex(LanceDBStore(table), tmp_path / "index").rows == 600


def test_the_index_sets_the_metric_and_pages_stay_full(tmp_path):
    vectors = clusters(3000).vectors
    table = lance_table(tmp_path, vectors)
    assert LanceDBStore(table).metric == "l2"
    table.create_index("vector", config=lancedb.index.IvfFlat(distance_type="cosine", num_partitions=100))
    assert LanceDBStore(table).metric == "cosine"
    assert len(LanceDBStore(table).search(vectors[:1], 2500)[0]) == 2500
    with pytest.raises(InputError, match="contradicts"):
        LanceDBStore(table, metric="l2")


def test_writes_by_other_handles_show_at_once_and_a_checkout_stays_put(shop):
    other, pinned = (lancedb.connect(shop.address.parent).open_table("rows") for _ in range(2))
    pinned.checkout(1)
    for gone in range(20):
        other.delete(f"id = {gone}")
        assert shop.store.count() == 599 - gone
    assert (shop.table.version, LanceDBStore(pinned).count()) == (1, 600)


def test_a_table_that_is_dropped_and_made_again_is_not_trusted(shop, data):
    searcher = Searcher(shop.store, shop.path)
    shutil.rmtree(shop.address)
    with pytest.raises(StoreUnavailableError):
        searcher.search(data.queries[0])
    lance_table(shop.address.parent, data.vectors[::-1])
    assert searcher.search(data.vectors[0]).ids[0] == 599


def test_mistakes_are_named(shop, tmp_path, data):
    database = lancedb.connect(tmp_path / "other")
    several = pa.table(
        {"id": [1], "vector": pa.array([[[1, 2], [3, 4]]], pa.list_(pa.list_(pa.float32(), 2)))}
    )
    mistakes = {
        "no column 'key'.*id, vector, price, tags": lambda: LanceDBStore(shop.table, id_column="key"),
        "no column 'embedding'.*id, vector": lambda: LanceDBStore(shop.table, vector_column="embedding"),
        "lists of numbers": lambda: LanceDBStore(shop.table, vector_column="tags"),
        "multivector": lambda: LanceDBStore(database.create_table("several", several)),
        "duplicate": lambda: reindex(
            LanceDBStore(lance_table(tmp_path, data.vectors[:2], [4, 4])), tmp_path / "i"
        ),
        "filter.*colour": lambda: Searcher(shop.store, shop.path).search(data.queries[0], where="colour = 1"),
    }
    for message, call in mistakes.items():
        with pytest.raises(InputError, match=message):
            call()
    assert np.array_equal(shop.table.to_arrow()["vector"].to_pylist(), data.vectors)


def test_fields_of_structs_serve_as_ids_and_vectors(tmp_path, data):
    rows = arrow_rows(data.vectors)
    table = lancedb.connect(tmp_path).create_table("rows", pa.table({"item": rows.to_struct_array()}))
    reindex(store := LanceDBStore(table, "item.id", "item.vector"), tmp_path / "index")
    searcher, hook = Searcher(store, tmp_path / "index"), LPMTReranker(tmp_path / "index")
    table.add(pa.table({"item": arrow_rows(data.queries[:1], [900]).to_struct_array()}))
    assert searcher.search(data.queries[0], 3, "item.id > 5", columns=["item.id"])[0].columns == {
        "item.id": 900
    }
    found = table.search(data.vectors[4], vector_column_name="item.vector").rerank(
        *hook.bind(data.vectors[4])
    )
    assert found.to_list()[0]["item"]["id"] == 4


def test_a_column_that_is_rewritten_in_place_is_seen(tmp_path, data, patient_queries):
    table = lance_table(tmp_path, data.vectors, price=np.zeros(600))
    table.create_index("id", config=lancedb.index.BTree())
    reindex(store := LanceDBStore(table), tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    table.merge_insert("id").when_matched_update_all().execute(arrow_rows(data.queries[:1], [8]))
    assert searcher.search(data.queries[0])[0][::2][:2] == (8, 0)


def test_packed_bits_and_a_write_buffer_are_refused_with_the_cause(tmp_path, data):
    with pytest.raises(InputError, match="Hamming"):
        LanceDBStore(lance_table(tmp_path / "bits", np.packbits(data.vectors > 0, axis=1)))
    rows = arrow_rows(data.vectors)
    keyed = rows.cast(rows.schema.set(0, pa.field("id", pa.int64(), nullable=False)))
    (table := lancedb.connect(tmp_path).create_table("rows", keyed)).set_unenforced_primary_key("id")
    store = LanceDBStore(table)
    table.enable_rte(lancedb.RTEWriteSpec.unsharded())
    with pytest.raises(InputError, match="enable_rte"):
        reindex(store, tmp_path / "index")


@pytest.mark.parametrize(
    "where", ["price = 'Not found: (IO) object store'", "1 / (price - 50) > 0", "price <"]
)
def test_a_filter_that_fails_is_the_callers_mistake_whatever_it_says(shop, data, where):
    with pytest.raises(InputError, match="filter"):
        Searcher(shop.store, shop.path).search(data.queries[0], 10, where)


def test_renamed_columns_repeated_ids_and_null_ids_are_followed(tmp_path, data, patient_queries):
    other = data.vectors.copy()
    other[:20] = data.queries[:20]
    table = lance_table(tmp_path, data.vectors, other=arrow_rows(other)["vector"])
    reindex(store := LanceDBStore(table), tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    table.add(arrow_rows(data.queries[20:22], [107, None]))
    assert searcher.search(data.queries[20]).ids[0] == 107
    assert len(searcher.search(data.queries[21], 10, "true")) == 10
    table.delete("other IS NULL")
    assert searcher.search(data.vectors[107]).ids[0] == 107
    table.alter_columns({"path": "vector", "rename": "old"})
    table.alter_columns({"path": "other", "rename": "vector"})
    assert [hits.ids[0] for hits in searcher.search_batch(data.queries[:20])] == list(range(20))


def test_a_lossy_index_costs_a_filtered_query_none_of_its_rows(tmp_path):
    vectors, _, queries, _ = clusters(3000)
    (table := lance_table(tmp_path, vectors)).create_index(
        "vector", config=lancedb.index.IvfPq(num_sub_vectors=2)
    )
    reindex(store := LanceDBStore(table), tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    for query in queries[:5]:
        pages = [searcher.search(query, 20, "id % 2 = 0", offset=offset).ids for offset in range(0, 100, 20)]
        everything = searcher.search(query, 400).ids
        assert np.concatenate(pages).tolist() == everything[everything % 2 == 0][:100].tolist()


@pytest.mark.parametrize(("metric", "codec"), [("cosine", "float32"), ("l2", "int8")])
def test_a_vector_column_that_is_cast_is_the_same_collection(tmp_path, metric, codec):
    vectors = clusters(100, dimension=512).vectors
    table = lance_table(tmp_path, vectors)
    reindex(LanceDBStore(table, metric=metric), tmp_path / "index", settings={"codec": codec})
    table.alter_columns({"path": "vector", "data_type": pa.list_(pa.float16(), 512)})
    store = LanceDBStore(table, metric=metric)
    assert Searcher(store, tmp_path / "index").search(vectors[5]).ids[0] == 5
    report = reindex(store, tmp_path / "index")
    assert (report.rows, report.added, report.changed > 0) == (100, 0, True)
    other = lance_table(tmp_path / "other", clusters(100, dimension=512, seed=1).vectors)
    with pytest.raises(InputError, match="another collection"):
        reindex(LanceDBStore(other, metric=metric), tmp_path / "index")

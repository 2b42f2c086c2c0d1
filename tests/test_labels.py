"""``reindex`` with labels, and searching the learned space."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Index, InputError, QuerySettings, Searcher, reindex
from tests.support import files_of, quietly_tagged

VECTORS, MATRIX, QUERIES = quietly_tagged(500)
TAGS = [[name for name, carried in zip("abcd", row, strict=True) if carried] for row in MATRIX]
FIXED = QuerySettings(plain_weight=0.5)


def agreement(found):
    return np.mean(
        [
            np.sign(VECTORS[hits.ids, :2]) == np.sign(query[:2])
            for hits, query in zip(found, QUERIES, strict=True)
        ]
    )


def model_of(path):
    return Index.load(path).contents.learned.encoder.digest()


@pytest.fixture
def store(tmp_path):
    some = [tags if row % 5 == 0 else None for row, tags in enumerate(TAGS)]
    columns = {
        "tags": TAGS,
        "some": some,
        "text": [" ; ".join(tags) for tags in TAGS],
        "price": np.arange(500),
    }
    return LanceDBStore(lance_table(tmp_path / "db", VECTORS, **columns), metric="cosine")


def test_search_follows_the_tags_even_from_a_fifth_of_the_rows(store, tmp_path):
    reindex(store, path := tmp_path / "index")
    searcher = Searcher(store, path)
    assert agreement(searcher.search_batch(QUERIES)) < 0.6
    assert reindex(store, path, labels="some").labelled_rows == 100
    assert agreement(searcher.search_batch(QUERIES)) > 0.8
    assert searcher.search(VECTORS[3]).ids[0] == 3
    assert sorted(searcher.search(QUERIES[0], 10, "price < 4").ids) == [0, 1, 2, 3]
    hook = LPMTReranker(path, top_k=10)
    rows = store.table.search(QUERIES[0]).limit(500).rerank(*hook.bind(QUERIES[0])).to_arrow()
    assert rows["id"].to_pylist() == searcher.search(QUERIES[0]).ids.tolist()


def test_every_form_of_labels_gives_one_model(store, tmp_path):
    frame = pd.DataFrame({"id": range(500), "tags": TAGS})[::-1]
    frame.to_parquet(tmp_path / "tags.parquet")
    frame.to_json(tmp_path / "tags.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "tags.csv")
    pd.DataFrame(MATRIX, columns=list("abcd")).to_csv(tmp_path / "matrix.csv", index_label="id")
    files = [tmp_path / name for name in ("tags.parquet", "tags.jsonl", "tags.csv", "matrix.csv")]
    models = set()
    for labels in ("tags", "text", TAGS, MATRIX, sparse.csr_matrix(MATRIX), dict(enumerate(TAGS)), *files):
        reindex(store, tmp_path / "index", labels=labels, rebuild=True, query_settings=FIXED)
        models.add(model_of(tmp_path / "index"))
    assert len(models) == 1


def test_a_refresh_keeps_the_model_until_labels_are_given(store, tmp_path):
    reindex(store, path := tmp_path / "index", labels="tags")
    model = model_of(path)
    assert reindex(store, path, labels="tags").action == "unchanged"
    store.table.delete("id < 50")
    assert (reindex(store, path).deleted, model_of(path)) == (50, model)
    reindex(store, path, labels="tags")
    assert model_of(path) != model


def test_the_blend_is_chosen_unless_it_is_named(store, tmp_path):
    def saved(labels, **changes):
        return reindex(store, tmp_path / "index", labels=labels, query_settings=changes).query_settings

    assert saved("some", plain_weight=0.123).plain_weight == 0.123
    chosen = saved("tags", candidates=30)
    assert chosen.candidates == 30
    assert chosen.plain_weight != 0.123


def test_nan_of_any_width_means_unlabelled(store, tmp_path):
    labels = [np.float32("nan"), float("nan"), pd.NA, *TAGS[3:]]
    assert reindex(store, tmp_path / "index", labels=labels, query_settings=FIXED).labelled_rows == 497


def test_the_learned_vectors_can_be_written_for_native_search(store, tmp_path):
    reindex(store, path := tmp_path / "index", labels="tags", write_column="learned")
    before = files_of(tmp_path / "db")
    reindex(store, path, write_column="learned")
    assert files_of(tmp_path / "db") == before
    store.table.checkout_latest()
    store.table.add(arrow_rows(QUERIES[:1], [900]))
    reindex(store, path, write_column="learned")
    store.table.checkout_latest()
    native = store.table.search(Index.load(path).encode(QUERIES[0]), vector_column_name="learned").limit(10)
    expected = Searcher(store, path, settings=QuerySettings(plain_weight=1)).search(QUERIES[0])
    assert native.to_arrow()["id"].to_pylist() == expected.ids.tolist()
    assert np.array_equal(store.table.to_arrow()["vector"].to_pylist()[:500], VECTORS)
    for name, labels in (("vector", None), ("learned", "some")):
        with pytest.raises(InputError, match="already exists"):
            reindex(store, path, labels=labels, write_column=name)
    with pytest.raises(InputError, match="'learned' holds the vectors of the index's present model"):
        reindex(store, path, labels="some")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 500, "same label"),
        ({1: "a", 2: "b"}, "Too few labelled rows"),
        ({9000: "a", 9001: "b"}, "None of the labels' ids"),
        (TAGS[:10], "labels for 10 rows"),
        ("colour", "no column 'colour'.*tags"),
        ("missing.csv", "Cannot read"),
    ],
)
def test_unusable_labels_are_named_and_nothing_is_lost(store, tmp_path, labels, message):
    reindex(store, tmp_path / "index")
    with pytest.raises(InputError, match=message):
        reindex(store, tmp_path / "index", labels=labels)
    assert len(Index.load(tmp_path / "index", verify=True)) == 500


def test_ids_that_only_look_alike_are_told_apart():
    with pytest.raises(InputError, match=r"e\\u03010.*\\xe90.*Unicode form"):
        Index.build(VECTORS[:2], ["\xe90", "\xe91"], labels={"e\u03010": "a", "e\u03011": "b"})


@pytest.mark.parametrize("codec", ["float32", "int8"])
def test_a_copy_comes_before_the_near_duplicates_of_its_row(codec, tmp_path):
    vectors = np.repeat(VECTORS[:200], 3, axis=0)
    vectors += 1e-4 * np.random.default_rng(0).standard_normal(vectors.shape, np.float32)
    labels = np.repeat(MATRIX[:200], 3, axis=0)
    reindex(ArrayStore(vectors[:570]), tmp_path, labels=labels[:570], settings={"codec": codec})
    searcher = Searcher(ArrayStore(vectors), tmp_path)
    searcher.catch_up()
    assert searcher.index.uses_ilia
    assert [hits.ids[0] for hits in searcher.search_batch(vectors, 1)] == list(range(600))

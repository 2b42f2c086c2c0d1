"""Keywords follow writes, jobs and rebuilds, and are never lost without a word."""

import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, IndexFileError, InputError, LPMTError, QuerySettings, Searcher, reindex
from lpmt_plugin.build.catching_up import LiveIndex
from tests.keywords.corpus import QUERIES, TEXTS, VECTORS
from tests.support import cosine_order, hnsw_index

QUERY = QUERIES[0]
BY_ID = dict(enumerate(TEXTS))


def holders(searcher, text):
    hits = searcher.search(QUERY, 20, text=text, explain=True, settings=QuerySettings(keyword_weight=1))
    return {each.id for each in hits.explanations if each.terms}


@pytest.fixture
def table(tmp_path):
    table = lance_table(tmp_path / "db", VECTORS, text=TEXTS)
    reindex(LanceDBStore(table), tmp_path / "index", text="text")
    return table


@pytest.mark.usefixtures("patient_queries")
def test_written_edited_and_deleted_texts_reach_a_searcher_and_then_the_job(table, tmp_path):
    store = LanceDBStore(table)
    live = Searcher(store, tmp_path / "index")
    for number in range(12):
        table.add(arrow_rows(QUERIES[number : number + 1], [600 + number], text=[f"walrus W{number}00"]))
        assert holders(live, "walrus") == set(range(600, 601 + number))
    table.update("id = 7", {"text": "narwhal"})
    table.update("id = 601", {"text": "narwhal"})
    table.update("id = 8", values_sql={"text": "NULL"})
    table.delete("id IN (9, 602)")

    def check(searcher):
        assert holders(searcher, "narwhal") == {7, 601}
        assert holders(searcher, "ZX4007 ZX4008 ZX4009 W100 W200 W300 ZX4010") == {603, 10}

    check(live)
    report = reindex(store, tmp_path / "index")
    assert (report.action, report.added, report.changed, report.deleted) == ("refreshed", 11, 2, 1)
    assert (report.text_rows, report.delta_rows > 0) == (609, True)
    check(Searcher(store, Index.load(tmp_path / "index")))
    assert reindex(store, tmp_path / "index", text="text").action == "unchanged"
    for options in ({"compact": True}, {"rebuild": True}):
        assert reindex(store, tmp_path / "index", **options).delta_rows == 0
        check(Searcher(store, tmp_path / "index"))


def test_a_searcher_that_is_behind_scores_the_texts_that_the_store_has_now(table, tmp_path, monkeypatch):
    searcher = Searcher(LanceDBStore(table), tmp_path / "index")
    monkeypatch.setattr(LiveIndex, "at", lambda own, *_: own.state._replace(version=None))
    near, far = searcher.search(QUERY, 600).ids[[30, -1]].tolist()
    table.update(f"id = {far}", {"text": "redacted"})
    table.update(f"id = {near}", {"text": "walrus"})
    table.add(arrow_rows(QUERY[None] + 0.1, [600], text=["walrus"]))
    assert far not in searcher.search(QUERY, text=f"ZX{4000 + far}").ids
    assert holders(searcher, f"walrus ZX{4000 + far}") == {near, 600}


def test_texts_that_were_given_by_id_stay_with_their_vectors(tmp_path):
    reindex(ArrayStore(VECTORS), tmp_path, text=BY_ID)
    vectors = np.vstack([VECTORS, QUERIES[:2]])
    vectors[7] = QUERIES[3]
    store = ArrayStore(vectors)
    report = reindex(store, tmp_path)
    assert "3 new or changed rows have no keywords" in report.notes[0]
    for options in ({}, {"compact": True}, {"rebuild": True}, {"settings": {"links": 8}}):
        assert reindex(store, tmp_path, **options).text_rows == 599
        assert holders(Searcher(store, tmp_path), "ZX4007 ZX4008") == {8}
    samples = Index.load(tmp_path).contents.text_samples()
    assert (len(samples), samples.items() <= BY_ID.items()) == (8, True)

    report = reindex(store, tmp_path, text=BY_ID | {600: "walrus", 8: None})
    assert (report.action, report.changed) == ("refreshed", 3)
    assert holders(Searcher(store, tmp_path), "ZX4007 ZX4008 walrus") == {7, 600}


def test_a_deleted_rows_sample_text_leaves_the_index(tmp_path):
    reindex(ArrayStore(VECTORS), tmp_path, text=BY_ID)
    row, text = Index.load(tmp_path).contents.text_samples().popitem()
    assert text in (tmp_path / "manifest.json").read_text()
    ids = np.delete(np.arange(600), row)
    reindex(ArrayStore(VECTORS[ids], ids), tmp_path)
    assert text not in (tmp_path / "manifest.json").read_text()


def test_long_texts_and_new_texts_give_samples_too(tmp_path):
    texts = {row: f"{text} " * 900 for row, text in enumerate(TEXTS[:100])}
    reindex(ArrayStore(VECTORS[:100]), tmp_path, text=texts)
    first = Index.load(tmp_path).contents.text_samples()
    assert (len(first), max(map(len, first.values()))) == (8, 8000)
    ids = np.delete(np.arange(100), list(first))
    assert reindex(ArrayStore(VECTORS[ids], ids), tmp_path, text=texts).delta_rows == 8
    assert len(Index.load(tmp_path).contents.text_samples()) == 8


def test_a_row_that_is_restored_has_its_text_again(tmp_path):
    index = hnsw_index(VECTORS)
    reindex(store := HnswlibStore(index), tmp_path, text=BY_ID)
    searcher = Searcher(store, tmp_path)
    for write, expected in ((index.mark_deleted, set()), (index.unmark_deleted, {7})) * 2:
        write(7)
        searcher.catch_up()
        assert holders(searcher, "ZX4007") == expected


@pytest.mark.parametrize("rows", [0, 5])
def test_an_index_that_starts_with_a_few_rows_finds_later_ones_by_their_words(tmp_path, rows):
    table = lance_table(tmp_path, VECTORS[:5], text=TEXTS[:5])
    table.delete(f"id >= {rows}")
    reindex(store := LanceDBStore(table), tmp_path / "index", text="text")
    searcher = Searcher(store, tmp_path / "index")
    for start, stop in ((5, 8), (8, 300), (300, 600)):
        table.add(arrow_rows(VECTORS[start:stop], np.arange(start, stop), text=TEXTS[start:stop]))
        searcher.catch_up()
        assert holders(searcher, f"ZX4006 ZX{3999 + stop}") == {6, stop - 1}


def test_a_renamed_text_column_is_named_with_the_remedy(table, tmp_path):
    store = LanceDBStore(table)
    searcher = Searcher(store, tmp_path / "index")
    table.alter_columns({"path": "text", "rename": "body"})
    assert len(searcher.search(QUERY)) == 10
    for call in (
        searcher.check_health,
        lambda: holders(searcher, "a"),
        lambda: reindex(store, tmp_path / "index"),
    ):
        with pytest.raises(LPMTError, match="Reindex with the new column"):
            call()
    reindex(store, tmp_path / "index", text="body")
    assert holders(searcher, "ZX4007") == {7}


def test_keywords_are_not_lost_by_mistake(tmp_path):
    store = ArrayStore(VECTORS)
    reindex(store, tmp_path, text=BY_ID)
    with pytest.raises(InputError, match="leaves out 599 rows"):
        reindex(store, tmp_path, text={5: "only this"})
    for other in (VECTORS[::-1] + 1, VECTORS[:, :8]):
        with pytest.raises(InputError, match="neither kept nor read again"):
            reindex(ArrayStore(other), tmp_path, rebuild=True)
    with pytest.raises(InputError, match="cannot be combined"):
        reindex(store, tmp_path, text=BY_ID, drop_text=True)
    assert holders(Searcher(store, tmp_path), "ZX4007") == {7}
    assert reindex(store, tmp_path, drop_text=True).text_rows is None
    assert not Index.load(tmp_path).has_text
    assert reindex(store, tmp_path, text=BY_ID).text_rows == 600


@pytest.mark.parametrize("name", ["terms", "offsets", "rows", "counts", "lengths", "text_hashes"])
def test_damage_to_the_keywords_is_noticed_and_mended(table, tmp_path, name):
    (file,) = (tmp_path / "index").glob(f"*/keyword_{name}.npy")
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-2] + b"\xff\x7f")
    with pytest.raises(IndexFileError, match="damaged"):
        Index.load(tmp_path / "index")
    assert reindex(LanceDBStore(table), tmp_path / "index", rebuild=True).text_rows == 600


def test_keywords_in_a_bucket(s3):
    store = ArrayStore(VECTORS)
    reindex(store, s3.index, text=BY_ID)
    farthest = cosine_order(VECTORS, QUERY)[-1]
    reindex(store, s3.index, text=BY_ID | {farthest: "walrus"})
    assert Searcher(store, s3.index).search(QUERY, 1, text="walrus").ids.tolist() == [farthest]


def test_keywords_with_a_learned_space(tmp_path):
    store = ArrayStore(VECTORS, columns={"body": TEXTS, "side": (VECTORS[:, :2] > 0) @ [1, 2]})
    assert reindex(store, tmp_path, text="body", labels="side").uses_ilia
    assert Searcher(store, tmp_path).search(QUERY, 1, text="ZX4077").ids.tolist() == [77]

"""A rebuild keeps or refits what the user gave."""

import logging

import numpy as np
import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import ILIA, BuildSettings, Index, InputError, QuerySettings, Searcher, reindex
from tests.support import clusters, same_hits

VECTORS, CLASSES, QUERIES, _ = clusters(150, classes=3)
SETTINGS = BuildSettings(links=7, codec="int8")
QUERY_SETTINGS = QuerySettings(guard=False, plain_weight=0.35)


def table_store(folder, vectors, **columns):
    return LanceDBStore(lance_table(folder, vectors, **columns), metric="cosine")


def embedded_anew(dimension):
    return (VECTORS @ np.random.default_rng(0).normal(size=(16, dimension))).astype(np.float32)


def learned_of(path):
    return Index.load(path).contents.learned


def settings_of(path):
    index = Index.load(path)
    return index.settings, index.query_settings


@pytest.fixture
def store(tmp_path):
    return table_store(tmp_path / "db", VECTORS, kind=CLASSES)


@pytest.fixture
def path(store, tmp_path):
    given = {"settings": SETTINGS, "query_settings": QUERY_SETTINGS}
    reindex(store, tmp_path / "index", labels="kind", ilia=ILIA(kernel="linear"), **given)
    return tmp_path / "index"


@pytest.mark.parametrize("lost", [None, "vectors.npy", "ilia_basis.npy", "row_hashes.npy"])
def test_a_rebuild_answers_as_before_whichever_file_was_lost(store, path, lost):
    expected = Searcher(store, path).search(QUERIES[0], 50)
    if lost:
        (path / "generation-000001" / lost).unlink()
    report = reindex(store, path, rebuild=True)
    assert (report.action, report.uses_ilia) == ("built", True)
    assert bool(report.notes) == (lost in ("ilia_basis.npy", "row_hashes.npy"))
    assert settings_of(path) == (SETTINGS, QUERY_SETTINGS)
    assert same_hits(Searcher(store, path).search(QUERIES[0], 50), expected)


@pytest.mark.parametrize("dimension", [16, 20])
def test_new_vectors_get_a_new_model_from_the_same_column(path, tmp_path, dimension, caplog):
    before = learned_of(path)
    store = table_store(tmp_path / "new", embedded_anew(dimension), kind=CLASSES)
    with caplog.at_level(logging.WARNING, "lpmt_plugin"):
        assert reindex(store, path, rebuild=True).labelled_rows == 150
    assert "learned anew from the column 'kind'" in caplog.text
    assert learned_of(path).encoder.digest() != before.encoder.digest()
    assert learned_of(path).parameters["kernel"] == "linear"
    assert settings_of(path) == (SETTINGS, QUERY_SETTINGS)


def test_a_model_that_cannot_be_kept_or_refitted_stops_the_rebuild(store, path, tmp_path):
    vectors = embedded_anew(16)
    manifest = (path / "manifest.json").read_bytes()
    for other, reason in (
        (ArrayStore(vectors), "no labels in its column 'kind'"),
        (table_store(tmp_path / "none", vectors), "no labels in its column 'kind'"),
        (table_store(tmp_path / "unique", vectors, kind=np.arange(150)), "would not improve search"),
    ):
        with pytest.raises(InputError, match=f"{reason}.*--drop-model"):
            reindex(other, path, rebuild=True)
    assert (path / "manifest.json").read_bytes() == manifest

    reindex(store, path, labels=CLASSES, rebuild=True)
    with pytest.raises(InputError, match="records no column"):
        reindex(ArrayStore(vectors), path, rebuild=True)
    assert reindex(ArrayStore(vectors), path, labels=CLASSES, rebuild=True).uses_ilia

    (path / "manifest.json").unlink()
    (path / "manifest.json").write_text("{")
    with pytest.raises(InputError, match=r"manifest.*cannot be read"):
        reindex(store, path, rebuild=True)
    assert "defaults" in reindex(store, path, drop_model=True).notes[0]


@pytest.mark.parametrize(
    ("flag", "left"),
    [("drop_model", (SETTINGS, QuerySettings(guard=False))), ("reset", (BuildSettings(), QuerySettings()))],
)
def test_dropping_takes_a_flag_of_its_own(store, path, flag, left):
    assert not reindex(store, path, **{flag: True}).uses_ilia
    assert settings_of(path) == left


@pytest.mark.parametrize("walk", [BuildSettings.published(), BuildSettings(ranking="walk")])
def test_a_chosen_ranking_is_kept_until_other_settings_are_given(tmp_path, walk):
    store = ArrayStore(VECTORS[:40])
    reindex(store, tmp_path, settings=walk)
    reindex(store, tmp_path, rebuild=True)
    assert Index.load(tmp_path).settings == walk
    reindex(store, tmp_path, settings=BuildSettings(), rebuild=True)
    assert Index.load(tmp_path).settings == BuildSettings()

"""The int8 codec, against float arithmetic and against a float32 index."""

import re

import numba
import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from scipy.spatial.distance import cdist

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import BuildSettings, Index, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.distances import distances_to, squared_distances
from lpmt_plugin.kernels.arrays import frozen
from lpmt_plugin.kernels.tables import table
from tests.support import clusters, same_hits

INT8 = BuildSettings(codec="int8")


@pytest.mark.parametrize("dimension", [1, 7, 100, 1536])
def test_distances_between_codes_are_those_between_the_decoded_vectors(dimension):
    vectors = frozen(50 + np.random.default_rng(0).standard_normal((40, dimension), np.float32))
    codec = Codec.fit("int8", vectors)
    decoded = codec.decode(codes := frozen(codec.encode(vectors)))
    half_steps = np.abs(vectors - codec.centre).max(axis=1, keepdims=True) / 254
    assert (np.abs(decoded - vectors) <= half_steps + 1e-5).all()
    np.testing.assert_allclose(distances_to(codes, codes[0]), cdist(decoded[:1], decoded)[0], 1e-4, 1e-4)


@pytest.mark.skipif(not get_host_cpu_features().get("avx2"), reason="names AVX2 instructions")
def test_the_product_of_two_codes_compiles_to_integer_vector_instructions():
    # A kernel that came from the cache cannot be inspected, so this one is compiled anew with the same options.
    options = {name: value for name, value in squared_distances.targetoptions.items() if name != "nopython"}
    compiled = numba.njit(**options)(squared_distances.py_func)
    codes = frozen(Codec(frozen(np.zeros(64, np.float32))).encode(np.eye(4, 64, dtype=np.float32)))
    compiled(table(codes), np.arange(4, dtype=np.uint32), codes[0], out := np.empty(4, np.float32))
    np.testing.assert_allclose(out, [0, 2, 2, 2], atol=1e-6)
    assert re.search(r"(pmaddwd|vpdpwssd).*%[yz]mm", compiled.inspect_asm(compiled.signatures[0]))


def test_a_row_of_1536_dimensions_takes_at_most_2300_bytes(tmp_path):
    def size(rows):
        store = ArrayStore(clusters(rows, 1536).vectors)
        estimate = reindex(store, tmp_path / "none", dry_run=True).estimate.index_disk_by_codec["int8"]
        reindex(store, tmp_path / str(rows), settings=INT8)
        return np.array(
            [sum(file.stat().st_size for file in (tmp_path / str(rows)).rglob("*.npy")), estimate]
        )

    measured, estimated = (size(1500) - size(500)) / 1000
    assert measured <= 2300
    assert estimated == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_it_ranks_nearly_as_float32_does_and_keeps_the_invariants(data, metric, tmp_path):
    exact = Index.build(data.vectors, metric=metric)
    (built := Index.build(data.vectors, metric=metric, settings=INT8)).save(tmp_path)
    index, shared = Index.load(tmp_path, verify=True), []
    for query in data.queries:
        ten, hundred = (index.rerank(query, range(600), k) for k in (10, 100))
        assert same_hits(ten, hundred[:10])
        assert same_hits(ten, built.rerank(query, range(600), 10))
        assert (np.diff(hundred.distances) >= 0).all()
        true = cdist([query], data.vectors[hundred.ids], "cosine" if metric == "cosine" else "sqeuclidean")[0]
        np.testing.assert_allclose(hundred.plain_distances, true, rtol=0.03)
        shared.append(len(set(ten.ids) & set(exact.rerank(query, range(600), 10).ids)))
    assert np.mean(shared) > 9


@pytest.mark.parametrize("labelled", [False, True])
def test_an_exact_copy_comes_before_rows_with_the_same_code(data, labelled, tmp_path):
    noise = 1e-4 * np.random.default_rng(0).standard_normal((40, 16), np.float32)
    vectors = np.concatenate([data.vectors, data.vectors[:40] + noise])
    labels = np.concatenate([data.classes, data.classes[:40]]) if labelled else None
    options = {"settings": INT8, "query_settings": QuerySettings()}
    reindex(ArrayStore(vectors[:620]), tmp_path, labels=labels if labels is None else labels[:620], **options)
    store = ArrayStore(vectors)
    assert reindex(store, tmp_path).delta_rows == 20
    searcher, rows = Searcher(store, tmp_path), [*range(40), *range(600, 640)]
    assert [searcher.search(vectors[row]).ids[0] for row in rows] == rows
    assert {np.load(file).dtype.name for file in tmp_path.glob("*/*vectors.npy")} == {"int8"}


def test_writes_and_jobs_see_changes_smaller_than_a_step(data, tmp_path, patient_queries):
    store = LanceDBStore(rows := lance_table(tmp_path, data.vectors, shelf=np.arange(600) % 2), metric="l2")
    reindex(store, path := tmp_path / "index", settings=INT8)
    searcher = Searcher(store, path)
    found = searcher.search(data.queries[0], 10, "shelf = 1", settings=QuerySettings(plain_weight=1))
    true = cdist(data.queries[:1], data.vectors[found.ids], "sqeuclidean")[0]
    np.testing.assert_allclose(found.plain_distances, true, rtol=1e-5)  # the store gave these
    rows.add(arrow_rows(data.queries, 600 + np.arange(24), shelf=[0] * 24))
    assert [searcher.search(query).ids[0] for query in data.queries] == list(range(600, 624))
    rows.update("id = 3", {"vector": (data.vectors[3] + 1e-3).tolist()})
    report = reindex(store, path)
    assert (report.added, report.changed, Index.load(path).settings.codec) == (24, 1, "int8")


def test_a_change_of_codec_starts_from_the_stores_own_vectors(data, tmp_path, index):
    reindex(store := ArrayStore(data.vectors), tmp_path, settings={"codec": "int8"})
    reindex(store, tmp_path, settings={"codec": "float32"})
    assert same_hits(*(each.rerank(data.queries[0], range(600)) for each in (Index.load(tmp_path), index)))


@pytest.mark.parametrize("share", [0.05, 0.4])
def test_codes_that_cannot_tell_neighbours_apart_are_refused(share):
    vectors = clusters(1000, 32).vectors
    vectors[: int(share * 1000), 0] = 1000
    with pytest.raises(InputError, match="int8 codec is too coarse"):
        Index.build(vectors, metric="l2", settings=INT8)
    vectors[3:, 0] = 0
    assert len(Index.build(vectors, metric="l2", settings=INT8)) == 1000

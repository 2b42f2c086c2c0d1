"""A build in parts: its results against a whole build's, and how it resumes."""

import os
import signal
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

from benchmarks.building import graph_recall
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Index, InputError, Searcher, reindex
from lpmt_plugin.ann.neighbors import Neighbors, find_neighbors
from lpmt_plugin.build import keyword_index
from lpmt_plugin.graph.links import link_states
from lpmt_plugin.graph.states import embed_states, local_distributions
from lpmt_plugin.index_files.addresses import index_location
from lpmt_plugin.kernels.arrays import row_blocks
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.workspace import Workspace
from tests.support import large, run

DATA = large()
STORE = ArrayStore(DATA.vectors)


def checksums(path):
    return {name: file["checksum"] for name, file in index_location(path).manifest()["files"].items()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    reindex(STORE, path := tmp_path_factory.mktemp("undisturbed"), parts=4)
    return path


def test_the_local_stages_give_in_parts_what_they_give_whole():
    contents = Index.build(
        DATA.vectors[:3000], settings=BuildSettings(ranking="walk", whitening_rank=0)
    ).contents
    graph, settings, workspace = contents.graph, contents.settings, Workspace(Executor())
    neighbors, bounds = find_neighbors(graph.vectors, 16, Executor()), row_blocks(3000, 500)
    neighbors = Neighbors(graph.neighbors, neighbors.distances)

    local, beta = local_distributions(neighbors, bounds, settings, workspace)
    assert np.abs(local - graph.local_mass).sum(axis=1).mean() < 0.02
    np.testing.assert_allclose(beta, contents.measurements.graph_weights, atol=0.02)
    states = embed_states(graph.neighbors, graph.local_mass, bounds, settings, workspace)
    assert (states[0] == graph.state_nodes).all()
    assert (states[1] == graph.state_mass).all()
    links, _ = link_states(contents.live_graph.points, neighbors, states, bounds, settings, workspace)
    assert links.targets.tolist() == graph.link_targets.tolist()
    np.testing.assert_allclose(links.costs, graph.link_costs, rtol=1e-5)
    matrix = csr_array((links.costs, links.targets, links.offsets))
    assert (matrix != matrix.T).nnz == 0


@pytest.mark.parametrize("codec", ["float32", "int8"])
def test_every_row_of_a_divided_index_finds_itself(tmp_path, codec):
    reindex(STORE, tmp_path, parts=7, settings={"codec": codec})
    searcher = Searcher(STORE, tmp_path)
    assert len(searcher.index.contents.search_graph.centres) == 7
    assert graph_recall(searcher.index) > 0.98
    assert [hits.ids[0] for hits in searcher.search_batch(DATA.vectors, 1)] == list(range(9000))
    assert sorted(each.name for each in tmp_path.iterdir() if each.is_dir()) == ["generation-000001"]
    assert np.load(tmp_path / "generation-000001" / "neighbors.npy").shape == (9000, 16)


def test_near_copies_are_merged_in_parts_too(tmp_path):
    noise = np.random.default_rng(0).normal(scale=1e-4, size=(27_000, 24))
    store = ArrayStore(np.repeat(DATA.vectors, 3, axis=0) + noise)
    reindex(store, tmp_path, parts=4)
    searcher = Searcher(store, tmp_path)
    assert len(searcher.index.contents.graph.vectors) == pytest.approx(9000, rel=0.03)
    assert [set(hits.ids // 3) for hits in searcher.search_batch(DATA.vectors[:50], 3)] == [
        {row} for row in range(50)
    ]


def test_keywords_in_many_parts_score_as_in_one(tmp_path, monkeypatch):
    words = np.random.default_rng(0).zipf(1.3, size=(9000, 8)) % 5000
    ids = np.random.default_rng(0).permutation(9000)
    texts = {
        id_: " ".join(f"w{word}" for word in row[: id_ % 9])
        for id_, row in zip(ids.tolist(), words, strict=True)
    }
    whole = Index.build(DATA.vectors[:9000, :2], ids, text=texts).contents.keywords.segments[0]
    monkeypatch.setattr(keyword_index, "_PART_BYTES", 20_000)
    monkeypatch.setattr(keyword_index, "_MERGED_ENTRIES", 3000)
    totals = {}
    reindex(
        ArrayStore(DATA.vectors, ids),
        tmp_path,
        text=texts,
        progress=lambda stage, _, total: totals.update({stage: total}),
    )
    assert min(totals["keywords"], totals["merging keywords"]) > 4
    divided = Index.load(tmp_path).contents.keywords.segments[0]
    assert all(np.array_equal(*pair) for pair in zip(divided, whole, strict=True))


def stopped_build(store, path, at):
    def stop(*step):
        if step[:2] == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reindex(store, path, parts=4, progress=stop)


def steps_of_a_build(store, path):
    steps = []
    report = reindex(store, path, parts=4, progress=lambda *step: steps.append(step[:2]))
    return steps, report


def test_a_killed_build_resumes_from_its_finished_parts(tmp_path, undisturbed):
    np.save(tmp_path / "rows.npy", DATA.vectors)
    script = f"""
import os, sys, numpy
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import reindex
die = lambda *step: step[:2] == ("diffusion", 3) and os.kill(os.getpid(), {signal.SIGKILL:d})
reindex(ArrayStore(numpy.load(sys.argv[1])), sys.argv[2], parts=4, progress=die)"""
    assert (
        run(sys.executable, "-c", script, tmp_path / "rows.npy", tmp_path / "index").returncode
        == -signal.SIGKILL
    )
    steps, report = steps_of_a_build(STORE, tmp_path / "index")
    assert [done for stage, done in steps if stage == "neighbours"] == [4]
    assert [done for stage, done in steps if stage == "diffusion"] == [3, 4]
    assert "an earlier job had finished" in report.notes[0]
    assert checksums(tmp_path / "index") == checksums(undisturbed)
    assert not (tmp_path / "index" / "unfinished").exists()


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
@pytest.mark.parametrize("pattern", ["*.npy", "*.jsonl"])
def test_damaged_stages_are_worked_out_again(tmp_path, undisturbed, harm, pattern):
    stopped_build(STORE, tmp_path, ("links", 2))
    files = sorted((tmp_path / "unfinished").glob(pattern), key=lambda file: file.stat().st_mtime_ns)
    for file in files[-3:]:
        content = bytearray(file.read_bytes())
        content[-5] ^= 1
        file.write_bytes(content)
        if harm == "truncate":
            os.truncate(file, len(content) // 2)
        if harm == "remove":
            file.unlink()
    reindex(STORE, tmp_path, parts=4)
    assert checksums(tmp_path) == checksums(undisturbed)


def test_the_stages_of_other_rows_are_not_taken_up(tmp_path, undisturbed):
    changed = DATA.vectors.copy()
    changed[5] = DATA.queries[0]
    stopped_build(ArrayStore(changed), tmp_path, ("links", 2))
    steps, report = steps_of_a_build(STORE, tmp_path)
    assert ("neighbours", 0) in steps
    assert report.notes == ()
    assert checksums(tmp_path) == checksums(undisturbed)


def test_a_refused_job_leaves_the_stages_for_the_next(tmp_path):
    stopped_build(STORE, tmp_path, ("links", 2))
    with pytest.raises(InputError):
        reindex(STORE, tmp_path, text="no such column")
    assert ("neighbours", 0) not in steps_of_a_build(STORE, tmp_path)[0]


def test_a_build_for_a_bucket_resumes_too(s3, undisturbed):
    stopped_build(STORE, s3.index, ("links", 2))
    steps, _ = steps_of_a_build(STORE, s3.index)
    assert [done for stage, done in steps if stage == "links"] == [2, 3, 4]
    assert checksums(s3.index) == checksums(undisturbed)


def test_a_large_build_is_divided_by_itself(tmp_path):
    def planned(rows):
        store = ArrayStore(np.broadcast_to(np.ones(128, np.float32), (rows, 128)), metric="l2")
        return reindex(store, tmp_path / "index", dry_run=True, threads=2).estimate

    assert planned(100_000).parts == 1
    assert planned(10_000_000).parts > 50
    assert planned(10_000_000).memory < 4e9

import json
from functools import cache

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Index, IndexFileError, LPMTError, QuerySettings, Searcher
from lpmt_plugin.index_files.addresses import index_location
from lpmt_plugin.index_files.format import flatten, restore
from lpmt_plugin.index_files.manifest import FORMAT, describe_file, encode_manifest
from tests.support import large

VECTORS, CLASSES, QUERIES, _ = large(8300)
IDS = np.array([f"é{row}" for row in range(8300)], object)


@pytest.fixture(scope="module")
def everything():
    """An index with every kind of file: text ids, an ILIA model and search_graph."""
    return Index.build(
        VECTORS, IDS, labels=dict(zip(IDS[:100], CLASSES, strict=False)), query_settings=QuerySettings()
    )


@pytest.fixture
def path(everything, tmp_path):
    everything.save(tmp_path)
    for file in tmp_path.rglob("*.*"):
        file.chmod(0o644)
    return tmp_path


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def test_damage_to_each_file_is_named(path):
    files = [path / "manifest.json", *path.glob("generation-*/*")]
    assert len(files) > 25
    for file in files:
        content = file.read_bytes()
        for damaged, word in (
            (content[:-9], "truncated"),
            (content + b"0", "altered"),
            (flipped(content), "altered"),
        ):
            file.write_bytes(damaged)
            with pytest.raises(IndexFileError, match=f"{file.name} .*{word}"):
                Index.load(path)
        file.unlink()
        with pytest.raises(IndexFileError, match=f"{file.name} is missing"):
            Index.load(path)
        file.write_bytes(content)


def test_a_newer_format_says_so(path):
    (path / "manifest.json").write_text(json.dumps({**index_location(path).manifest(), "format": FORMAT + 1}))
    with pytest.raises(IndexFileError, match=r"newer.*Upgrade"):
        Index.load(path)


def resign(path, file, array):
    """Make the checksums match, so that queries meet the damage as they do while a large index is being verified."""
    manifest = index_location(path).manifest()
    manifest["files"][file.name] = describe_file(file, array)
    (path / "manifest.json").write_bytes(encode_manifest(manifest))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("noise", ["random", "zeros", "ones"])
def test_no_array_contents_can_crash_a_kernel(path, noise):
    random, store, refused = np.random.default_rng(0), ArrayStore(VECTORS, IDS), set()
    for file in sorted(path.glob("generation-*/*")):
        array = np.load(file)
        junk = (
            random.bytes(array.nbytes)
            if noise == "random"
            else bytes([255 * (noise == "ones")]) * array.nbytes
        )
        file.unlink()  # an earlier searcher may still read its mapping, which writing in place would cut short
        np.save(file, np.frombuffer(junk, array.dtype).reshape(array.shape))
        if junk != array.tobytes():
            with pytest.raises(IndexFileError, match=f"{file.name} was altered"):
                Index.load(path)
        resign(path, file, array)
        opened = cache(lambda: Index.load(path))  # opening may be refused too
        for call in (
            lambda index: index.rerank(QUERIES[0], IDS[:50], 500, expand=True, explain=True),
            lambda index: index.rerank(QUERIES[0], IDS[:50]),
            lambda index: index.rerank(QUERIES[0], IDS[:5], candidate_vectors=QUERIES[:5], explain=True),
            lambda index: Searcher(store, index).search(QUERIES[0], 50),
        ):
            try:
                hits = call(opened())
            except LPMTError:
                refused.add(file.stem)
            else:
                assert not np.isnan(hits.distances).any(), file.name
                assert set(hits.ids) <= set(IDS), file.name
        file.unlink()
        np.save(file, array)
        resign(path, file, array)
    # Zero is a node's number and a vector's value, so zeros are noticed in fewer arrays.
    noticed = {"ids", "id_offsets"}
    if noise != "zeros":
        noticed |= {"link_targets", "neighbors", "node_rows", "route_targets", "row_nodes", "state_nodes"}
        noticed |= {"vectors", "source_vectors", "whitening_axes", "ilia_basis", "ilia_projection"}
    assert noticed - refused == set()


def test_a_pickle_or_a_wrong_shape_is_refused(path):
    file = next(path.glob("generation-*/radii.npy"))
    for array in (np.array([print], object), np.zeros((3, 4), np.float32)):
        np.save(file, array)
        resign(path, file, array)
        with pytest.raises(IndexFileError, match="damaged"):
            Index.load(path)


def test_a_reader_stays_on_its_generation_if_the_next_is_damaged(everything, path, caplog):
    searcher = Searcher(ArrayStore(VECTORS, IDS), path)
    everything.save(path)
    (path / "generation-000002" / "radii.npy").unlink()
    assert searcher.search(VECTORS[9]).ids[0] == "é9"
    assert "Staying on generation 1" in caplog.text


def test_vectors_that_are_not_numbers_are_reported_and_never_returned(path):
    file = next(path.glob("generation-*/vectors.npy"))
    np.save(file, array := np.full_like(np.load(file), np.nan))
    resign(path, file, array)
    for weight in (0.1, 1):
        with pytest.raises(IndexFileError, match="damaged"):
            Index.load(path).rerank(QUERIES[0], IDS[:50], settings=QuerySettings(plain_weight=weight))


@pytest.mark.parametrize(
    ("name", "value", "transport"),
    [("state_mass", np.inf, "relaxed"), ("state_mass", -1, "exact"), ("spreads", np.nan, "relaxed")],
)
def test_impossible_numbers_are_reported(data, name, value, transport):
    built = Index.build(data.vectors[:100], settings=BuildSettings(transport=transport))
    description, arrays = flatten(built.contents)
    arrays[name] = arrays[name].copy()
    arrays[name][:, 1::2] = value
    with pytest.raises(IndexFileError, match="altered"):
        Index(restore(description, arrays)).rerank_batch(data.queries, [range(100)] * len(data.queries))

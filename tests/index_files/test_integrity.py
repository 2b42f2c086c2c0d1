"""No changed byte goes unnoticed, and published files cannot be overwritten."""

import os
import pickle
import shutil
import stat
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, IndexFileError, QuerySettings, Searcher, reindex
from lpmt_plugin.index_files import integrity, watching
from tests.support import clusters, eventually, files_of, same_hits

VECTORS, CLASSES, QUERIES, _ = clusters(2100, dimension=1024, queries=3)
IDS = np.array([f"é{row}" for row in range(2100)], object)
STORE = ArrayStore(VECTORS[10:], IDS[10:])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """An index of over 10 MB with text ids, an ILIA model and a delta."""
    path = tmp_path_factory.mktemp("original")
    labels = dict(zip(IDS[:100], CLASSES, strict=False))
    reindex(ArrayStore(VECTORS[:-20], IDS[:-20]), path, labels=labels, query_settings=QuerySettings())
    assert reindex(STORE, path).delta_rows == 30
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "index")


@pytest.fixture
def verification(monkeypatch):
    """Every index counts as large, and its verification in the background waits for this event."""
    allowed = threading.Event()
    verify = integrity.MappedFile.verify
    parent = os.getpid()

    def held_back(file):
        if threading.current_thread().name == "lpmt-verify" and os.getpid() == parent:
            allowed.wait(60)
        verify(file)

    monkeypatch.setattr(integrity, "SMALL_INDEX_BYTES", 0)
    monkeypatch.setattr(integrity, "OPENING_WAIT", 0)
    monkeypatch.setattr(integrity.MappedFile, "verify", held_back)
    yield allowed
    allowed.set()


def largest_file(folder):
    return max(folder.rglob("*.npy"), key=lambda file: file.stat().st_size)


def flip(file, position=None, mask=1):
    """Change one byte in place, by default in the middle, far from the ends that opening a large index checks."""
    position = file.stat().st_size // 2 if position is None else position
    file.chmod(0o644)
    with file.open("r+b") as opened:
        opened.seek(position)
        byte = opened.read(1)[0]
        opened.seek(position)
        opened.write(bytes([byte ^ mask]))


@contextmanager
def flipped(*arguments):
    flip(*arguments)
    yield
    flip(*arguments)


def ranking(index):
    return index.rerank(QUERIES[0], IDS[10:60], 500, expand=True)


def refuses(call):
    try:
        call()
    except IndexFileError:
        return True
    return False


def test_none_of_500_flipped_bytes_changes_a_ranking_silently(path):
    files = [path / "manifest.json", *sorted(path.rglob("*.npy"))]
    sizes = np.array([file.stat().st_size for file in files])
    assert sizes.sum() > 10 * 2**20
    expected = ranking(Index.load(path))
    random = np.random.default_rng(0)
    # Each file is hit five times, and the other flips fall evenly on all bytes.
    chosen = [
        *np.repeat(range(len(files)), 5),
        *random.choice(len(files), 500 - 5 * len(files), p=sizes / sizes.sum()),
    ]
    for number in chosen:
        file = files[number]
        with flipped(file, random.integers(sizes[number]), random.integers(1, 256)):
            if file.name == "manifest.json":  # its white space means nothing
                assert refuses(lambda: Index.load(path)) or same_hits(ranking(Index.load(path)), expected)
            else:
                with pytest.raises(IndexFileError, match=f"{file.name} was altered"):
                    Index.load(path)
    assert same_hits(ranking(Index.load(path)), expected)


def test_a_large_index_answers_at_once_and_refuses_when_damage_is_found(path, verification):
    flip(largest_file(path))
    index = Index.load(path)
    searcher = Searcher(STORE, path)
    assert len(ranking(index)) == 500
    verification.set()
    for call in (lambda: ranking(index), lambda: index.encode(QUERIES), lambda: searcher.search(QUERIES[0])):
        assert eventually(lambda call=call: refuses(call))
    with pytest.raises(IndexFileError, match=r"source_vectors\.npy was altered"):
        searcher.search(QUERIES[0])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_finishes_its_parents_verification(path, verification):
    flip(largest_file(path))
    index = Index.load(path)
    if (child := os.fork()) == 0:
        found = False
        try:
            found = eventually(lambda: refuses(lambda: index.encode(QUERIES)))
        finally:
            os._exit(not found)
    assert os.waitpid(child, 0)[1] == 0


def test_no_job_or_copy_accepts_a_damaged_index(path, tmp_path, verification):
    flip(largest_file(path))
    index = Index.load(path)
    before = files_of(path / "generation-000001"), (path / "manifest.json").read_bytes()
    for write in (
        lambda: reindex(STORE, path),
        lambda: reindex(STORE, path, compact=True),
        lambda: reindex(STORE, path, query_settings={"guard": False}),
        lambda: reindex(ArrayStore(VECTORS, IDS), path),
        lambda: Index.load(path).save(tmp_path / "copy"),
        lambda: pickle.dumps(index),
    ):
        with pytest.raises(IndexFileError, match=r"source_vectors\.npy was altered"):
            write()
    assert (files_of(path / "generation-000001"), (path / "manifest.json").read_bytes()) == before
    assert not (tmp_path / "copy" / "manifest.json").exists()


def test_damage_after_opening_gets_no_fresh_checksum_even_once_the_file_is_pruned(path, tmp_path):
    index = Index.load(path)
    flip(largest_file(path))
    shutil.rmtree(path)
    with pytest.raises(IndexFileError, match="was altered"):
        index.save(tmp_path / "copy")


def test_a_reader_notices_writes_to_its_files_and_recovers(original, path, monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0)
    searcher = Searcher(STORE, path)
    expected = searcher.search(QUERIES[0])
    file = largest_file(path)
    file.chmod(0o644)
    os.truncate(file, file.stat().st_size - 1)
    assert eventually(lambda: refuses(lambda: searcher.search(QUERIES[0])))
    file.unlink()
    shutil.copy(largest_file(original), file)
    assert same_hits(searcher.search(QUERIES[0]), expected)


def test_a_damaged_file_in_the_cache_is_downloaded_again(original, s3, tmp_path):
    Index.load(original).save(s3.index)
    searcher = Searcher(STORE, s3.index)
    expected = searcher.search(QUERIES[0])
    file = largest_file(tmp_path / "cache")
    sound = file.read_bytes()

    def is_replaced():
        return not refuses(lambda: searcher.search(QUERIES[0])) and file.read_bytes() == sound

    flip(file)
    assert eventually(is_replaced)
    assert same_hits(searcher.search(QUERIES[0]), expected)


def writable(folder):
    files = [*folder.rglob("*.npy"), *folder.glob("manifest.json")]
    assert len(files) > 20
    return [file for file in files if stat.S_IMODE(file.stat().st_mode) & 0o222]


@pytest.mark.skipif(os.name == "nt", reason="Windows itself protects a mapped file")
def test_published_and_cached_files_are_read_only(original, path, s3, tmp_path, monkeypatch):
    assert writable(original) == []
    for file in path.rglob("*.*"):  # as an earlier release left them
        file.chmod(0o644)
    assert reindex(STORE, path).action == "unchanged"
    assert writable(path) == []
    Index.load(path).save(s3.index)
    monkeypatch.setenv("LPMT_INDEX_CACHE_DIR", str(tmp_path / "another machine"))
    Index.load(s3.index)
    assert writable(tmp_path / "cache") == writable(tmp_path / "another machine") == []

"""Forks again and again while other threads write and search. Each child must search, catch up and exit.

It runs as a program of its own: ``python -m tests.forked KIND FOLDER FORKS [ADDRESS]``. Each child prints a line.
"""

import faulthandler
import itertools
import multiprocessing
import sys
import threading
import time
from pathlib import Path

import numpy as np

from lpmt_plugin import Index, LPMTError, Searcher, reindex

INDEXED = 400
VECTORS = np.random.default_rng(0).normal(size=(40_000, 16)).astype(np.float32)


def open_hnswlib(folder):
    import hnswlib

    from lpmt_adapters.hnswlib import HnswlibStore

    index = hnswlib.Index("l2", 16)
    index.init_index(len(VECTORS), ef_construction=40)
    index.set_ef(200)
    store = HnswlibStore(index)
    return store, lambda ids: store.add_items(VECTORS[ids], ids)


def open_faiss(folder):
    import faiss

    from lpmt_adapters.faiss import FaissStore

    store = FaissStore(faiss.IndexIDMap2(faiss.IndexFlatL2(16)))
    faiss.omp_set_num_threads(2)
    faiss.Kmeans(16, 2).train(VECTORS[:2000])  # starts OpenMP's threads

    def add(ids):
        with store.writing() as index:
            index.add_with_ids(VECTORS[ids], ids)

    return store, add


def open_lancedb(folder, address=None):
    import lancedb
    import pyarrow as pa

    from lpmt_adapters.lancedb import LanceDBStore

    def rows(ids):
        return pa.table({"id": ids, "vector": pa.FixedSizeListArray.from_arrays(VECTORS[ids].ravel(), 16)})

    table = lancedb.connect(address or folder).create_table("rows", schema=rows(np.arange(1)).schema)
    return LanceDBStore(table), lambda ids: table.add(rows(ids))


def open_pgvector(folder, address):
    import psycopg

    from lpmt_adapters.pgvector import PgVectorStore

    connection = psycopg.connect(address, autocommit=True)
    connection.execute("CREATE TABLE items (id bigint PRIMARY KEY, embedding vector(16))")

    def add(ids):
        rows = [(id_, str(VECTORS[id_].tolist())) for id_ in ids.tolist()]
        connection.cursor().executemany("INSERT INTO items VALUES (%s, %s)", rows)

    return PgVectorStore(address, "items"), add


def open_chroma(folder, address=None):
    import chromadb

    from lpmt_adapters.chroma import ChromaStore

    quiet = chromadb.Settings(anonymized_telemetry=False)
    if address is None:
        client = chromadb.PersistentClient(folder / "chroma", quiet)
    else:
        client = chromadb.HttpClient("127.0.0.1", int(address.rpartition(":")[2]), settings=quiet)
    collection = client.create_collection("rows", embedding_function=None)

    def add(ids):
        collection.upsert(list(map(str, ids)), VECTORS[ids])

    add(np.arange(1))
    return ChromaStore(collection), add


def open_qdrant(folder, address):
    """The collection is filled by the test, which runs the server."""
    from qdrant_client import QdrantClient

    from lpmt_adapters.qdrant import QdrantStore

    return QdrantStore(QdrantClient(url=address, check_compatibility=False), "rows"), lambda ids: None


def finds(searcher, row):
    return int(searcher.search(VECTORS[row], 1).ids[0]) == row


def report(work):
    faulthandler.dump_traceback_later(60, exit=True)
    try:
        print(work(), flush=True)
    except LPMTError as error:
        print(error, flush=True)


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=report, args=[work])
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode


def fork_under_load(kind, folder, forks, *address):
    store, add = globals()[f"open_{kind}"](folder, *address)
    add(np.arange(INDEXED))
    reindex(store, folder / "index")
    searcher = Searcher(store, folder / "index")
    stopped = threading.Event()
    written = [INDEXED - 1]
    failures = []
    new_rows = iter(np.arange(INDEXED, len(VECTORS) - 1).reshape(-1, 1))

    def write():
        ids = np.concatenate(list(itertools.islice(new_rows, 20)))
        add(ids)
        written.extend([] if kind == "qdrant" else ids[-1:].tolist())
        time.sleep(0.02)

    def search():
        assert finds(searcher, 5)
        searcher.search_batch(VECTORS[:4], threads=2)

    def repeat(step):
        try:
            while not stopped.is_set():
                step()
        except Exception as error:
            failures.append(error)

    def work():
        found = finds(searcher, written[-1])
        if kind in ("hnswlib", "faiss"):
            written.append(len(VECTORS) - 1)
            add(np.array(written[-1:]))
        rows = store.count()
        searcher.catch_up()
        caught_up = searcher.status().rows >= rows
        in_batch = int(searcher.search_batch(VECTORS[written[-1:] * 2], threads=2)[1].ids[0]) == written[-1]
        return found and caught_up and in_batch

    threads = [threading.Thread(target=repeat, args=[step]) for step in (write, search)]
    for thread in threads:
        thread.start()
    try:
        for pause in np.random.default_rng(0).uniform(0, 0.05, forks):
            time.sleep(pause)
            in_a_child(work)
    finally:
        stopped.set()
        for thread in threads:
            thread.join()
    assert not failures, failures
    assert finds(searcher, written[-1])


def follow_a_bucket(address):
    """The child publishes a generation and takes it up, and then so does the parent."""
    from lpmt_adapters.arrays import ArrayStore

    store = ArrayStore(VECTORS[:INDEXED])
    reindex(store, address)
    searcher = Searcher(store, address)

    def reaches(rows):
        deadline = time.monotonic() + 30
        while len(searcher.index) != rows and time.monotonic() < deadline:
            time.sleep(0.02)
        return len(searcher.index) == rows and finds(searcher, 5)

    def work():
        Index.build(VECTORS[:300]).save(address)
        return reaches(300) and len(Index.load(address)) == 300

    in_a_child(work)
    assert reaches(300)


def fork_past_stuck_threads():
    """The fork gives up waiting for a catch-up that is stuck, and then for a write."""
    from lpmt_adapters.support import locks
    from lpmt_plugin.forking import DELAY_FORKS
    from lpmt_plugin.query import walker

    DELAY_FORKS._seconds = locks._DELAY_FORKS_LONGER._seconds = 0.1
    store, add = open_faiss(None)
    add(np.arange(INDEXED))
    searcher = Searcher(store, Index.build(VECTORS[:INDEXED], metric="l2"))
    is_stuck = threading.Semaphore(0)
    inputs = walker.QueryInputs

    def stick(*_):
        walker.QueryInputs = inputs
        is_stuck.release()
        threading.Event().wait()

    def stick_in_a_write():
        with store.writing():
            stick()

    def work():
        searcher.catch_up()
        return finds(searcher, INDEXED) and searcher.status().rows == INDEXED + 1

    add(np.array([INDEXED]))
    walker.QueryInputs = stick  # it is called in a cached_property, at the end of a catch-up
    for target in (searcher.catch_up, stick_in_a_write):
        threading.Thread(target=target, daemon=True).start()
        is_stuck.acquire()
        forker = threading.Thread(target=in_a_child, args=[work], daemon=True)
        forker.start()
        forker.join()


if __name__ == "__main__":
    if sys.argv[1] == "stuck":
        fork_past_stuck_threads()
    elif sys.argv[1] == "bucket":
        follow_a_bucket(sys.argv[2])
    else:
        fork_under_load(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])

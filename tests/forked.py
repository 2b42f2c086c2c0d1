"""Forks again and again while other threads write and search. Each child must search, catch up and exit.

These run in a process of their own, so that no child inherits what other tests have left running.
"""

import faulthandler
import itertools
import multiprocessing
import os
import threading
import time
from unittest.mock import patch

import numpy as np

from lpmt_adapters.support import locks
from lpmt_plugin import Index, LPMTError, Searcher, reindex
from lpmt_plugin.query import walker
from lpmt_plugin.runtime.forking import DELAY_FORKS

INDEXED = 400
VECTORS = np.random.default_rng(0).normal(size=(2000, 16)).astype(np.float32)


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
    faiss.Kmeans(16, 2).train(VECTORS)  # starts OpenMP's threads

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


def in_a_child(work):
    """What ``work`` returns in a forked child, or the message of its error. The child must also exit."""

    def report():
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            sender.send(work())
        except LPMTError as error:
            sender.send(str(error))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode
    return receiver.recv()


def with_environment(variables, function, *arguments):
    with patch.dict(os.environ, variables, clear=True):
        return function(*arguments)


def fork_under_load(kind, folder, forks, *address):
    store, add = globals()[f"open_{kind}"](folder, *address)
    add(np.arange(INDEXED))
    reindex(store, folder / "index")
    searcher = Searcher(store, folder / "index")
    stopped = threading.Event()
    written = [INDEXED - 1]
    failures = []
    reports = []
    writes = threading.Semaphore(0)
    new_rows = itertools.count(INDEXED)

    def write():
        # Each fork allows a few writes, or a slow machine would leave every child more to catch up with.
        if writes.acquire(timeout=0.01):
            ids = np.array(list(itertools.islice(new_rows, 20)))
            add(ids)
            written.extend([] if kind == "qdrant" else ids[-1:].tolist())

    def search():
        assert finds(searcher, 5)
        searcher.search_batch(VECTORS[:4], threads=2)
        time.sleep(0.002)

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
        for pause in np.random.default_rng(0).uniform(0, 0.03, forks):
            writes.release(2)
            time.sleep(pause)
            reports.append(in_a_child(work))
    finally:
        stopped.set()
        for thread in threads:
            thread.join()
    assert not failures, failures
    assert finds(searcher, written[-1])
    searcher.catch_up()
    store.close()
    return reports


def use_grpc_in_a_child():
    """The client makes no connection before its first call, so no server is needed."""
    from qdrant_client import QdrantClient

    from lpmt_adapters.qdrant.calls import check_client

    client = QdrantClient("127.0.0.1", prefer_grpc=True, check_compatibility=False)
    check_client(client)
    return in_a_child(lambda: check_client(client))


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

    return in_a_child(work), reaches(300)


@patch.object(DELAY_FORKS, "_seconds", 0.1)
@patch.object(locks._DELAY_FORKS_LONGER, "_seconds", 0.1)
def fork_past_stuck_threads():
    """The fork gives up waiting for a catch-up that is stuck, and then for a write."""
    store, add = open_faiss(None)
    add(np.arange(INDEXED))
    searcher = Searcher(store, Index.build(VECTORS[:INDEXED], metric="l2"))
    is_stuck = threading.Semaphore(0)
    released = threading.Event()
    inputs = walker.QueryInputs

    def stick(*arguments):
        walker.QueryInputs = inputs
        is_stuck.release()
        released.wait()
        return arguments and inputs(*arguments)

    def stick_in_a_write():
        with store.writing():
            stick()

    def work():
        searcher.catch_up()
        return finds(searcher, INDEXED) and searcher.status().rows == INDEXED + 1

    add(np.array([INDEXED]))
    walker.QueryInputs = stick  # it is called in a cached_property, at the end of a catch-up
    reports = []
    try:
        for target in (searcher.catch_up, stick_in_a_write):
            threading.Thread(target=target).start()
            is_stuck.acquire()
            reports.append(in_a_child(work))
    finally:
        released.set()
    return reports

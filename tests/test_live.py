"""Any mix of writes, jobs and searches, against a dict that models the table."""

import tempfile
from datetime import timedelta
from pathlib import Path

import faiss
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from qdrant_client import QdrantClient, models
from scipy.spatial.distance import cdist

from benchmarks.data import unit
from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import open_parquet
from lpmt_adapters.faiss import FaissStore
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import QuerySettings, Searcher, reindex
from lpmt_plugin.store import Condition, StoreOptions
from tests.support import clusters, fill_postgres, hnsw_index

POOL = unit(clusters(2500, dimension=8).vectors)
START = 250


class Writes:
    """What every store can do, in terms of ``upsert`` and ``delete``. ``rows`` gives each id's place in POOL."""

    def optimize(self):
        pass

    def save_point(self):
        return None

    def recreate(self, now, rows):
        self.delete(sorted(now))
        self.upsert(list(rows), POOL[list(rows.values())])

    def restore(self, point, now, rows):
        self.recreate(now, rows)


class Lance(Writes):
    def __init__(self, folder, _):
        self.folder, self.table, self.creations = folder, lance_table(folder, POOL[:START]), 0
        self.store = LanceDBStore(self.table, metric="cosine")

    def upsert(self, ids, vectors):
        merge = self.table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        merge.execute(arrow_rows(vectors, ids))

    def delete(self, ids):
        self.table.delete(f"id IN ({', '.join(map(str, ids))})")

    def optimize(self):
        self.table.optimize(cleanup_older_than=timedelta(days=self.table.version % 2))

    def save_point(self):
        return self.creations, self.table.version

    def recreate(self, now, rows):
        self.table._conn.drop_table("rows")
        self.table, self.creations = (
            lance_table(self.folder, POOL[list(rows.values())], list(rows)),
            self.creations + 1,
        )

    def restore(self, point, now, rows):
        if point[0] == self.creations and point[1] in [
            each["version"] for each in self.table.list_versions()
        ]:
            self.table.restore(point[1])
        else:
            self.recreate(now, rows)


class Hnsw(Writes):
    def __init__(self, folder, _):
        self.store = HnswlibStore(hnsw_index(POOL[:START], spare=2500))
        self.store.index.set_ef(1000)

    def upsert(self, ids, vectors):
        self.store.add_items(vectors, ids, num_threads=1)

    def delete(self, ids):
        behind_its_back = len(ids) % 3 == 0
        for id_ in ids:
            (self.store.index if behind_its_back else HnswlibStore(self.store.index)).mark_deleted(id_)
        if behind_its_back:
            self.store.sync()


class Faiss(Writes):
    def __init__(self, folder, _):
        self.store = FaissStore(faiss.index_factory(8, "IDMap,L2norm,Flat"))
        self.upsert(range(START), POOL[:START])

    def upsert(self, ids, vectors):
        with self.store.writing() as index:
            index.remove_ids(np.array(ids))
            index.add_with_ids(vectors, np.array(ids))

    def delete(self, ids):
        self.store.index.remove_ids(np.array(ids))


class Parquet(Writes):
    def __init__(self, folder, _):
        self.file, self.vectors = folder / "rows.parquet", {}
        self.upsert(range(START), POOL[:START])
        self.store = open_parquet(str(self.file), StoreOptions())

    def upsert(self, ids, vectors):
        self.vectors |= zip(ids, vectors, strict=True)
        pq.write_table(
            arrow_rows(np.array(list(self.vectors.values())).reshape(-1, 8), list(self.vectors)), self.file
        )

    def delete(self, ids):
        self.vectors = {id_: vector for id_, vector in self.vectors.items() if id_ not in ids}
        if self.vectors:
            self.upsert([], [])


class Qdrant(Writes):
    def __init__(self, folder, _):
        (client := QdrantClient(":memory:")).create_collection(
            "rows", models.VectorParams(size=8, distance="Cosine")
        )
        self.store = QdrantStore(client, "rows")
        self.upsert(range(START), POOL[:START])

    def upsert(self, ids, vectors):
        self.store.client.upsert("rows", models.Batch(ids=list(ids), vectors=vectors.tolist()))

    def delete(self, ids):
        self.store.client.delete("rows", ids)


class Postgres(Writes):
    def __init__(self, folder, request):
        self.connection = (database := request.getfixturevalue("postgres")).connection
        self.recreate({}, {id_: id_ for id_ in range(START)})
        self.store = PgVectorStore(database.address, "items", metric="cosine")

    def upsert(self, ids, vectors):
        self.delete(ids)
        fill_postgres(self.connection, np.array(ids), vectors)

    def delete(self, ids):
        self.connection.execute("DELETE FROM items WHERE id = ANY(%s)", [ids])

    def optimize(self):
        self.connection.execute("VACUUM FULL items")

    def recreate(self, now, rows):
        self.connection.execute("DROP TABLE IF EXISTS items")
        fill_postgres(self.connection, np.array(list(rows)), POOL[list(rows.values())])


class LiveCollection(RuleBasedStateMachine):
    def __init__(self, kind, labelled, request):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.live = Path(self.folder.name, "index"), kind(Path(self.folder.name), request)
        self.rows = {id_: id_ for id_ in range(START)}  # each id's place in POOL
        self.indexed, self.used = dict(self.rows), START
        self.save()
        # A store with no versions is caught up at no set moment, so here that is left to the rule for it.
        query_settings = QuerySettings(scan_share=0 if kind is Qdrant else 1)
        labels = POOL[:START].argmax(axis=1) if labelled else None
        reindex(self.live.store, self.path, labels=labels, query_settings=query_settings)
        self.searcher = Searcher(self.live.store, self.path)

    def teardown(self):
        self.live.store.close()
        self.folder.cleanup()

    def pick(self, seed, count):
        """Id 0 is never touched, so the index always belongs to the table."""
        return np.random.default_rng(seed).choice(sorted(self.rows)[1:], count, replace=False).tolist()

    def write(self, ids):
        places = range(self.used, self.used + len(ids))
        self.live.upsert(ids, POOL[places])
        self.rows.update(zip(ids, places, strict=True))
        self.used += len(ids)

    @rule(count=st.integers(1, 20))
    def add(self, count):
        self.write(list(range(self.used, self.used + count)))

    @rule(seed=st.integers(0, 99), count=st.integers(1, 20))
    def update(self, seed, count):
        self.write(self.pick(seed, count))

    @precondition(lambda self: len(self.rows) > 70)
    @rule(seed=st.integers(0, 99), count=st.integers(1, 40))
    def delete(self, seed, count):
        self.live.delete(ids := self.pick(seed, count))
        for id_ in ids:
            del self.rows[id_]

    @rule()
    def optimize(self):
        self.live.optimize()

    @rule()
    def save(self):
        self.saved = self.live.save_point(), dict(self.rows)

    @rule()
    def restore(self):
        self.live.restore(self.saved[0], self.rows, self.saved[1])
        self.rows = dict(self.saved[1])

    @rule(seed=st.integers(0, 99))
    def drop_and_create(self, seed):
        ids = self.pick(seed, 30)
        rows = self.rows | dict(zip(ids, np.roll([self.rows[id_] for id_ in ids], 1).tolist(), strict=True))
        self.live.recreate(self.rows, rows)
        self.rows = rows

    @rule()
    def catch_up(self):
        self.searcher.catch_up()

    @rule(compact=st.booleans())
    def refresh(self, compact):
        now, before = self.rows, self.indexed
        changed = sum(now[id_] != before[id_] for id_ in now.keys() & before.keys())
        expected = (len(now.keys() - before.keys()), changed, len(before.keys() - now.keys()))
        report = reindex(self.live.store, self.path, compact=compact)
        assert not (compact and report.delta_rows)
        assert (report.added, report.changed, report.deleted) == expected
        assert len(self.searcher.index) == len(now)
        self.indexed = dict(now)

    @rule(
        seed=st.integers(0, 99), k=st.sampled_from([1, 10, 60, 1000]), divisor=st.sampled_from([1, 1, 2, 40])
    )
    def search(self, seed, k, divisor):
        passing = {id_ for id_ in self.rows if id_ % divisor == 0}
        where = (
            None if divisor == 1 else self.live.store.compile_filter([Condition("id", "in", list(passing))])
        )
        for id_ in (*self.pick(seed, 1), max(self.rows, key=self.rows.get)):
            query = POOL[self.rows[id_]]
            hits = self.searcher.search(query, k, where)
            ids = hits.ids.tolist()
            assert len(set(ids)) == len(ids) == min(k, len(passing))
            assert set(ids) <= passing
            assert id_ not in passing or ids[0] == id_
            assert (np.diff(hits.distances) >= 0).all()
            current = POOL[[self.rows[each] for each in ids]]
            gaps = cdist([query], current, "cosine")[0]
            expected = {"squared": 2 * gaps, "dot": 1 - gaps}.get(self.live.store.convention, gaps)
            np.testing.assert_allclose(hits.plain_distances, expected, atol=1e-5)
        pages = [self.searcher.search(query, 40, where, offset=offset).ids for offset in range(0, 200, 40)]
        assert np.concatenate(pages).tolist() == self.searcher.search(query, 200, where).ids.tolist()


@pytest.mark.usefixtures("patient_queries")
@pytest.mark.parametrize("kind", [Lance, Hnsw, Faiss, Parquet, Qdrant, Postgres])
@pytest.mark.parametrize("labelled", [False, True])
def test_results_stay_right(kind, labelled, request):
    run_state_machine_as_test(
        lambda: LiveCollection(kind, labelled, request),
        settings=settings(max_examples=6, stateful_step_count=30, phases=["generate"]),
    )

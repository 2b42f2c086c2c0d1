"""Any mix of writes, jobs and searches, against a dict that models the table."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from lpmt_plugin.indexing.changes import count_changes
from scipy.spatial.distance import cdist

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher, reindex
from tests.support import clusters, hnsw_index

POOL = clusters(2000, dimension=8).vectors
START = 150


class Lance:
    def __init__(self, folder):
        self.table = lance_table(folder, POOL[:START])
        self.store = LanceDBStore(self.table, metric="cosine")

    def upsert(self, ids, vectors):
        self.table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(
            arrow_rows(vectors, ids)
        )

    def delete(self, ids):
        self.table.delete(f"id IN ({', '.join(map(str, ids))})")

    def optimize(self):
        self.table.optimize()

    def multiples_of(self, divisor):
        return f"id % {divisor} = 0"


class Hnsw:
    def __init__(self, folder):
        self.store = HnswlibStore(hnsw_index(POOL[:START]))

    def upsert(self, ids, vectors):
        self.store.add_items(vectors, ids, num_threads=1)

    def delete(self, ids):
        behind_its_back = len(ids) % 3 == 0
        for id_ in ids:
            (self.store.index if behind_its_back else HnswlibStore(self.store.index)).mark_deleted(id_)
        if behind_its_back:
            self.store.sync()

    def optimize(self):
        self.store.resize_index(self.store.index.max_elements + 1)

    def multiples_of(self, divisor):
        return lambda id_: id_ % divisor == 0


class LiveCollection(RuleBasedStateMachine):
    def __init__(self, kind, labelled):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.live = Path(self.folder.name, "index"), kind(Path(self.folder.name))
        self.rows = {id_: id_ for id_ in range(START)}  # each id's place in POOL
        self.indexed, self.used = dict(self.rows), START
        reindex(self.live.store, self.path, labels=POOL[:START].argmax(axis=1) if labelled else None)
        self.searcher = Searcher(self.live.store, self.path)

    def teardown(self):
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
    def refresh(self):
        now, before = self.rows, self.indexed
        changed = sum(now[id_] != before[id_] for id_ in now.keys() & before.keys())
        expected = (len(now.keys() - before.keys()), changed, len(before.keys() - now.keys()))
        assert count_changes(self.searcher.index._contents.collection, self.live.store) == expected
        report = reindex(self.live.store, self.path)
        assert (report.added, report.changed, report.deleted) == expected
        assert len(self.searcher.index) == len(now)
        self.indexed = dict(now)

    @rule(
        seed=st.integers(0, 99), k=st.sampled_from([1, 10, 60, 1000]), divisor=st.sampled_from([1, 1, 2, 40])
    )
    def search(self, seed, k, divisor):
        passing = {id_ for id_ in self.rows if id_ % divisor == 0}
        for id_ in (*self.pick(seed, 1), max(self.rows, key=self.rows.get)):
            query = POOL[self.rows[id_]]
            hits = self.searcher.search(query, k, None if divisor == 1 else self.live.multiples_of(divisor))
            ids = hits.ids.tolist()
            assert len(set(ids)) == len(ids) == min(k, len(passing))
            assert set(ids) <= passing
            assert id_ not in passing or ids[0] == id_
            assert (np.diff(hits.distances) >= 0).all()
            current = POOL[[self.rows[each] for each in ids]]
            np.testing.assert_allclose(hits.plain_distances, cdist([query], current, "cosine")[0], atol=1e-5)


@pytest.mark.parametrize("kind", [Lance, Hnsw])
@pytest.mark.parametrize("labelled", [False, True])
def test_results_stay_right(kind, labelled):
    run_state_machine_as_test(
        lambda: LiveCollection(kind, labelled), settings=settings(max_examples=10, stateful_step_count=25)
    )

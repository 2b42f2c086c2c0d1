"""What a query asks of its store, and what it may not reveal."""

import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, QuerySettings, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.query import stream
from tests.support import Recorded, clusters, large

pytestmark = pytest.mark.usefixtures("patient_queries")

FILTERS = ("tenant < 500", "tenant < 20", "tenant = 7")


@pytest.fixture(scope="module")
def rows():
    return large()


@pytest.fixture
def searcher(rows, tmp_path):
    table = lance_table(tmp_path, rows.vectors, tenant=np.arange(9000) % 1000)
    reindex(store := Recorded(LanceDBStore(table, metric="cosine")), tmp_path / "index")
    return Searcher(store, tmp_path / "index")


def calls_of(searcher, *arguments, **options):
    searcher.store.calls.clear()
    searcher.search(*arguments, **options)
    return list(searcher.store.calls)


@pytest.mark.parametrize("written", [False, True])
def test_the_usual_query_makes_one_call_and_a_deep_page_makes_few(searcher, rows, written):
    if written:
        searcher.store.inner.table.add(arrow_rows(rows.queries[50:], 9000 + np.arange(50), tenant=range(50)))
        searcher.store.inner.table.delete("id % 97 = 0")
        searcher.catch_up()
    queries = rows.queries[:20]
    assert calls_of(searcher, queries[0]) == []
    assert calls_of(searcher, queries[0], columns=["tenant"]) == ["fetch"]
    for where in FILTERS:
        calls = [calls_of(searcher, query, 10, where, columns=["tenant"]) for query in queries]
        assert calls.count(["fetch" if where == FILTERS[0] else "search"]) > 17
        for k, offset in ((1, 0), (10, 190), (2000, 0)):
            options = {"columns": ["tenant"], "offset": offset, "exclude": range(100), "explain": k < 100}
            assert max(len(calls_of(searcher, query, k, where, **options)) for query in queries[:4]) <= 8


@pytest.mark.parametrize("where", FILTERS)
def test_filtered_pages_join_up_and_name_no_row_that_fails(searcher, rows, where):
    passing = set(searcher.store.inner.table.search().where(where).limit(None).to_arrow()["id"].to_pylist())
    hops = []
    for query in rows.queries[:6]:
        pages = [
            searcher.search(query, 25, where, offset=offset, explain=True) for offset in range(0, 200, 25)
        ]
        whole = searcher.search(query, 200, where).ids.tolist()
        assert [hit.id for page in pages for hit in page] == whole
        assert len(set(whole) & passing) == min(200, len(passing))
        hops += [hop.id for page in pages for hit in page for hop in hit.explanation.hops]
    assert None in hops
    assert set(hops) <= passing | {None}


def test_a_page_larger_than_the_querys_component_measures_few_rows(monkeypatch):
    random = np.random.default_rng(0)
    vectors = np.repeat(large(500).vectors, 20, axis=0) + 1e-3 * random.normal(size=(10_000, 24))
    index, measured, distances_to = Index.build(vectors, metric="l2"), [], stream.distances_to
    monkeypatch.setattr(
        stream, "distances_to", lambda *given: measured.append(len(given[2])) or distances_to(*given)
    )
    ids = index.rerank(vectors[0], [0], 21, expand=True).ids
    assert (set(ids[:20]), len(set(ids))) == (set(range(20)), 21)
    assert 0 < sum(measured) < 500


class FirstProtocol:
    """A third party's adapter, written for the released protocol."""

    def __init__(self, store):
        self.error = None
        self.metric, self.dimension, self.convention, self.options = "cosine", 16, "one_minus_dot", {}
        for name in ("count", "token", "fingerprint", "scan", "search", "fetch", "compile_filter"):
            setattr(self, name, self._passed_on(getattr(store, name)))

    def _passed_on(self, method):
        def call(*arguments, **options):
            if self.error is not None and method.__name__ in ("scan", "search"):
                raise self.error
            return method(*arguments, **options)

        return call


def test_an_adapter_for_the_first_protocol_works_and_its_errors_stay_its_own(tmp_path):
    vectors, _, queries, _ = clusters()
    table = lance_table(tmp_path, vectors, price=np.arange(600) % 100)
    reindex(store := FirstProtocol(own := LanceDBStore(table, metric="cosine")), tmp_path / "index")
    assert reindex(store, tmp_path / "index").action == "unchanged"
    searchers = [
        Searcher(each, tmp_path / "index", settings=QuerySettings(scan_share=0.5)) for each in (store, own)
    ]
    table.add(arrow_rows(queries, 600 + np.arange(24), price=range(24)))
    table.delete("id < 50")
    for where in (None, "price < 30"):
        first, second = (each.search_batch(queries, 20, where, columns=["price"]) for each in searchers)
        assert [hits.ids.tolist() for hits in first] == [hits.ids.tolist() for hits in second]
    store.error = IndexError("the adapter's own")
    with pytest.raises(IndexError, match="adapter's own"):
        searchers[0].search(queries[0], 5, "price < 30", settings=QuerySettings(plain_weight=1))
    store.error = OSError("the store's disk")
    with pytest.raises(StoreUnavailableError, match="store's disk"):
        reindex(store, tmp_path / "index")


def test_a_query_beyond_float32_is_the_callers_mistake_or_a_direction(searcher, rows):
    huge = rows.queries[0].astype(np.float64) * 1e300
    assert (
        searcher.search(huge, 5, FILTERS[0]).ids.tolist()
        == searcher.search(rows.queries[0], 5, FILTERS[0]).ids.tolist()
    )
    with pytest.raises(ValueError, match="larger"):
        Searcher(
            ArrayStore(rows.vectors[:99], metric="l2"), Index.build(rows.vectors[:99], metric="l2")
        ).search(huge)

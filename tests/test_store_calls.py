"""What a query asks of its store, and what it may not reveal."""

from unittest.mock import Mock

import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, InputError, Searcher, StoreUnavailableError, reindex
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
    vectors = np.repeat(large(300).vectors, 30, axis=0) + 1e-3 * random.normal(size=(9000, 24))
    index, measured, distances_to = Index.build(vectors, metric="l2"), [], stream.distances_to
    monkeypatch.setattr(
        stream, "distances_to", lambda *given: measured.append(len(given[2])) or distances_to(*given)
    )
    ids = index.rerank(vectors[0], [0], 31, expand=True).ids
    assert (set(ids[:30]), len(set(ids))) == (set(range(30)), 31)
    assert 0 < sum(measured) < 500


class WithoutViews:
    """A third party's adapter, written for release 0.1."""

    metric, dimension, convention = "cosine", 16, "one_minus_dot"
    count = token = fingerprint = scan = search = fetch = compile_filter = lambda *_: None


class HidingRows(ArrayStore):
    def fetch(self, ids, *arguments):
        return super().fetch(ids[ids > 9], *arguments)


@pytest.mark.parametrize("store", [WithoutViews(), HidingRows(clusters().vectors)])
def test_an_adapter_without_views_is_told_how_to_port(store, tmp_path):
    for use in (reindex, Searcher):
        with pytest.raises(InputError, match=r"port it: subclass lpmt_plugin\.Store.*StoreView"):
            use(store, tmp_path / "index")


def test_a_store_that_defines_count_keeps_its_embedding_function(tmp_path):
    class Counted(ArrayStore):
        def count(self):
            return 600

        def embed(self, text):
            return clusters().vectors[int(text)]

    reindex(store := Counted(clusters().vectors), tmp_path / "index")
    assert Searcher(store, tmp_path / "index").search("7").ids[0] == 7


def test_a_stores_errors_are_not_taken_for_the_indexs(searcher, rows, tmp_path, monkeypatch):
    view = type(searcher.store.inner.view())
    monkeypatch.setattr(view, "search", Mock(side_effect=IndexError("the adapter's own")))
    with pytest.raises(IndexError, match="adapter's own"):
        searcher.search(rows.queries[0], 5, "tenant = 7")
    monkeypatch.setattr(view, "scan", Mock(side_effect=OSError("the store's disk")))
    with pytest.raises(StoreUnavailableError, match="store's disk"):
        reindex(searcher.store, tmp_path / "another")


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

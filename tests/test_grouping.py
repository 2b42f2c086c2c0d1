"""``group_by``: five chunks a document, against the ungrouped order thinned by pandas."""

import numpy as np
import pandas as pd
import pytest
from lancedb.index import FTS

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.hnswlib import HnswlibStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Index, InputError, Searcher, reindex
from lpmt_plugin.query import order
from tests.support import Recorded, clusters, hnsw_index

ROWS = np.arange(600)
CHUNKS = (
    clusters(120).vectors.repeat(5, axis=0) + 0.2 * np.random.default_rng(0).normal(size=(600, 16))
).astype("f4")
QUERY = clusters(120).queries[0]


def columns(ids):
    return {
        "document": [f"doc {id_ // 5}" for id_ in ids],
        "shelf": ids % 3,
        "sparse": [None if id_ % 2 else 1.0 for id_ in ids],
        "meta": [{"source": int(id_ // 5), "tags": [str(id_ // 5)]} for id_ in ids],
    }


@pytest.fixture
def library(tmp_path, patient_queries):
    table = lance_table(tmp_path, CHUNKS, **columns(ROWS))
    reindex(store := LanceDBStore(table, metric="cosine"), tmp_path / "index")
    return Searcher(Recorded(store), tmp_path / "index")


def thinned(ids, size=1):
    ids = pd.Series(np.asarray(ids))
    return ids.groupby(ids // 5).head(size).tolist()


@pytest.mark.parametrize("where", [None, "shelf != 0", "id % 40 < 3"])
@pytest.mark.parametrize("size", [1, 2])
def test_pages_are_full_and_join_up(library, where, size):
    expected = thinned(library.search(QUERY, 600, where).ids, size)[:40]
    pages = [
        library.search(QUERY, 10, where, offset=offset, group_by="document", group_size=size)
        for offset in range(0, 40, 10)
    ]
    assert [id_ for page in pages for id_ in page.ids.tolist()] == expected
    assert (np.diff(np.concatenate([page.distances for page in pages])) >= 0).all()


def test_the_usual_grouped_query_calls_the_store_once_and_returns_only_the_named_columns(library):
    assert len(set(library.search(QUERY).ids // 5)) < 5
    library.store.calls.clear()
    hits = library.search(QUERY, group_by="document", columns=["shelf"])
    assert library.store.calls == ["fetch"]
    assert [hit.columns for hit in hits] == [{"shelf": id_ % 3} for id_ in hits.ids]
    assert "meta" in library.search(QUERY, group_by="document").to_arrow().column_names
    explained = library.search(QUERY, 3, offset=2, group_by="document", explain=True)
    assert [(each.id, each.rank) for each in explained.explanations] == list(
        zip(hits.ids[2:5], [3, 4, 5], strict=True)
    )


def test_every_kind_of_value_groups(library):
    expected = thinned(library.search(QUERY, 100).ids)[:10]
    for by in ("meta.source", "meta.tags", "meta", lambda id_: id_ // 5):
        assert library.search_batch([QUERY], group_by=by)[0].ids.tolist() == expected
    assert (library.search(QUERY, 10, group_by="sparse").ids % 2 == 0).sum() == 1
    assert sorted(library.search(QUERY, 10, group_by="shelf").ids % 3) == [0, 1, 2]


def test_written_rows_are_grouped(library):
    table = library.store.inner.table
    table.add(arrow_rows(QUERY + 0.01 * CHUNKS[:5], ROWS[:5] + 600, **columns(ROWS[:5] + 600)))
    ids = library.search(QUERY, group_by="document").ids
    assert (ids[0] // 5, len(set(ids // 5))) == (120, 10)


def test_a_store_without_columns_groups_by_a_function():
    own = Searcher(HnswlibStore(hnsw_index(CHUNKS)), Index.build(CHUNKS))
    assert (
        own.search(QUERY, group_by=lambda id_: id_ // 5).ids.tolist()
        == thinned(own.search(QUERY, 100).ids)[:10]
    )
    with pytest.raises(InputError, match="column"):
        own.search(QUERY, group_by="document")


def test_a_page_that_the_limit_would_cut_short_is_refused(library, monkeypatch):
    monkeypatch.setattr(order, "MAX_GROUPED_ROWS", 100)
    assert len(library.search(QUERY, where="id < 100", group_by="shelf")) == 3
    with pytest.raises(InputError, match="best 100 rows"):
        library.search(QUERY, where="id < 101", group_by="shelf")


def test_the_hook(library):
    table, index = library.store.inner.table, library.index

    def page(search, offset=0, **options):
        bound = LPMTReranker(index, **options).bind(QUERY, offset=offset)
        return search.distance_type("cosine").limit(200).rerank(*bound).to_arrow()["id"].to_pylist()

    expected = thinned(page(table.search(QUERY)), 2)
    for by in ("document", "meta.source", lambda id_: id_ // 5):
        pages = [page(table.search(QUERY), offset, top_k=10, group_by=by, group_size=2) for offset in (0, 10)]
        assert pages == [expected[:10], expected[10:20]]
    with pytest.raises(InputError, match=r"no column 'document'.*Select it"):
        page(table.search(QUERY).select(["id", "_distance"]), group_by="document")

    table.create_index("document", config=FTS())
    fused = page(table.search(query_type="hybrid").vector(QUERY).text("7"), top_k=10, group_by="document")
    assert len(set(np.array(fused) // 5)) == len(fused) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "chapter"}, "chapter"),
        ({"group_by": ["document"]}, "group_by must be"),
        ({"group_by": "document", "group_size": 0}, "group_size must be"),
        ({"group_size": 2}, "needs group_by"),
    ],
)
def test_mistakes_are_named(library, options, message):
    with pytest.raises(InputError, match=message):
        library.search(QUERY, **options)

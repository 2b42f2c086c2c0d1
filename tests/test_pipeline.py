"""The one pipeline: every option means the same at every entry point, a walk is resumed, and signals plug in."""

from dataclasses import replace

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Condition, Index, InputError, QuerySettings, Searcher
from lpmt_plugin.ann.beam import NO_SEARCH_GRAPH
from lpmt_plugin.query import pipeline
from lpmt_plugin.query.signal import Signal, best_of
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.ranking.batch import UNPLACED
from tests.support import Recorded, clusters, cosine_order, large

VECTORS, _, QUERIES, _ = clusters()
SHELVES = np.arange(600) % 7
QUERY = QUERIES[0]
NEAREST = cosine_order(VECTORS, QUERY)


@pytest.fixture(scope="module")
def searcher():
    return Searcher(ArrayStore(VECTORS, columns={"shelf": SHELVES}), Index.build(VECTORS))


ENTRY_POINTS = {
    "search": lambda searcher, **options: searcher.search(QUERY, 5, **options),
    "search_batch": lambda searcher, **options: searcher.search_batch([QUERY], 5, **options)[0],
    "rerank": lambda searcher, **options: searcher.rerank(QUERY, NEAREST, 5, **options),
    "expanded": lambda searcher, **options: searcher.rerank(QUERY, NEAREST[:30], 5, expand=True, **options),
    "index": lambda searcher, **options: searcher.index.rerank(QUERY, NEAREST, 5, **options),
    "index batch": lambda searcher, **options: searcher.index.rerank_batch([QUERY], [NEAREST], 5, **options)[
        0
    ],
}
WITH_A_STORE = list(ENTRY_POINTS)[:4]


def first_of_each(ids, groups, size):
    return [id_ for place, id_ in enumerate(ids) if (groups[ids[:place]] == groups[id_]).sum() < size]


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_the_options_that_need_no_store(searcher, name):
    def ids(**options):
        return ENTRY_POINTS[name](searcher, **options).ids.tolist()

    whole = searcher.search(QUERY, 200).ids
    by_goal = searcher.search(QUERY, 5, settings=QuerySettings(goal="answer")).ids.tolist()
    assert ids(goal="answer") == by_goal != ids()
    assert ids(goal="answer", settings=QuerySettings(goal="similar")) == by_goal
    assert ids(offset=3) == whole[3:8].tolist()
    assert ids(exclude=iter(whole[:2].tolist())) == whole[2:7].tolist()
    grouped = ids(group_by=lambda id_: id_ % 7, group_size=2, offset=8)
    assert grouped == first_of_each(whole, SHELVES, 2)[8:13]
    explained = ENTRY_POINTS[name](searcher, explain=True, offset=2).explanations
    assert [(each.id, each.rank) for each in explained] == list(zip(whole[2:7], range(3, 8), strict=True))
    with pytest.raises(InputError, match="no argument 'gaol'"):
        ids(gaol="answer")


@pytest.mark.parametrize("name", WITH_A_STORE)
def test_the_options_that_need_a_store(searcher, name):
    whole = searcher.search(QUERY, 200).ids
    where = searcher.store.compile_filter([Condition("shelf", "<", 5)])
    hits = ENTRY_POINTS[name](searcher, where=where, group_by="shelf", columns=["shelf"], explain=True)
    assert hits.ids.tolist() == first_of_each(whole[SHELVES[whole] < 5], SHELVES, 1)
    assert [hit.columns for hit in hits] == [{"shelf": shelf} for shelf in SHELVES[hits.ids]]
    named = [hop.id for each in hits.explanations for hop in each.hops if hop.id is not None]
    assert SHELVES[named].max() < 5


@pytest.mark.parametrize("options", [{"where": {1}}, {"columns": ["shelf"]}, {"group_by": "shelf"}])
def test_an_index_alone_says_which_options_need_a_store(searcher, options):
    with pytest.raises(InputError, match="need a store"):
        searcher.index.rerank(QUERY, NEAREST, **options)


def test_a_grouped_search_walks_once_and_fetches_no_row_twice(searcher, monkeypatch):
    placed, fetched = [], []
    rank, view = Walker.rank, type(searcher.store.view())
    fetch = view.fetch
    monkeypatch.setattr(Walker, "rank", lambda *arguments: placed.append(arguments[-2]) or rank(*arguments))
    monkeypatch.setattr(view, "fetch", lambda own, ids, *rest: fetched.extend(ids) or fetch(own, ids, *rest))
    assert len(searcher.search(QUERY, 8, group_by="shelf")) == 7
    assert placed.count(UNPLACED) == 1 < len(placed)
    assert sorted(fetched) == list(range(600))


def test_a_signal_is_one_class_and_one_line(searcher, monkeypatch):
    class Newest(Signal):
        name = "newest"

        @staticmethod
        def applies_to(scope, earlier):
            return True

        def first(self, depth):
            rows = self.scope.contents.live_rows()
            return best_of(self.scope, rows, rows, 5)

        def scores(self, pool, depth, so_far):
            return 100.0 * np.isin(pool.rows, self.first(depth).rows)

    best = searcher.search(QUERY, 5).ids
    monkeypatch.setattr(pipeline, "SIGNALS", [*pipeline.SIGNALS, Newest])
    hits = searcher.search(QUERY, 10)
    assert set(hits.ids) == {*best, *range(595, 600)}
    not_598 = searcher.store.compile_filter([Condition("id", "!=", 598)])
    assert set(searcher.search(QUERY, 10, not_598, exclude=[599]).ids) == {*best, *range(593, 598)}
    assert set(searcher.rerank(QUERY, NEAREST[:20]).ids) == set(NEAREST[:20])
    unit = VECTORS[hits.ids] / np.linalg.norm(VECTORS[hits.ids], axis=1, keepdims=True)
    np.testing.assert_allclose(hits.plain_distances, 1 - unit @ QUERY / np.linalg.norm(QUERY), atol=1e-5)


def test_a_large_index_with_no_search_graph_gets_one_when_a_searcher_opens_it():
    vectors, _, queries, _ = large()
    index = Index.build(vectors)
    store = Recorded(ArrayStore(vectors))
    searcher = Searcher(store, Index(replace(index.contents, search_graph=NO_SEARCH_GRAPH)))
    searcher.catch_up()
    assert searcher.index.contents.search_graph.beam_width > 0
    store.calls.clear()
    for query in queries[:20]:
        expected = index.rerank(query, cosine_order(vectors, query)[:24], 10, expand=True)
        assert searcher.search(query).ids.tolist() == expected.ids.tolist()
    assert store.calls == []


@pytest.mark.parametrize(
    "settings", [BuildSettings(), BuildSettings(ranking="walk"), BuildSettings(codec="int8")]
)
def test_a_batch_is_ranked_in_one_call_and_gives_the_pages_of_the_five_steps(settings, monkeypatch):
    vectors, _, queries, _ = clusters(spread=0.3)  # the walk ends within a cluster of about 100 rows
    searcher = Searcher(ArrayStore(vectors), Index.build(vectors, settings=settings))
    searcher.catch_up()
    rank, calls = Walker.rank, []
    monkeypatch.setattr(Walker, "rank", lambda *arguments: calls.append(rank(*arguments)))
    searcher.search_batch(queries, threads=1)
    assert len(calls) == 1
    queries = np.vstack([queries, vectors[:3], 5 * queries[:3] - 9])
    for options in (
        {"k": 10},
        {"k": 7, "offset": 20},
        {"k": 100},
        {"k": 700},
        {"settings": QuerySettings(guard=False)},
    ):
        pages = searcher.search_batch(queries, **options)
        # An id that no row has excludes nothing, but is no bare request.
        expected = searcher.search_batch(queries, exclude=[-1], **options)
        assert pages == expected == [searcher.search(query, **options) for query in queries]
        assert [hits.is_far for hits in pages] == [hits.is_far for hits in expected]

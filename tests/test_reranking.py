"""``Searcher.rerank`` gives what the index alone gives, less the rows that the store has lost."""

import numpy as np
import pytest

from benchmarks.stores import arrow_rows
from lpmt_plugin import InputError, Searcher, reindex
from lpmt_plugin.build.catching_up import LiveIndex


@pytest.fixture(params=["caught up", "behind"])
def searcher(request, shop, patient_queries, monkeypatch):
    searcher = Searcher(shop.store, shop.path)
    if request.param == "behind":
        monkeypatch.setattr(LiveIndex, "catch_up", lambda *_: None)
    return searcher


def test_with_no_writes_it_is_the_indexs_own_reranking(shop, data):
    searcher = Searcher(shop.store, shop.path)
    for options in ({}, {"k": 50, "expand": True, "explain": True}):
        arguments = data.queries[0], range(0, 600, 20)
        assert searcher.rerank(*arguments, **options) == searcher.index.rerank(*arguments, **options)


def test_deleted_rows_are_neither_returned_nor_named_in_a_chain(searcher, shop, data):
    query = data.queries[0]
    best = searcher.search(query, 100).ids.tolist()
    gone = set(best[:60])
    candidates = best[50:80]
    shop.table.delete(f"id IN {tuple(gone)}")
    for vectors in (None, data.vectors[candidates]):
        options = {"candidate_vectors": vectors, "explain": True}
        reordered = searcher.rerank(query, candidates, **options)
        expanded = searcher.rerank(query, candidates, expand=True, **options)
        assert set(reordered.ids.tolist()) == set(best[60:80])
        assert [each.rank for each in expanded.explanations] == list(range(1, 31))
        hops = [hop.id for each in reordered.explanations + expanded.explanations for hop in each.hops]
        assert None in hops
        assert gone.isdisjoint(hops + expanded.ids.tolist())
    assert len(searcher.rerank(query, best[:5], expand=True)) == 5


def test_new_and_changed_candidates_are_ranked_by_the_stores_vectors(searcher, shop, data):
    shop.table.add(arrow_rows(data.queries[:1], [600], price=[0], tags=[["new"]]))
    shop.table.update("id = 7", {"vector": data.queries[1].tolist()})
    candidates = [*range(30), 600]
    assert [searcher.rerank(query, candidates).ids[0] for query in data.queries[:2]] == [600, 7]
    with pytest.raises(InputError, match="does not know the id 601"):
        searcher.rerank(data.queries[2], [1, 601])
    vectors = [data.vectors[1], data.queries[2]]
    assert searcher.rerank(data.queries[2], [1, 601], candidate_vectors=vectors).ids.tolist() == [601, 1]


def test_a_candidate_whose_id_is_repeated_is_refused(searcher, shop, data):
    shop.table.add(arrow_rows(data.queries[:1], [7], price=[0], tags=[["new"]]))
    with pytest.raises(InputError, match="7"):
        searcher.rerank(data.queries[0], [1, 7])


def test_status_counts_the_delta_as_a_job_saves_it(shop, data):
    searcher = Searcher(shop.store, shop.path)
    assert searcher.status() == (1, 600, 0, 0, None)
    shop.table.add(arrow_rows(data.queries[:3], [600, 601, 602], price=[0] * 3, tags=[["new"]] * 3))
    shop.table.delete("id = 7")
    searcher.catch_up()
    status = searcher.status()
    assert (status.generation, status.rows, status.delta_rows) == (1, 602, 4)
    reindex(shop.store, shop.path)
    saved = sum(np.load(file).nbytes for file in shop.path.rglob("delta*.npy"))
    assert (searcher.status().generation, status.delta_bytes) == (2, saved)

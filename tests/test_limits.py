"""Input past a stated limit is refused before it is converted."""

import itertools
import tracemalloc

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, InputError, Searcher
from tests.support import clusters

VECTORS = clusters().vectors
QUERY = VECTORS[0]
# Converting this many takes far more than the memory that is allowed below, but does no harm if a check is lost.
MANY = 20_000_000
TOO_MANY_ROWS = np.broadcast_to(QUERY, (2**31, 16))

TAKING_IDS = {
    "exclude": lambda searcher, ids: searcher.search(QUERY, exclude=ids),
    "exclude by id": lambda searcher, ids: searcher.search_by_id(0, exclude=ids),
    "exclude in a batch": lambda searcher, ids: searcher.search_batch([QUERY], exclude=ids),
    "candidates": lambda searcher, ids: searcher.index.rerank(QUERY, ids),
    "candidates with a store": lambda searcher, ids: searcher.rerank(QUERY, ids),
    "candidates in a batch": lambda searcher, ids: searcher.index.rerank_batch([QUERY], [ids]),
    "ids of a build": lambda searcher, ids: Index.build(VECTORS, ids),
    "ids of a store": lambda searcher, ids: ArrayStore(VECTORS, ids),
}

OTHERS = {
    "query": (lambda searcher: searcher.search(range(MANY)), "16,384"),
    "wrapped query": (lambda searcher: searcher.search([range(MANY)]), "16,384"),
    "queries": (lambda searcher: searcher.search_batch([QUERY, range(MANY)]), "16,384"),
    "flat queries": (lambda searcher: searcher.search_batch(range(MANY)), "shape"),
    "rows of a build": (lambda searcher: Index.build(TOO_MANY_ROWS), "2,147,483,647"),
    "rows of a store": (lambda searcher: ArrayStore(TOO_MANY_ROWS), "2,147,483,647"),
    "lists of candidates": (
        lambda searcher: searcher.index.rerank_batch([QUERY], itertools.repeat([1], MANY)),
        "one for each",
    ),
    "candidate vectors": (
        lambda searcher: searcher.rerank(QUERY, [1], candidate_vectors=itertools.repeat(QUERY, MANY)),
        "one for each",
    ),
    "classes": (lambda searcher: Index.build(VECTORS, labels=range(MANY)), "100,000"),
    "label columns": (
        lambda searcher: Index.build(VECTORS, labels=np.broadcast_to(1, (600, 100_001))),
        "100,000",
    ),
}


@pytest.fixture(scope="module")
def searcher(index):
    return Searcher(ArrayStore(VECTORS), index)


def check_refused(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", TAKING_IDS)
def test_too_many_ids_are_refused_in_any_form(searcher, name):
    view = np.broadcast_to(np.int32(1), (1, MANY))
    for ids in (range(MANY), range(10**30), itertools.repeat(1, MANY), view, view[0]):
        check_refused(lambda ids=ids: TAKING_IDS[name](searcher, ids), "limit of 1,000,000|the 600 vectors")


@pytest.mark.parametrize("name", OTHERS)
def test_other_input_past_a_limit_is_refused(searcher, name):
    call, message = OTHERS[name]
    check_refused(lambda: call(searcher), message)

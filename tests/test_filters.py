"""The filter language itself. The store contract checks the rows that each store selects with it."""

import json
from functools import reduce
from operator import or_

import numpy as np
import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Condition, InputError, Searcher
from lpmt_plugin.filters import MAX_CONDITIONS, filter_from_json, filter_to_json

LOW = Condition("id", "<", 5)
HIGH = Condition("id", ">", 596)
LISTED = Condition("id", "in", [1, 3, 598])


def test_a_search_takes_one_condition_a_group_or_a_list(data, index):
    searcher = Searcher(ArrayStore(data.vectors), index)
    for where, ids in (
        (HIGH, [597, 598, 599]),
        ((LOW | HIGH) & ~LISTED, [0, 2, 4, 597, 599]),
        ([LOW | HIGH, Condition("id", "not in", np.arange(2, 599))], [0, 1, 599]),
        ((Condition("id", "in", {1, 7}), Condition("id", "=", np.int32(7))), [7]),
    ):
        assert sorted(searcher.search(data.queries[0], where=where).ids) == ids


def test_the_json_form_is_read_back():
    low, high, listed = (each._asdict() for each in (LOW, HIGH, LISTED))
    where = (LOW | HIGH) & ~LISTED
    assert filter_from_json({"and": [{"or": [low, high]}, {"not": listed}]}) == where
    assert filter_from_json(json.loads(json.dumps(filter_to_json(where)))) == where


def test_the_largest_filter_works(data, tmp_path):
    store = LanceDBStore(lance_table(tmp_path, data.vectors))
    where = reduce(or_, [Condition("id", "=", 590 + number) for number in range(MAX_CONDITIONS)])
    assert len(store.view().passing_ids(store.compile_filter(where))) == 10
    with pytest.raises(InputError, match="512"):
        where | LOW


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: LOW and HIGH, "&"),
        (lambda: not LOW | HIGH, "&"),
        (lambda: LOW & "id > 2", "Only conditions"),
        (lambda: ArrayStore([[1.0]]).compile_filter("id > 2"), "Only conditions"),
        (lambda: ~Condition("id", "like", 1), "no operator"),
        (lambda: ~Condition("id", "=", None), "null"),
        (lambda: ~Condition("id", "in", [1, None]), "null"),
        (lambda: ~Condition("id", "not in", "abc"), "a list"),
        (lambda: reduce(lambda where, _: ~(where & LOW), range(20), HIGH), "8 levels"),
        (lambda: filter_from_json(reduce(lambda inner, _: {"not": inner}, range(9999), {})), "8 levels"),
        (lambda: filter_from_json({"or": []}), "empty"),
        (lambda: filter_from_json({"or": [LOW._asdict()], "not": LOW._asdict()}), "Cannot read"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()

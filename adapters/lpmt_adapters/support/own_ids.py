"""Tells a row's own id from a key named ``id``, in a store with no schema. ``#id`` is always the row's own."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lpmt_plugin import InputError
from lpmt_plugin.store import LIST_TESTS, Condition, StoreView

OWN_ID = "#id"

Compiler = Callable[[Sequence[Condition]], Any]
"""Makes the store's own filter, and takes ``id`` for a key like any other."""


def all_columns(keys: Iterable[str]) -> list[str]:
    """Each key once. If one takes the name ``id``, the rows' own ids come too."""
    names = list(dict.fromkeys(keys))
    return [OWN_ID, *names] if "id" in names else names


def compile_with_ids(view: StoreView, conditions: Sequence[Condition], compiler: Compiler) -> Any:
    """The filter in which ``id`` is the row's own id, unless only a key of that name has the values."""

    def resolved(condition: Condition) -> Condition:
        is_own_id = condition.column == "id" and not _is_key(view, condition, compiler)
        return condition._replace(column=OWN_ID) if is_own_id else condition

    return compiler([resolved(each) for each in conditions])


def _is_key(view: StoreView, condition: Condition, compiler: Compiler) -> bool:
    """Whether a condition on ``id`` is about the key. If both readings select rows, and they differ, it is refused."""
    if condition.operator not in ("=", "!=", *LIST_TESTS):
        return view.has_column("id")
    values = list(condition.value) if condition.operator in LIST_TESTS else [condition.value]
    named = view.fetch(np.array(values, object), columns=["id"])
    assert named.columns is not None
    by_id = named.ids.tolist()
    pairs = zip(named.columns["id"].to_pylist(), by_id, strict=True)
    if len(by_id) == len(values) and all(key is None or str(key) == str(id_) for key, id_ in pairs):
        return False
    try:
        by_key = view.passing_ids(compiler([Condition("id", "in", values)])).tolist()
    except InputError:
        return False  # a strict store refuses to filter on a key that it has no index for
    if set(by_key) <= set(by_id):
        return False
    if by_id:
        raise InputError(
            "A filter on 'id' is ambiguous here: some rows have these values as their ids, and others in a key named "
            f"'id'. Write {OWN_ID!r} for the rows' own ids, or use the store's own filter for the key."
        )
    return True

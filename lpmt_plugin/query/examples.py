"""``like=`` and ``unlike=``: examples as the caller gives them, and their vectors."""

from collections.abc import Iterable
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.lengths import at_most
from lpmt_plugin.inputs.vectors import as_vector, from_tensor, is_arrow
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_DIMENSION, MAX_EXAMPLES
from lpmt_plugin.query.walker import Query, Walker
from lpmt_plugin.store import StoreView

Examples: TypeAlias = tuple[Any, ...]
"""Each is an id or a vector."""


def checked_examples(name: str, given: Any) -> Examples:
    """One id, one vector of floats, or several of either."""
    if given is None:
        return ()
    if _is_id(given):
        return (given,)
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of ids or of vectors; got {given!r:.60}.")
    refusal = f"{name} has more examples than the limit of {MAX_EXAMPLES}."
    given = at_most(given, MAX_DIMENSION, refusal)
    items = tuple(given.to_pylist() if is_arrow(given) else from_tensor(given))
    if any(isinstance(item, float | np.floating) for item in items):
        return (items,)
    return at_most(items, MAX_EXAMPLES, refusal)


def example_ids(examples: Examples) -> Array:
    return as_ids([each for each in examples if _is_id(each)])


def example_queries(
    examples: Examples, walker: Walker, view: StoreView | None, is_current: bool
) -> list[Query]:
    """Each example as a query. The store is asked only if the index may not hold the vector of an id."""
    contents = walker.contents
    ids = example_ids(examples)
    rows = contents.rows_of(ids)
    if view is None or len(ids) == 0 or (is_current and rows.min() >= 0):
        vectors = dict(zip(ids[rows >= 0].tolist(), contents.vectors_of(rows[rows >= 0]), strict=True))
    else:
        found = view.fetch(ids, vectors=True)
        assert found.vectors is not None
        is_held = np.ones(len(found.ids), np.bool_) if found.nulls is None else ~found.nulls
        vectors = dict(zip(found.ids[is_held].tolist(), found.vectors[is_held], strict=True))
    queries = []
    for each in examples:
        if _is_id(each) and (each := vectors.get(id_ := as_ids([each]).item())) is None:
            raise InputError(f"The example {id_!r} is not the id of a row that has a vector.")
        try:
            queries += walker.prepare(as_vector(each, contents.collection.space.dimension))
        except InputError as error:
            raise InputError(f"An example cannot be used as a query. {error}") from error
    return queries


def _is_id(example: Any) -> bool:
    return isinstance(example, str | int | np.integer | UUID)

"""``like=`` and ``unlike=``: examples as the caller gives them, and their vectors."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import as_ids, uuid_spellings
from lpmt_plugin.inputs.lengths import at_most
from lpmt_plugin.inputs.vectors import as_vector, from_tensor, is_arrow
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_DIMENSION, MAX_EXAMPLES
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.store import StoreView

Examples: TypeAlias = tuple[Any, ...]
"""Each is an id or a vector, until it has been looked up as an ``Example``."""


class Example(NamedTuple):
    vector: Array  # prepared
    node: int  # the one that has this vector, or −1
    indexed: Array | None = None  # the vector in the graph's space, which is needed if there is no such node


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


def found_examples(
    examples: Examples, walker: Walker, view: StoreView | None, is_current: bool
) -> list[Example]:
    """The store is asked only if the index may not hold the vector of an id."""
    contents = walker.contents
    ids = example_ids(examples)
    rows = contents.rows_of(ids)
    if view is None or len(ids) == 0 or (is_current and rows.min() >= 0):
        held = rows[rows >= 0]
        found = map(Example, walker.vectors_of(held), contents.nodes_of(held).tolist())
        by_id = dict(zip(ids[rows >= 0].tolist(), found, strict=True))
    else:
        stored = view.fetch(ids, vectors=True)
        assert stored.vectors is not None
        places = np.arange(len(stored.ids)) if stored.nulls is None else np.flatnonzero(~stored.nulls)
        by_id = {stored.ids.item(place): _example(stored.vectors[place], walker) for place in places}
    named = []
    # A store of UUIDs answers in its own spelling.
    for spellings in zip(*(each.tolist() for each in uuid_spellings(ids)), strict=True):
        if not (held_as := by_id.keys() & spellings):
            raise InputError(f"The example {spellings[0]!r} is not the id of a row that has a vector.")
        named.append(by_id[spellings[0] if spellings[0] in held_as else held_as.pop()])
    return [named.pop(0) if _is_id(each) else _example(each, walker) for each in examples]


def _example(vector: Any, walker: Walker) -> Example:
    try:
        query = walker.prepare(as_vector(vector, walker.contents.collection.space.dimension)).at(0)
    except InputError as error:
        raise InputError(f"An example cannot be used as a query. {error}") from error
    return Example(query.exact, walker.contents.node_with_vector(query.exact), query.indexed)


def _is_id(example: Any) -> bool:
    return isinstance(example, str | int | np.integer | UUID)

"""Finds the indexed rows that a framework's candidates stand for, by their ids or by their vectors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lpmt_plugin.contents.space import USABLE
from lpmt_plugin.errors import InputError
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.ids import as_ids, parse_ids
from lpmt_plugin.inputs.vectors import as_matrix, as_vector
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Request, Source

Embed = Callable[[list[int]], Sequence[Any]]
"""Gives the vectors of the candidates at some places."""

_COMPARED = 16
_ROUNDING = 0.05
"""A row is a copy of a vector if its distance is at most this share of the median among the best rows."""

_ORDER_TOLERANCE = 0.01
"""A store and the index round differently, so their distances may differ by this share."""


def indexed_ids(
    index: Index, query: Any, names: Sequence[object], embed: Embed, trust_ids: bool
) -> dict[int, int | str]:
    """The id, by place, of each candidate that the index holds as it is now."""
    named = {place: id_ for place, name in enumerate(names) if (id_ := _id_named(index, name)) is not None}
    embedded = [place for place in range(len(names)) if not (trust_ids and place in named)]
    vectors = dict(zip(embedded, embed(embedded) if embedded else (), strict=True))
    recognised = {
        place: id_
        for place in embedded
        if place not in named and (id_ := _id_with_vector(index, vectors[place])) is not None
    }
    if trust_ids or not named:
        return named | recognised
    is_unchanged = _unchanged(index, query, as_ids(list(named.values())), [vectors[place] for place in named])
    return {place: named[place] for place, kept in zip(named, is_unchanged, strict=True) if kept} | recognised


def _id_named(index: Index, name: object) -> int | str | None:
    """The id of the indexed row that ``name`` spells, as a number or as text; None if there is none."""
    if isinstance(name, int | str | np.integer):
        with suppress(InputError):
            ids = parse_ids([name], index.id_type == "utf8")
            return ids.tolist()[0] if index.contents.rows_of(ids)[0] >= 0 else None
    return None


def _id_with_vector(index: Index, vector: Any) -> int | str | None:
    """The id of an indexed row that has this vector, but for an embedding model's rounding; or None."""
    if len(index) == 0:
        return None
    contents = index.contents
    vectors = as_matrix([vector], index.dimension, "candidate vectors")[0]
    if contents.collection.space.prepare(vectors)[1][0] != USABLE:
        return None
    query = index.walker.prepare(vectors).at(0)
    ids = answer(Request(_COMPARED, index.query_settings), Source(index.walker), query).ids
    distances = contents.distances_of(contents.rows_of(ids), query.source)
    return ids.tolist()[distances.argmin()] if distances.min() <= _ROUNDING * np.median(distances) else None


def _unchanged(index: Index, query: Any, ids: Array, vectors: list[Any]) -> Array:
    """Which candidates are as they were indexed, but for rounding, given the vectors of their present texts."""
    contents = index.contents
    space = contents.collection.space
    codec = contents.collection.codec
    rows = contents.rows_of(ids)
    prepared, verdicts = space.prepare(as_matrix(vectors, space.dimension, "candidate vectors")[0])
    is_usable = verdicts == USABLE
    prepared[~is_usable] = 0
    as_indexed = space.restore(codec.decode(codec.encode(prepared)))
    gaps = np.linalg.norm(as_indexed - contents.vectors_of(rows), axis=1) / space.scale
    distances = contents.distances_of(
        rows, index.walker.prepare(as_vector(query, index.dimension)).at(0).source
    )
    matches = is_usable & (gaps <= _ROUNDING * np.median(distances))
    if 2 * matches.sum() >= len(matches):
        return matches
    # The indexed vectors may come from something else than the texts, such as summaries. The texts then prove
    # nothing. But a store that ordered the candidates just as the index would still holds the indexed vectors.
    is_in_order = distances >= (1 - _ORDER_TOLERANCE) * np.maximum.accumulate(distances)
    return matches | is_in_order.all()

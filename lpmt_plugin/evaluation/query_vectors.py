"""Gives queries their vectors, from an embedding model or from the store's rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lpmt_plugin.embedding import Embed, embedded
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import as_ids, parse_ids, positions_in
from lpmt_plugin.inputs.query_files import Queries, as_query_set
from lpmt_plugin.inputs.vectors import as_queries
from lpmt_plugin.inputs.written_ids import stored_spellings
from lpmt_plugin.store import Store


def read_queries(given: Any, store: Store, others: Sequence[str] = (), embed: Embed | None = None) -> Queries:
    """``as_query_set``, with every query's vector."""
    return with_vectors(
        as_query_set(given, store.dimension, others, store.options.get("vector_column")), store, embed
    )


def with_vectors(queries: Queries, store: Store, embed: Embed | None = None) -> Queries:
    if queries.vectors is not None:
        return queries
    if queries.texts is not None:
        return queries._replace(vectors=as_queries(embedded(queries.texts, embed, store), store.dimension))
    view = store.view()
    has_text_ids = next((batch.ids.dtype == object for batch in view.scan() if len(batch.ids)), True)
    names = stored_spellings(queries.ids, lambda some: has_text_ids and len(view.fetch(as_ids(some)).ids) > 0)
    ids = parse_ids(names, has_text_ids)
    rows = view.fetch(ids, vectors=True)
    rows = rows if rows.nulls is None else rows.take(np.flatnonzero(~rows.nulls))
    if len(absent := np.flatnonzero((positions := positions_in(rows.ids, ids)) < 0)):
        raise InputError(
            f"The queries have only ids, and {len(absent):,} of them, such as {queries.ids[absent[0]]!r}, name no "
            "stored row with a vector. Remove those, or add a 'vector' or a 'text' column."
        )
    return queries._replace(ids=names, vectors=rows.take(positions).vectors)

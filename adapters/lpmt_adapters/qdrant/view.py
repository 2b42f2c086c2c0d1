"""Reads a Qdrant collection, within the limits of its strict mode."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from qdrant_client import QdrantClient, models
from qdrant_client.local.qdrant_local import QdrantLocal

from lpmt_adapters.qdrant.calls import call
from lpmt_adapters.qdrant.filters import checked_filter, compile_conditions, payload_key, possible_ids
from lpmt_adapters.support.columns import require_columns
from lpmt_adapters.support.own_ids import OWN_ID, all_columns, compile_with_ids
from lpmt_plugin.extension import Array, as_ids, as_matrix, loose_table, row_blocks
from lpmt_plugin.store import OPERATORS, Condition, Junction, Matches, Rows, StoreView

_PAGE = 2048


class QdrantView(StoreView):
    """Qdrant has no versions and no snapshots, so each call reads the collection as it is then."""

    operators = OPERATORS

    def __init__(
        self, client: QdrantClient, collection: str, vector_name: str | None, dimension: int, strict_mode: Any
    ) -> None:
        self._client = client
        self._collection = collection
        self._vector_name = vector_name
        self._dimension = dimension
        self._is_local = isinstance(client._client, QdrantLocal)
        is_strict = strict_mode is not None and strict_mode.enabled
        self._most_rows: int | None = strict_mode.max_query_limit if is_strict else None
        self._page = min(_PAGE, self._most_rows or _PAGE)
        self._most_ids = min(self._page, (strict_mode.condition_max_size if is_strict else None) or _PAGE)
        self._keys = {OWN_ID}  # those of the names asked about that some payload is known to have

    def count(self) -> int:
        # Strict mode may forbid an exact count.
        return call(self._client.count, self._collection, exact=False).count

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        keys = {OWN_ID}
        for points in self._pages(None, None if columns else (), vectors=True):
            keys.update(path for point in points for path in _paths(point.payload or {}))
            yield self._rows(points, columns, vectors=True)
        require_columns(columns, sorted(keys), f"the collection {self._collection}")

    def passing_ids(self, where: Any = None) -> Array:
        pages = self._pages(checked_filter(where), (), vectors=False)
        return as_ids([point.id for points in pages for point in points])

    def has_column(self, name: str) -> bool:
        # Strict mode may forbid a filter on the key, so the payloads are read.
        pages = self._pages(None, [name], vectors=False)
        values = (_value_at(point.payload, name) for points in pages for point in points)
        if name not in self._keys and any(value is not None for value in values):
            self._keys.add(name)
        return name in self._keys

    def _pages(
        self, where: models.Filter | None, columns: Sequence[str] | None, vectors: bool
    ) -> Iterator[list[Any]]:
        """The points that pass, by ascending id."""
        options = {"limit": self._page, **self._wanted(columns, vectors)}
        offset = None
        while True:
            points, offset = call(self._client.scroll, self._collection, where, offset=offset, **options)
            yield points
            if offset is None:
                return

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        search = partial(self._client.query_points, self._collection, query.tolist(), using=self._vector_name)
        options = {"query_filter": checked_filter(where), **self._wanted(columns, vectors)}
        points: list[Any] = []
        for start, stop in row_blocks(k, self._most_rows or k):
            points += call(search, limit=stop - start, offset=start, **options).points
            if len(points) < stop:
                break
        return Matches(self._rows(points, columns, vectors), np.array([point.score for point in points]))

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        possible = possible_ids(ids.tolist(), self._is_local)
        wanted = self._wanted(columns, vectors)
        size = self._page if checked_filter(where) is None else self._most_ids
        points: list[Any] = []
        for start, stop in row_blocks(len(possible), size):
            if where is None:
                points += call(self._client.retrieve, self._collection, possible[start:stop], **wanted)
            else:
                both = models.Filter(must=[models.HasIdCondition(has_id=possible[start:stop]), where])
                points += call(self._client.scroll, self._collection, both, limit=stop - start, **wanted)[0]
        points = list({point.id: point for point in points}.values())
        if columns is None:
            columns = all_columns(key for point in points for key in point.payload or ())
        return self._rows(points, columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> models.Filter:
        return compile_with_ids(self, conditions, partial(compile_conditions, as_written=self._is_local))

    def join_filters(self, junction: Junction, filters: Sequence[Any]) -> models.Filter:
        return models.Filter(must=list(filters)) if junction == "and" else models.Filter(should=list(filters))

    def _wanted(self, columns: Sequence[str] | None, vectors: bool) -> dict[str, Any]:
        # A key may itself hold a dot, so a dotted name is asked for both as a path and as one key.
        keys = [key for name in columns or () for key in {payload_key(name), *[f'"{name}"'] * ("." in name)}]
        needs_all = columns is None or any('"' in name for name in columns)
        return {
            "with_payload": needs_all or keys or False,
            "with_vectors": [self._vector_name] if vectors and self._vector_name is not None else vectors,
        }

    def _rows(self, points: list[Any], columns: Sequence[str], vectors: bool) -> Rows:
        cells = {
            name: [point.id if name == OWN_ID else _value_at(point.payload, name) for point in points]
            for name in columns
        }
        matrix = nulls = None
        if vectors:
            held = [
                point.vector.get(self._vector_name or "") if isinstance(point.vector, dict) else point.vector
                for point in points
            ]
            matrix, nulls = as_matrix(held, self._dimension)
        ids = as_ids([point.id for point in points])
        return Rows(ids, matrix, nulls, loose_table(cells) if columns else None)


def _paths(payload: dict[str, Any]) -> Iterator[str]:
    for key, value in payload.items():
        yield key
        yield from (f"{key}.{path}" for path in (_paths(value) if isinstance(value, dict) else ()))


def _value_at(payload: Any, path: str) -> Any:
    if not isinstance(payload, dict):
        return None
    first, dot, rest = path.partition(".")
    return payload.get(path) if path in payload or not dot else _value_at(payload.get(first), rest)

"""Reads a Chroma collection. Chroma has no snapshots, so each call reads the collection as it is then."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from typing import Any

import numpy as np

from lpmt_adapters.chroma.calls import NamedCollection
from lpmt_adapters.chroma.filters import DOCUMENT, ChromaFilter, compile_conditions, joined
from lpmt_adapters.support.columns import require_columns
from lpmt_adapters.support.exact import exact_search
from lpmt_adapters.support.own_ids import OWN_ID, all_columns, compile_with_ids
from lpmt_plugin.extension import Array, as_matrix, loose_table, row_blocks
from lpmt_plugin.store import OPERATORS, Condition, Junction, Matches, Metric, Rows, StoreView, matches_of

_PAGE = 4096
"""The most rows whose values one call reads. SQLite allows 32,766 variables in a statement, and each id is one."""

_SAMPLED_ROWS = 100

_OWN_COLUMNS = {OWN_ID: "ids", "#document": "documents"}
_SHORT_NAMES = {"id": "ids", "document": "documents"}
"""These name the record's own fields too, unless the metadata has such a key."""

Found = dict[str, Any]
"""An answer of Chroma's: a list for each of its fields, with an entry for each record."""


class ChromaView(StoreView):
    operators = OPERATORS

    def __init__(self, collection: NamedCollection, dimension: int, metric: Metric) -> None:
        self._collection = collection
        self._dimension = dimension
        self._metric = metric
        self._keys: set[str] = set()  # those of the names asked about that the metadata is known to have
        self._note_keys(_SHORT_NAMES, collection.call("get", limit=_SAMPLED_ROWS, include=["metadatas"]))

    def count(self) -> int:
        return self._collection.call("count")

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        # Pages by offset would skip rows if one was deleted meanwhile, so the ids are listed first.
        ids = self.passing_ids()
        seen = {*_OWN_COLUMNS, *_SHORT_NAMES, "#metadata"}
        for start, stop in row_blocks(len(ids), _PAGE):
            found = self._get(ids[start:stop].tolist(), ChromaFilter(), columns, vectors=True)
            seen.update(key for metadata in found["metadatas"] for key in metadata or ())
            yield self._rows(found, columns, vectors=True)
        require_columns(columns, sorted(seen), f"the collection {self._collection.latest.name}")

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        if (where := ChromaFilter.of(where)).ids is not None:
            allowed = self.fetch(np.array(sorted(where.ids), object), where, vectors=True)
            return matches_of(self, exact_search([allowed], query, k, self._metric), columns, vectors)
        if not where.is_exact:
            return matches_of(self, self._nearest_passing(query, k, where), columns, vectors)
        found = self._query(query, k, where, _included(columns, vectors) if k <= _PAGE else [])
        distances = np.array(found.pop("distances"))
        if k > _PAGE or _has_blank_record(found):
            return matches_of(self, np.array(found["ids"], object), columns, vectors, distances)
        return Matches(self._rows(found, columns, vectors), distances)

    def _query(self, query: Array, k: int, where: ChromaFilter, fields: list[str]) -> Found:
        answer = self._collection.call(
            "query", [query.tolist()], n_results=k, include=["distances", *fields], **where.arguments()
        )
        return {name: answer[name][0] for name in ("ids", "distances", *fields)}

    def _nearest_passing(self, query: Array, k: int, where: ChromaFilter) -> Array:
        """Search deeper and deeper, until k rows pass a filter that Chroma cannot apply in full."""
        limit = 2 * k
        while True:
            ids = self._query(query, limit, where, [])["ids"]
            passing = set(self._get(ids, where, (), vectors=False)["ids"])
            if len(passing) >= k or len(ids) < limit:
                return np.array([id_ for id_ in ids if id_ in passing][:k], object)
            limit *= 4

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        where = ChromaFilter.of(where)
        allowed = [id_ for id_ in dict.fromkeys(ids.tolist()) if isinstance(id_, str)]
        allowed = allowed if where.ids is None else [id_ for id_ in allowed if id_ in where.ids]
        found = self._get(allowed, where, ["document"] if columns is None else columns, vectors)
        if columns is None:
            self._note_keys(_SHORT_NAMES, found)
            text = "#document" if "document" in self._keys else "document"
            keys = [key for each in found["metadatas"] for key in each or ()]
            columns = all_columns([text, *keys])
        return self._rows(found, columns, vectors)

    def passing_ids(self, where: Any = None) -> Array:
        if (where := ChromaFilter.of(where)).ids is not None:
            return self.fetch(np.array(sorted(where.ids), object), where).ids
        ids = self._collection.call("get", include=[], **where.arguments())["ids"]
        return np.array(ids if where.is_exact else self._get(ids, where, (), vectors=False)["ids"], object)

    def has_column(self, name: str) -> bool:
        offsets = count(0, _PAGE)
        while name not in self._keys and name not in (*_OWN_COLUMNS, "document"):
            found = self._collection.call("get", limit=_PAGE, offset=next(offsets), include=["metadatas"])
            if not found["ids"]:
                return False
            self._note_keys([name], found)
        return True

    def compile_filter(self, conditions: Sequence[Condition]) -> ChromaFilter:
        return compile_with_ids(self, conditions, compile_conditions)

    def join_filters(self, junction: Junction, filters: Sequence[ChromaFilter]) -> ChromaFilter:
        return joined(junction, filters)

    def _get(self, ids: list[str], where: ChromaFilter, columns: Sequence[str], vectors: bool) -> Found:
        """The metadata is tested here, since Chroma would go through all the rows that pass once for each id."""
        found: Found = {name: [] for name in ("ids", "documents", "metadatas", "embeddings")}
        fields = _included([DOCUMENT, "#metadata"] if where.passes else columns, vectors)
        for start, stop in row_blocks(len(ids), _PAGE):
            page = self._collection.call(
                "get", ids[start:stop], include=fields, where_document=where.where_document or None
            )
            kept = list(map(where.passes, _records(page))) if where.passes else [True] * len(page["ids"])
            for name in ("ids", *fields):
                found[name].extend(compress(page[name], kept))
        return found

    def _note_keys(self, names: Iterable[str], found: Found) -> None:
        metadatas = [each for each in found.get("metadatas") or () if each]
        self._keys.update(name for name in names if any(name in each for each in metadatas))

    def _rows(self, found: Found, columns: Sequence[str], vectors: bool) -> Rows:
        self._note_keys(_SHORT_NAMES.keys() & columns, found)
        matrix = as_matrix(found["embeddings"], self._dimension)[0] if vectors else None
        table = loose_table({name: self._cells(found, name) for name in columns}) if columns else None
        return Rows(np.array(found["ids"], object), matrix, None, table)

    def _cells(self, found: Found, name: str) -> list[Any]:
        if name in _OWN_COLUMNS:
            return found[_OWN_COLUMNS[name]]
        if name in _SHORT_NAMES and name not in self._keys:
            return found[_SHORT_NAMES[name]]
        if name == "#metadata":
            return [json.dumps(each or {}) for each in found["metadatas"]]
        return [(each or {}).get(name) for each in found["metadatas"]]


def _included(columns: Sequence[str], vectors: bool) -> list[str]:
    has_text = not {"document", "#document"}.isdisjoint(columns)
    has_keys = any(name not in _OWN_COLUMNS for name in columns)
    return ["embeddings"] * vectors + ["documents"] * has_text + ["metadatas"] * has_keys


def _records(found: Found) -> Iterator[dict[str, Any]]:
    for id_, text, metadata in zip(found["ids"], found["documents"], found["metadatas"], strict=True):
        yield {**(metadata or {}), OWN_ID: id_, DOCUMENT: text}


def _has_blank_record(found: Found) -> bool:
    """Whether a record came with no values, as one does that is deleted while Chroma's query runs."""
    fields = [found[name] for name in ("documents", "metadatas") if name in found]
    return any(all(value is None for value in record) for record in zip(*fields, strict=True))

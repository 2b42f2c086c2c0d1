"""A click log as the queries and events of User Behavior Insights 1.3, which OpenSearch and ``lpmt serve`` write."""

import os
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.clicks import ClickLog, Named, Numbering, as_position
from lpmt_plugin.inputs.ids import id_text
from lpmt_plugin.inputs.tables import JSON_SUFFIXES, json_lines, read_json, suffix_of
from lpmt_plugin.kernels.arrays import Array

_CLICKS = ("click", "click_through", "add_to_cart", "purchase", "watch")


def ubi_files(given: Any) -> list[Path] | None:
    """The files of a log that is given as a folder or as a list of files. None for anything else."""
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        return sorted(file for file in Path(given).iterdir() if suffix_of(file) in (".json", *JSON_SUFFIXES))
    if (
        isinstance(given, list | tuple)
        and given
        and all(isinstance(each, str | os.PathLike) for each in given)
    ):
        return [file for each in given for file in ubi_files(each) or [Path(each)]]
    return None


class UbiLog:
    """Reads queries and events, in any order. Searches with the same text, or else vector, are of one query."""

    def __init__(self, files: list[Path]) -> None:
        self.texts: list[str] = []
        self.vectors: list[Array | None] = []
        """Of each distinct query."""
        self._queries = Numbering()
        self._searches = Numbering()
        self._rows = Numbering()
        self._query_of: dict[int, int] = {}
        self._with_hits: list[int] = []
        # Each holds a search, a row and a position, again and again.
        self._hits = array("q")
        self._impressions = array("q")
        self._clicks = array("q")
        for file in files:
            for number, record in enumerate(_records(file), 1):
                place = f"Record {number} of {file}"
                try:
                    if record.get("query_id") is not None:
                        search = self._searches[id_text(record["query_id"], place)]
                        (self._add_event if "action_name" in record else self._add_query)(
                            search, record, place
                        )
                except InputError:
                    raise
                except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
                    raise InputError(f"{place} is neither a UBI query nor a UBI event: {error}.") from error

    def click_log(self, by_query_id: bool) -> ClickLog:
        """Its queries are named by the log's own ids, or else by their places in ``texts``."""
        hits, impressions, clicks = (
            np.array(each).reshape(-1, 3) for each in (self._hits, self._impressions, self._clicks)
        )
        # Where a query does not list its hits, its events say what was shown.
        seen = np.concatenate([impressions, clicks])
        seen = seen[~np.isin(seen[:, 0], self._with_hits) & (seen[:, 2] > 0)]
        shown = np.concatenate([hits, seen[np.unique(_pairs(seen), return_index=True)[1]]])
        queries = Named(list(self._searches), shown[:, 0])
        if not by_query_id:
            numbers = np.array(
                [self._query_of.get(search, -1) for search in range(len(self._searches))], np.int64
            )
            shown = shown[numbers[shown[:, 0]] >= 0]
            queries = Named(list(map(str, range(len(self.texts)))), numbers[shown[:, 0]])
        # Events can name any row at all.
        used, places = np.unique(shown[:, 1], return_inverse=True)
        rows = Named(np.array(list(self._rows), object)[used].tolist(), places)
        return ClickLog(queries, rows, shown[:, 2], np.isin(_pairs(shown), _pairs(clicks)))

    def _add_query(self, search: int, record: Any, place: str) -> None:
        attributes = record.get("query_attributes") or {}
        text = (record.get("user_query") or "").strip()
        vector = None if attributes.get("vector") is None else np.array(attributes["vector"], np.float32)
        if key := text or (vector is not None and vector.tobytes()):
            self._query_of[search] = self._queries[key]
            if len(self._queries) > len(self.texts):
                self.texts.append(text)
                self.vectors.append(vector)
        first = as_position(int(attributes.get("offset") or 0) + 1, place)
        if isinstance(hits := record.get("query_response_hit_ids"), list):
            self._with_hits.append(search)
            for position, id_ in enumerate(hits, first):
                self._hits.extend((search, self._rows[id_text(id_, place)], position))

    def _add_event(self, search: int, record: Any, place: str) -> None:
        action = record["action_name"].casefold()
        attributes = record.get("event_attributes") or {}
        id_ = (attributes.get("object") or {}).get("object_id")
        if id_ is not None and action in ("impression", *_CLICKS):
            ordinal = (attributes.get("position") or {}).get("ordinal") or 0
            position = int(ordinal["index"] if isinstance(ordinal, dict) else ordinal)
            events = self._clicks if action in _CLICKS else self._impressions
            events.extend((search, self._rows[id_text(id_, place)], position))


def _pairs(entries: Array) -> Array:
    return entries[:, 0] << 32 | entries[:, 1]


def _records(file: Path) -> Iterator[Any]:
    """A file may hold JSON Lines, a list, or OpenSearch's reply to a search. Each record may be a hit's ``_source``."""
    records: Any = read_json(file) if suffix_of(file) == ".json" else json_lines(file, is_growing=True)
    if isinstance(records, dict):
        records = records["hits"].get("hits") if isinstance(records.get("hits"), dict) else [records]
    for record in records if isinstance(records, list | Iterator) else [records]:
        yield record.get("_source", record) if isinstance(record, dict) else record

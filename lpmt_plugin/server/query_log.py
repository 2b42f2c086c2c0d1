"""The log of queries and clicks that ``learn`` reads, in the form of OpenSearch's User Behavior Insights (UBI)."""

import json
import logging
import os
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from lpmt_plugin.errors import InputError, LPMTError
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.server.schemas import Feedback

_OWNER_ONLY = 0o600

_log = logging.getLogger("lpmt_plugin")


class QueryLog:
    """Each line is one write to the end of a file that is opened for it. So workers can share the files, and a
    file can be moved away at any time."""

    def __init__(self, folder: Path) -> None:
        self._queries = folder / "queries.jsonl"
        self._events = folder / "events.jsonl"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for path in (self._queries, self._events):
                path.touch(_OWNER_ONLY)
                path.chmod(_OWNER_ONLY)
        except OSError as error:
            raise InputError(f"Cannot keep the log in {folder}: {error.strerror}.") from error

    def add_query(self, text: str | None, vector: Any, shown: Array, offset: int) -> str | None:
        """The query's new id; or None if it is not logged, which must not fail the search."""
        if vector is None:
            return None
        query_id = str(uuid4())
        entry = {
            "query_id": query_id,
            "user_query": text or "",
            "query_attributes": {"vector": np.asarray(vector).tolist(), "offset": offset},
            "query_response_hit_ids": list(map(str, shown.tolist())),
        }
        try:
            _append(self._queries, entry)
        except LPMTError as error:
            _log.warning("%s", error)
            return None
        return query_id

    def add_event(self, feedback: Feedback) -> None:
        attributes: dict[str, Any] = {"object": {"object_id": str(feedback.id)}}
        if feedback.position is not None:
            attributes["position"] = {"ordinal": feedback.position}
        entry = {
            "action_name": feedback.action,
            "query_id": feedback.query_id,
            "event_attributes": attributes,
        }
        _append(self._events, entry)


def _append(path: Path, entry: dict[str, Any]) -> None:
    entry["timestamp"] = datetime.now(UTC).isoformat(timespec="milliseconds")
    line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
    try:
        with open(path, "ab", buffering=0, opener=partial(os.open, mode=_OWNER_ONLY)) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)  # half a line would spoil the next one too
                raise LPMTError("The log's disk is full.")
    except OSError as error:
        raise LPMTError(f"The log cannot be written: {error.strerror}.") from error

"""Writes answers as JSON, within the limit on their size."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from lpmt_plugin.errors import InputError
from lpmt_plugin.hits import Hits
from lpmt_plugin.server.ids import write_ids_as_text
from lpmt_plugin.server.query_log import QueryLog
from lpmt_plugin.server.schemas import LIMITS, RankingOptions


class Answer(NamedTuple):
    """The page for one query, with that query's text and vector. A search by stored rows has no vector of its own."""

    hits: Hits
    text: str | None
    vector: Any


def encoded(
    answers: Iterable[Answer], options: RankingOptions, is_batch: bool, log: QueryLog | None
) -> Iterator[bytes]:
    """The JSON, in a piece for each query. They are logged last, so a request that fails leaves no page there."""
    size = 0
    pages: list[tuple[str | None, Any, Any]] = []
    are_far = []
    yield b'{"results":' + b"[" * is_batch
    for hits, text, vector in answers:
        # Columns are measured first, since as Python objects they are several times larger.
        _check_size(size + hits.column_bytes)
        rows = hits.to_list()
        if options.ids_as_text:
            for row in rows:
                write_ids_as_text(row)
        piece = b"," * bool(pages) + json.dumps(rows, separators=(",", ":")).encode()
        _check_size(size := size + len(piece))
        pages.append((text, vector, hits.ids))
        are_far.append(bool(hits.is_far))
        yield piece
    yield b"]" * is_batch
    if any(are_far):
        yield _field("are_far", are_far) if is_batch else _field("is_far", True)
    if log is not None:
        ids = [log.add_query(*page, options.offset) for page in pages]
        yield _field("query_ids", ids) if is_batch else _field("query_id", ids[0])
    yield b"}"


def _field(name: str, value: Any) -> bytes:
    return f',"{name}":{json.dumps(value)}'.encode()


def _check_size(size: int) -> None:
    if size > LIMITS["answer_bytes"]:
        raise InputError(
            f"The answer would pass the limit of {LIMITS['answer_bytes']:,} bytes. Ask for fewer rows or columns."
        )

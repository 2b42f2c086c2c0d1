"""Tells a caller's mistake from a table that cannot be read, without reading LanceDB's messages."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from lancedb.remote.errors import LanceDBClientError

from lpmt_adapters.lancedb.filters import sql_of
from lpmt_plugin import InputError, LPMTError, StoreUnavailableError

_FAILURES = OSError, ValueError, RuntimeError, pa.ArrowException, LanceDBClientError


@contextmanager
def own_errors(where: Any = None, table: Any = None) -> Iterator[None]:
    """A failure is the filter's if the table can be read without it, and cannot be read with it."""
    try:
        yield
    except LPMTError:
        raise
    except _FAILURES as error:
        reason = reason_of(error)
        if isinstance(error, LanceDBClientError):
            is_mistake = getattr(error, "status_code", None) in (400, 422)
        else:
            is_mistake = where is not None and _is_at_fault(where, table, error)
        if where is not None and is_mistake:
            raise InputError(f"LanceDB cannot use the filter {sql_of(where)!r:.200}: {reason}") from error
        raise StoreUnavailableError(f"LanceDB could not read the table: {reason}") from error


def reason_of(error: object) -> str:
    """LanceDB's message, without the place in its own source."""
    return re.sub(r",? \S+\.rs:\d+:\d+", "", str(error).split("\n")[0])


def _is_at_fault(where: Any, table: Any, error: Exception) -> bool:
    """A filter that cannot be planned raises ``ValueError`` on any row. One that fails on a value needs them all."""

    def read(test: Any) -> int:
        named = [name for name in table.schema.names if name in sql_of(where)] or table.schema.names[:1]
        query = table.search().select(named).limit(1 if isinstance(error, ValueError) else None)
        return sum(map(len, (query if test is None else query.where(test)).to_batches()))

    return _fails(lambda: read(where)) and not _fails(lambda: read(None))


def _fails(call: Callable[[], object]) -> bool:
    try:
        call()
    except _FAILURES:
        return True
    return False

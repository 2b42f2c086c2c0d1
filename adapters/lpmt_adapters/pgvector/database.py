"""Read-only access that leaves nothing behind on a connection, so that it is safe behind a pooler.

Each statement runs in a read-only transaction of its own that is rolled back, and none is prepared. Errors never
repeat the address, since it may hold a password.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool

from lpmt_plugin import InputError, StoreUnavailableError
from lpmt_plugin.extension import after_fork

_WAIT_SECONDS = 3
_MOST_CONNECTIONS = 8
_OPEN = TransactionStatus.INTRANS, TransactionStatus.INERROR

# Without these, an index returns only what its first pass finds: 40 rows, or fewer under a filter.
SEARCH_SETTINGS = ("hnsw.iterative_scan = strict_order", "ivfflat.iterative_scan = relaxed_order")


def _parsed(address: str) -> dict[str, Any]:
    try:
        fields = conninfo_to_dict(address)
    except (psycopg.Error, TypeError, AttributeError):
        fields = None
    # A bare '@' or '/' in a password spills the rest of it into other fields, which errors do quote.
    spilled = any("@" in str((fields or {}).get(name, "")) for name in ("host", "port", "dbname"))
    if fields is None or spilled or str(fields.get("port", "")).strip("0123456789,"):
        raise InputError(
            "The PostgreSQL address is malformed. Write it as postgresql://user@host:5432/database, with the "
            "password in PGPASSWORD, or percent-encoded."
        )
    return {"connect_timeout": _WAIT_SECONDS, **fields}


class _Pool(ConnectionPool[psycopg.Connection[Any]]):
    """A pool that a forked child can drop. Its connections, threads and locks belong to the parent."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.process = os.getpid()
        super().__init__(
            kwargs={
                **fields,
                "autocommit": True,
                "cursor_factory": psycopg.RawCursor,
                "prepare_threshold": None,
            },
            min_size=1,
            max_size=_MOST_CONNECTIONS,
            timeout=_WAIT_SECONDS,
            reconnect_timeout=_WAIT_SECONDS,
            open=False,
        )

    def __del__(self) -> None:
        if self.process == os.getpid():
            super().__del__()


class Database:
    """A pool that reconnects by itself. Placeholders are ``$1``, so a ``%`` in a user's filter stays as it is."""

    def __init__(self, address: str) -> None:
        fields = _parsed(address)
        try:
            psycopg.connect(**fields).close()  # the pool would only report a timeout
        except psycopg.Error as error:
            raise StoreUnavailableError(f"Cannot connect to PostgreSQL: {error}") from None
        self._fields = fields
        self._renew_pool()
        after_fork(self._renew_pool)

    def _renew_pool(self) -> None:
        """It is opened on first use, so a child that never searches makes no connection."""
        self._pool = _Pool(self._fields)

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        pool = self._pool
        try:
            pool.open()
            connection = pool.getconn()
            try:
                yield connection
            finally:
                # A child that was forked during a scan must not end its parent's transaction.
                if pool.process == os.getpid():
                    _give_back(pool, connection)
        except psycopg.OperationalError as error:
            if not self._pool.closed:
                self._pool.check()  # after a restart, the idle connections are all dead too
            raise StoreUnavailableError(f"PostgreSQL did not answer: {error}") from None
        except (psycopg.Error, UnicodeError) as error:
            raise InputError(
                f"PostgreSQL refused the query or its filter: {str(error).splitlines()[0]}"
            ) from None

    def status(self, statement: str) -> Any:
        """The one row of a statement of this package's own that only asks the server about itself."""
        with self._connection() as connection:
            return connection.execute(statement).fetchone()

    def rows(
        self, statement: str | sql.Composed, values: Sequence[Any] = (), settings: Sequence[str] = ()
    ) -> list[Any]:
        """The rows of a statement, under ``settings`` that end with it.

        A pipeline would save two round trips, but through PgBouncer 1.18 one sometimes waits for ever.
        """
        with self._connection() as connection:
            connection.execute("; SET LOCAL ".join(["BEGIN READ ONLY", *settings]))
            # Binary results need the extended protocol, which refuses a second statement inside a filter.
            return connection.execute(statement, values, binary=True).fetchall()

    def batches(self, statement: sql.Composable, size: int) -> Iterator[list[Any]]:
        """The rows of one statement, and so of one snapshot, a batch at a time."""
        with self._connection() as connection:
            connection.execute("BEGIN READ ONLY")
            connection.execute(sql.SQL("DECLARE scan NO SCROLL CURSOR FOR {}").format(statement), binary=True)
            while batch := connection.execute(f"FETCH {size} FROM scan", binary=True).fetchall():
                yield batch

    def close(self) -> None:
        self._pool.close()


def _give_back(pool: _Pool, connection: psycopg.Connection[Any]) -> None:
    try:
        if connection.info.transaction_status in _OPEN:
            connection.execute("ROLLBACK")
    finally:
        pool.putconn(connection)

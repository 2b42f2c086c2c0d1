"""The case that applications have: a filter and a text column on each query, while rows are written."""

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
import psycopg

from benchmarks.data import retrieval_set, unit
from benchmarks.stores import add_indexes, arrow_rows, lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import median_microseconds, seconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_plugin import Searcher, reindex
from lpmt_plugin.kernels.arrays import Array

ROWS = 50_000
FILTERS: dict[str, Callable[[int], str | None]] = {
    "no filter": lambda tenant: None,
    "half pass": lambda tenant: "tenant < 500",
    "2% pass": lambda tenant: "tenant < 20",
    "0.1% pass": lambda tenant: "tenant = 7",
    "2%, a new tenant each query": lambda tenant: (
        f"tenant >= {tenant % 980} AND tenant < {tenant % 980 + 20}"
    ),
    "0.1%, a new tenant each query": lambda tenant: f"tenant = {tenant}",
}
STATES = ("unchanged", "after writes", "while written five times a second", "the same, 700 writes later")


def text_like_rows(first: int, count: int) -> tuple[Array, Array, Array]:
    """Ids, vectors and tenants. Each vector mixes a banking77 sentence with another of its intent, and some noise."""
    data, random = retrieval_set("banking77"), np.random.default_rng(first)
    assert data.classes is not None
    order = np.argsort(data.classes, kind="stable")
    places = random.integers(len(order) - 20, size=count)
    mixed = data.gallery[order[places]] + 0.5 * data.gallery[order[places + random.integers(20, size=count)]]
    vectors = unit(mixed + 0.3 * unit(random.normal(size=mixed.shape)))
    return np.arange(first, first + count), vectors, random.integers(1000, size=count)


def texts(ids: Array) -> list[str]:
    """250 random letters for each row."""
    letters = np.random.default_rng(ids[0]).integers(ord("a"), ord("z") + 1, (len(ids), 250), np.uint8)
    return [row.tobytes().decode() for row in letters]


def _write_lancedb(address: str, ids: Array, vectors: Array, tenants: Array) -> None:
    table = lancedb.connect(address).open_table("rows")
    table.add(arrow_rows(vectors, ids, tenant=tenants, text=texts(ids)))


def _write_postgres(address: str, ids: Array, vectors: Array, tenants: Array) -> None:
    with (
        psycopg.connect(address) as connection,
        connection.cursor().copy("COPY lpmt_live FROM STDIN") as copy,
    ):
        for id_, vector, tenant, text in zip(
            ids.tolist(), vectors.tolist(), tenants.tolist(), texts(ids), strict=True
        ):
            copy.write_row([id_, str(vector), tenant, text])


def _keep_writing(write: Callable[..., None], address: str, first_id: int, started: Any, stop: Any) -> None:
    rows = text_like_rows(first_id, 10_000)
    for first in itertools.count(0, 5):
        began = time.monotonic()
        write(address, *(each[first : first + 5] for each in rows))
        started.set()
        if stop.wait(max(0.2 - (time.monotonic() - began), 0)):
            return


@contextmanager
def _another_process_writing(write: Callable[..., None], address: str, first_id: int) -> Iterator[None]:
    context = get_context("spawn")
    started, stop = context.Event(), context.Event()
    writer = context.Process(target=_keep_writing, args=(write, address, first_id, started, stop))
    writer.start()
    try:
        started.wait()
        yield
    finally:
        stop.set()
        writer.join()
    assert writer.exitcode == 0, (
        "the writer stopped early, so the figures are not those of a table being written"
    )


def _ratios(
    plain: Callable[[Array, str | None], object], searcher: Searcher, count: int = 100, rounds: int = 2
) -> list[str]:
    """All the filters take turns, so that each meets the same table while writes make it slower."""

    def ours(query: Array, where: str | None) -> object:
        return searcher.search(query, 10, where, columns=["text"]).to_arrow()

    tenants = itertools.cycle(np.random.default_rng(0).permutation(1000).tolist())
    calls = [
        lambda query, where=where, search=search: search(query, where(next(tenants)))
        for where in FILTERS.values()
        for search in (plain, ours)
    ]
    times = np.reshape(
        median_microseconds(calls, retrieval_set("banking77").queries[:count], rounds), (-1, 2)
    )
    return [f"**{after / before:.2f}** of {before / 1000:.1f} ms" for before, after in times]


def _three_states(
    plain: Callable[[Array, str | None], object],
    searcher: Searcher,
    write: Callable[..., None],
    address: str,
    change: Callable[[], object],
) -> list[list[str]]:
    columns = [_ratios(plain, searcher)]
    for first in range(ROWS, ROWS + 500, 100):
        write(address, *text_like_rows(first, 100))
    change()
    columns.append(_ratios(plain, searcher))
    with _another_process_writing(write, address, 2 * ROWS):
        columns.append(_ratios(plain, searcher, 50, 1))
    return columns


def _table(columns: list[list[str]]) -> str:
    return markdown(("filter", *STATES[: len(columns)]), zip(FILTERS, *columns, strict=True))


def _lancedb(folder: Path) -> Tables:
    ids, vectors, tenants = text_like_rows(0, ROWS)
    add_indexes(lance_table(folder, vectors, ids, tenant=tenants, text=texts(ids)))
    # Like the searcher, the plain search has to see other processes' writes.
    table = lancedb.connect(folder, read_consistency_interval=timedelta(seconds=0.2)).open_table("rows")
    reindex(store := LanceDBStore(table), folder / "index")
    searcher = Searcher(store, folder / "index")

    def plain(query: Array, where: str | None) -> object:
        search = (
            table.search(query, vector_column_name="vector").select(["id", "text", "_distance"]).limit(10)
        )
        return (search if where is None else search.where(where)).to_arrow()

    def change() -> None:
        table.checkout_latest()
        table.delete("id % 500 = 3")

    columns = _three_states(plain, searcher, _write_lancedb, str(folder), change)
    for rows in zip(*(np.split(each, 700) for each in text_like_rows(2 * ROWS + 10_000, 3500)), strict=True):
        _write_lancedb(str(folder), *rows)
    searcher.catch_up()
    with _another_process_writing(_write_lancedb, str(folder), 2 * ROWS + 20_000):
        columns.append(_ratios(plain, searcher, 25, 1))
    yield "live_lancedb", _table(columns)

    table.optimize()
    reindex(store, folder / "index", compact=True)
    waits, waited, live = [], list[float](), searcher._current().live
    at = live.at

    def timed_wait(*arguments: Any) -> Any:
        started, snapshot = time.perf_counter(), at(*arguments)
        waited.append(time.perf_counter() - started)
        return snapshot

    live.at = timed_wait  # type: ignore[method-assign, assignment]
    for number, count in enumerate((1, 100, 10_000, 100_000)):
        _write_lancedb(str(folder), *text_like_rows((3 + number) * ROWS, count))
        table.checkout_latest()
        waited.clear()
        pairs = [
            (seconds(partial(searcher.search, query, columns=["text"])), seconds(partial(plain, query, None)))
            for query in vectors[:30]
        ]
        waits.append([f"{count:,}", 1000 * max(waited), *(1000 * np.max(pairs, axis=0))])
        searcher.catch_up()
    header = (
        "rows written at once",
        "longest wait, ms",
        "slowest of the next 30 queries",
        "slowest plain search",
    )
    yield "live_waits", markdown(header, waits, 0)


def _postgres(address: str, folder: Path) -> list[list[str]]:
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        connection.execute(
            "CREATE TABLE lpmt_live (id bigint PRIMARY KEY, vector vector(384), tenant int, text text)"
        )
        try:
            _write_postgres(address, *text_like_rows(0, ROWS))
            connection.execute("SET maintenance_work_mem = '1GB'; SET hnsw.iterative_scan = strict_order")
            connection.execute("CREATE INDEX ON lpmt_live USING hnsw (vector vector_cosine_ops)")
            connection.execute("CREATE INDEX ON lpmt_live (tenant); ANALYZE lpmt_live")

            def plain(query: Array, where: str | None) -> object:
                statement = (
                    f"SELECT id, text FROM lpmt_live WHERE {where or 'TRUE'} ORDER BY vector <=> %s LIMIT 10"
                )
                return connection.execute(statement, [str(query.tolist())], prepare=False).fetchall()

            with closing(PgVectorStore(address, "lpmt_live")) as store:
                reindex(store, folder)
                return _three_states(
                    plain,
                    Searcher(store, folder),
                    _write_postgres,
                    address,
                    lambda: connection.execute("DELETE FROM lpmt_live WHERE id % 500 = 3"),
                )
        finally:
            connection.execute("DROP TABLE lpmt_live")


def tables() -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        yield from _lancedb(Path(folder))
        if address := os.environ.get("LPMT_TEST_POSTGRES"):
            yield "live_pgvector", _table(_postgres(address, Path(folder, "pgvector")))

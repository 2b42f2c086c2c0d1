"""Data and helpers that many tests share."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import stores
from lpmt_plugin.store import NULL_TESTS, Store

ROOT = Path(__file__).parent.parent
LPMT = [sys.executable, "-m", "lpmt_plugin"]


class Data(NamedTuple):
    vectors: np.ndarray
    classes: np.ndarray
    queries: np.ndarray
    query_classes: np.ndarray


class Shop(NamedTuple):
    table: Any
    store: Any
    path: Path
    address: Path


def clusters(rows=600, dimension=16, classes=6, spread=0.7, seed=0, queries=24):
    """Overlapping Gaussian clusters."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows + queries)
    points = random.normal(size=(classes, dimension))[labels] + spread * random.normal(
        size=(len(labels), dimension)
    )
    points = points.astype(np.float32)
    return Data(points[:rows], labels[:rows], points[rows:], labels[rows:])


def large(rows=9000, seed=0):
    """Enough rows for the approximate neighbour search, on a curved surface of four dimensions in 24."""
    random = np.random.default_rng(seed)
    latent = random.uniform(-1, 1, size=(rows + 100, 4))
    points = np.sin(latent @ random.normal(size=(4, 24)) + random.normal(size=24)).astype(np.float32)
    labels = (latent[:, :2] > 0) @ [1, 2]
    return Data(points[:rows], labels[:rows], points[rows:], labels[rows:])


def quietly_tagged(rows, dimension=12):
    """Vectors, their 0/1 tags, and 40 queries. The tags follow two axes that plain search all but ignores."""
    points = np.random.default_rng(0).normal(size=(rows + 40, dimension)).astype(np.float32)
    points[:, :2] *= 0.2
    return (
        points[:rows],
        np.hstack([points[:rows, :2] > 0, points[:rows, :2] <= 0]).astype(int),
        points[rows:],
    )


def hnsw_index(*arguments, **options):
    """Built on one thread, since on more the graph differs from run to run."""
    return stores.hnsw_index(*arguments, **options, threads=1)


def cosine_order(vectors, query):
    return np.argsort(-(vectors @ query) / np.linalg.norm(vectors, axis=1), kind="stable")


def same_hits(first, second):
    return first.ids.tolist() == second.ids.tolist() and np.array_equal(first.distances, second.distances)


def files_of(folder):
    """Every file and folder below ``folder``, with what a write would change."""
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [folder, *folder.rglob("*")]}


def run(*command, **options):
    options = {"cwd": ROOT, "capture_output": True, "text": True, "timeout": 300, **options}
    return subprocess.run([str(part) for part in command], check=False, **options)


def fill_postgres(connection, ids, vectors):
    """Add rows to the table ``items``, making it if need be."""
    connection.execute(
        f"CREATE TABLE IF NOT EXISTS items (id bigint PRIMARY KEY, embedding vector({vectors.shape[1]}))"
    )
    with connection.cursor().copy("COPY items FROM STDIN") as copy:
        for id_, vector in zip(ids.tolist(), vectors.tolist(), strict=True):
            copy.write_row([id_, str(vector)])


class Recorded(Store):
    """A real store that lists the calls made to its views."""

    def __init__(self, store):
        self.inner, self.calls = store, []
        self.metric, self.dimension, self.convention = store.metric, store.dimension, store.convention
        self.options = store.options

    def view(self):
        return _RecordedView(self.inner.view(), self.calls)


class _RecordedView:
    def __init__(self, view, calls):
        self._view, self._calls = view, calls

    def __getattr__(self, name):
        if name in ("search", "fetch", "scan", "changes"):
            self._calls.append(name)
        return getattr(self._view, name)


def handwritten_sql(condition, prefix="", contains="array_has({column}, {value})"):
    """A condition as a person would write it in SQL. ``prefix`` gives the type of a text literal."""

    def literal(value):
        text = str(value).replace("'", "''")
        return f"{prefix}'{text.replace('T', ' ') if prefix else text}'" if isinstance(value, str) else text

    column, sign, value = condition
    if sign in NULL_TESTS:
        return f"{column} {sign}"
    if sign == "contains":
        return contains.format(column=column, value=literal(value))
    return f"{column} {sign} ({', '.join(map(literal, value if sign == 'in' else [value]))})"


def eventually(condition, seconds=20):
    """Whether the condition comes true. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())

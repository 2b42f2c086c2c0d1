"""Runs a function over blocks of rows. Threads are the default; ``ray_executor`` is the other kind."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from copy import copy
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from lpmt_plugin.kernels.arrays import Array, frozen
from lpmt_plugin.limits import checked_count

T = TypeVar("T")
Block: TypeAlias = tuple[int, int]
Task: TypeAlias = Sequence[Any]
Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def usable_cores() -> int:
    """The cores that this process may run on."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """For work that is already spread over threads, and for small products, after which BLAS's own threads spin."""
    return _thread_pools().limit(limits=1, user_api="blas")


def limited_blas(threads: int) -> AbstractContextManager[object]:
    """Hold every numerical library that is loaded by now to at most ``threads``."""
    return ThreadpoolController().limit(limits=min(threads, blas_threads()))


def blas_threads() -> int:
    """The threads that BLAS may use now, which is how scikit-learn's users limit an estimator."""
    return min((each["num_threads"] for each in _thread_pools().select(user_api="blas").info()), default=1)


class Selection(NamedTuple):
    """Stands for ``array[rows]`` among a task's arguments. It is copied only when the task is about to run."""

    array: Array
    rows: Array


class Executor:
    """Runs functions on threads, and yields their results in order."""

    cluster_cores = 0
    """How many tasks other machines can run at once."""

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        self.threads = usable_cores() if threads is None else checked_count("threads", threads, 1, 1024)
        self.progress: Progress = progress or _ignore_progress

    def limited(self, threads: int) -> Self:
        """The same executor with at most so many threads."""
        other = copy(self)
        other.threads = min(threads, self.threads)
        return other

    def map(
        self, stage: str, function: Callable[..., T], blocks: Sequence[Block], *shared: Any
    ) -> Iterator[T]:
        """``function(start, stop, *shared)`` for each block. Progress is reported as ``stage``, if that is given."""
        return self.reported(
            stage, self.map_here(function, ((*block, *shared) for block in blocks)), len(blocks)
        )

    def map_here(self, function: Callable[..., T], tasks: Iterable[Task]) -> Iterator[T]:
        """``function(*task)`` for each task, on this process's threads."""
        rest = iter(tasks)
        first = list(islice(rest, 2))
        if self.threads == 1 or len(first) < 2:
            yield from (call(function, *task) for task in chain(first, rest))
            return
        pool = ThreadPoolExecutor(self.threads)
        try:
            futures = (pool.submit(call, function, *task) for task in chain(first, rest))
            yield from (future.result() for future in started_ahead(futures, 3 * self.threads))
        finally:
            pool.shutdown(cancel_futures=True)

    def map_anywhere(self, function: Callable[..., T], tasks: Iterable[Task]) -> Iterator[T]:
        """``map_here`` for tasks that bring all their data, and that a cluster sends to other machines."""
        return self.map_here(function, tasks)

    def reported(self, stage: str, results: Iterable[T], count: int, finished: int = 0) -> Iterator[T]:
        """Progress is reported once the caller has dealt with a result. ``finished`` were made earlier."""
        if stage:
            self.progress(stage, finished, count)
        for done, result in enumerate(results, start=finished + 1):
            yield result
            if stage:
                self.progress(stage, done, count)


def _ignore_progress(stage: str, done: int, total: int) -> None:
    pass


def started_ahead(jobs: Iterable[T], window: int) -> Iterator[T]:
    """The jobs in order, of which up to ``window`` are started early. The limit keeps results from piling up."""
    running: deque[T] = deque()
    for job in jobs:
        running.append(job)
        if len(running) >= window:
            yield running.popleft()
    while running:
        yield running.popleft()


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Run a task. Its arrays are frozen, so that it cannot change what others read."""
    values = (
        each.array.take(each.rows, axis=0) if isinstance(each, Selection) else each for each in arguments
    )
    return function(*(frozen(each) if isinstance(each, np.ndarray) else each for each in values))

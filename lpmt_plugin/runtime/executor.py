"""Runs a function over blocks of rows. Threads are the default; ``ray_executor`` is the other kind."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from lpmt_plugin.kernels.arrays import frozen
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


class Executor:
    """Runs functions on threads, and yields their results in order.

    ``map`` always runs here, on arrays that the threads share. The other two methods take tasks that each bring
    their own data, which a cluster sends to other machines.
    """

    machines = 0
    """How many other machines run tasks."""

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        self.threads = usable_cores() if threads is None else checked_count("threads", threads, 1, 1024)
        self.progress: Progress = progress or (lambda stage, done, total: None)

    def map(
        self, stage: str, function: Callable[..., T], blocks: Sequence[Block], *shared: Any
    ) -> Iterator[T]:
        """``function(start, stop, *shared)`` for each block. Progress is reported as ``stage``, if that is given."""
        arguments = read_only(shared)
        results = self._on_threads(function, ((*block, *arguments) for block in blocks), len(blocks))
        return self.reported(stage, results, len(blocks))

    def map_small(
        self, stage: str, function: Callable[..., T], tasks: Iterable[Task], count: int
    ) -> Iterator[T]:
        """``function(*task)`` for each of ``count`` tasks, each on one core."""
        return self.reported(stage, self._on_threads(function, map(read_only, tasks), count), count)

    def map_large(
        self, stage: str, function: Callable[..., T], tasks: Iterable[Task], count: int
    ) -> Iterator[T]:
        """``function(*task, threads)`` for each task. A machine runs one at a time, on all its cores."""
        return self.reported(stage, (function(*read_only(task), self.threads) for task in tasks), count)

    def reported(self, stage: str, results: Iterable[T], count: int) -> Iterator[T]:
        if stage:
            self.progress(stage, 0, count)
        for done, result in enumerate(results, start=1):
            if stage:
                self.progress(stage, done, count)
            yield result

    def _on_threads(self, function: Callable[..., T], tasks: Iterable[Task], count: int) -> Iterable[T]:
        if self.threads == 1 or count <= 1:
            yield from (function(*task) for task in tasks)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            for future in started_ahead((pool.submit(function, *task) for task in tasks), 4 * self.threads):
                yield future.result()


def started_ahead(jobs: Iterable[T], window: int) -> Iterator[T]:
    """The jobs in order, of which up to ``window`` are started early. The limit keeps results from piling up."""
    running: deque[T] = deque()
    for job in jobs:
        running.append(job)
        if len(running) >= window:
            yield running.popleft()
    while running:
        yield running.popleft()


def read_only(arguments: Task) -> Task:
    """The arguments with their arrays frozen, so that a task cannot change what others read."""
    return [frozen(each) if isinstance(each, np.ndarray) else each for each in arguments]

"""Runs a function over blocks of rows. Threads are the default; ``ray_executor`` is the other kind."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from lpmt_plugin._util.arrays import frozen
from lpmt_plugin._util.limits import checked_count

T = TypeVar("T")
Block: TypeAlias = tuple[int, int]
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
    """Calls ``function(start, stop, *shared)`` for each block on threads, and yields results in order.

    Block functions are pure: shared arrays reach them read-only, so the same function runs on a cluster.
    """

    shards = 1
    """How many parts the search graph is built in."""

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        self.threads = usable_cores() if threads is None else checked_count("threads", threads, 1, 1024)
        self.progress: Progress = progress or (lambda stage, done, total: None)

    def local(self) -> "Executor":
        """The executor for stages too cheap to send to another machine."""
        return self

    def threads_per_shard(self) -> int:
        """The threads that the build of one shard may start."""
        return self.threads

    def map(
        self, stage: str, function: Callable[..., T], blocks: Sequence[Block], *shared: Any
    ) -> Iterator[T]:
        """Yield each block's result, reporting progress under the name ``stage`` unless that is empty."""
        arguments = [frozen(item) if isinstance(item, np.ndarray) else item for item in shared]
        if stage:
            self.progress(stage, 0, len(blocks))
        for done, result in enumerate(self._run(function, blocks, arguments), start=1):
            if stage:
                self.progress(stage, done, len(blocks))
            yield result

    def _run(self, function: Callable[..., T], blocks: Sequence[Block], shared: list[Any]) -> Iterable[T]:
        if self.threads == 1 or len(blocks) <= 1:
            yield from (function(*block, *shared) for block in blocks)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            # A bounded window keeps finished blocks from piling up behind a slow consumer.
            running: deque[Future[T]] = deque()
            for block in blocks:
                running.append(pool.submit(function, *block, *shared))
                if len(running) > 4 * self.threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

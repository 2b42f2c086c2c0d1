"""Runs the build's block functions as tasks on a Ray cluster."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from lpmt_plugin._util.arrays import frozen
from lpmt_plugin._util.executor import Block, Executor, Progress, single_threaded_blas
from lpmt_plugin.errors import LPMTError, needs_extra

with needs_extra("ray"):
    import ray

T = TypeVar("T")


def _task(function: Callable[..., T], block: Block, *shared: Any) -> T:
    with single_threaded_blas():
        return function(*block, *(frozen(item) if isinstance(item, np.ndarray) else item for item in shared))


class RayExecutor(Executor):
    """Shared arrays go to the object store once a stage, and each node maps one copy of them.

    Block functions are pure, so Ray may run one again when its worker dies.
    """

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        super().__init__(threads, progress)
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        self._cores = [count for count in cores if count] or [1]
        self.shards = len(self._cores)

    def local(self) -> Executor:
        return Executor(self.threads, self.progress)

    def threads_per_shard(self) -> int:
        return min(self._cores)

    def _run(self, function: Callable[..., T], blocks: Sequence[Block], shared: list[Any]) -> Iterable[T]:
        # With no more blocks than nodes, as in the sharded search, each block gets a whole node.
        cores = self.threads_per_shard() if len(blocks) <= self.shards else 1
        task = ray.remote(_task).options(num_cpus=cores, max_retries=5, scheduling_strategy="SPREAD")
        references = [ray.put(item) for item in shared]
        running: deque[Any] = deque()
        try:
            for block in blocks:
                running.append(task.remote(function, block, *references))
                if len(running) > 4 * sum(self._cores):
                    yield ray.get(running.popleft())
            while running:
                yield ray.get(running.popleft())
        except ray.exceptions.RayError as error:
            raise LPMTError(
                f"A Ray task failed. Every node needs this version of lpmt-plugin. {error}"
            ) from error


@contextmanager
def connect(address: str, threads: int | None, progress: Progress | None) -> Iterator[Executor]:
    """Join the cluster for the length of a build. A connection that the caller already has is used and kept."""
    if ray.is_initialized():
        yield RayExecutor(threads, progress)
        return
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise LPMTError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield RayExecutor(threads, progress)
    finally:
        ray.shutdown()

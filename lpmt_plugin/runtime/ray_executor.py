"""Runs the build's tasks on a Ray cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from lpmt_plugin.errors import LPMTError, needs_extra
from lpmt_plugin.runtime.executor import (
    Executor,
    Progress,
    Task,
    read_only,
    single_threaded_blas,
    started_ahead,
)

with needs_extra("ray"):
    import ray

T = TypeVar("T")


def _task(function: Callable[..., T], *arguments: Any) -> T:
    with single_threaded_blas():
        return function(*read_only(arguments))


class RayExecutor(Executor):
    """A node receives only its own tasks' arrays. Tasks are pure, so Ray may run one again when its worker dies."""

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        super().__init__(threads, progress)
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        self._cores = [count for count in cores if count] or [1]
        self.machines = len(self._cores)

    def map_small(
        self, stage: str, function: Callable[..., T], tasks: Iterable[Task], count: int
    ) -> Iterator[T]:
        return self.reported(stage, _on_cluster(function, tasks, 1, 4 * sum(self._cores)), count)

    def map_large(
        self, stage: str, function: Callable[..., T], tasks: Iterable[Task], count: int
    ) -> Iterator[T]:
        cores = min(self._cores)
        results = _on_cluster(function, ((*task, cores) for task in tasks), cores, 2 * self.machines)
        return self.reported(stage, results, count)


def _on_cluster(function: Callable[..., T], tasks: Iterable[Task], cores: int, window: int) -> Iterator[T]:
    """At most ``window`` tasks have their arrays in the object store at once."""
    remote = ray.remote(_task).options(num_cpus=cores, max_retries=5, scheduling_strategy="SPREAD")
    try:
        yield from map(ray.get, started_ahead((remote.remote(function, *task) for task in tasks), window))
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

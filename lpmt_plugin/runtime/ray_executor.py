"""Runs the build's tasks on a Ray cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lpmt_plugin.errors import LPMTError, needs_extra
from lpmt_plugin.kernels.arrays import row_blocks
from lpmt_plugin.runtime.executor import (
    Executor,
    Progress,
    Selection,
    Task,
    call,
    single_threaded_blas,
    started_ahead,
)

with needs_extra("ray"):
    import ray

T = TypeVar("T")


_PIECE_BYTES = 2**22


class _Pieces(NamedTuple):
    """A ``Selection`` in the object store. It goes there in pieces, so that the job never holds all of it."""

    references: list[Any]

    @staticmethod
    def of(selection: Selection) -> "_Pieces":
        array, rows = selection
        blocks = row_blocks(len(rows), _PIECE_BYTES // max(array[:1].nbytes, 1) + 1) or [(0, 0)]
        return _Pieces([ray.put(array.take(rows[start:stop], axis=0)) for start, stop in blocks])


def _task(function: Callable[..., T], *arguments: Any) -> T:
    values = [
        np.concatenate(ray.get(each.references)) if isinstance(each, _Pieces) else each for each in arguments
    ]
    with single_threaded_blas():
        return call(function, *values)


class RayExecutor(Executor):
    """A node receives only its own tasks' arrays. Tasks are pure, so Ray may run one again when its worker dies."""

    def __init__(self, threads: int | None = None, progress: Progress | None = None) -> None:
        super().__init__(threads, progress)
        self.cluster_cores = max(int(ray.cluster_resources().get("CPU", 0)), 1)

    def map_anywhere(self, function: Callable[..., T], tasks: Iterable[Task]) -> Iterator[T]:
        remote = ray.remote(_task).options(num_cpus=1, max_retries=5, scheduling_strategy="SPREAD")
        jobs = (
            remote.remote(
                function, *(_Pieces.of(each) if isinstance(each, Selection) else each for each in task)
            )
            for task in tasks
        )
        try:
            yield from map(ray.get, started_ahead(jobs, 2 * self.cluster_cores))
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

"""Times calls side by side, and measures memory."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from typing import Any

import numpy as np
import psutil


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_microseconds(
    calls: Sequence[Callable[[Any], object]], inputs: Any, rounds: int = 5
) -> list[float]:
    """Each call's median time for one input, after one unmeasured round.

    The calls take turns of 25 inputs, so that drift in the machine's speed meets all alike. In one turn each has
    different inputs, so that none finds its rows cached by another.
    """
    times = np.empty((rounds + 1, len(calls), len(inputs)))
    for round_times in times:
        for first, which in itertools.product(range(0, len(inputs), 25), range(len(calls))):
            for position in range(first, min(first + 25, len(inputs))):
                call, value = (
                    calls[which],
                    inputs[(position + which * len(inputs) // len(calls)) % len(inputs)],
                )
                started = time.perf_counter()
                call(value)
                round_times[which, position] = time.perf_counter() - started
    return (1e6 * np.median(times[1:], axis=(0, 2))).tolist()


def compared(name: str, plain: float, ours: float, unit: str) -> list[str]:
    """A table's row, under ``COMPARISON``."""
    shown = "{:,.0f} {}" if min(plain, ours) >= 10 else "{:.2f} {}"
    return [name, shown.format(plain, unit), shown.format(ours, unit), f"{ours / plain:.2f}"]


COMPARISON = ("case", "baseline", "reranked", "ratio")


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """Afterwards, the process's largest resident size in bytes: in all, and without mapped files. Linux only."""
    process, peaks, done = psutil.Process(), [0, 0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            used = process.memory_info()
            peaks[:] = max(peaks[0], used.rss), max(peaks[1], used.rss - used.shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()

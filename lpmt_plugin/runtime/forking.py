"""Lets a process fork at any moment, as ``multiprocessing`` and preloading web servers do.

A child gets a copy of the parent's memory and sockets, but only the thread that forked. So a fork takes two steps:

1. It waits until no other thread is in a ``ForkDelay`` block. Those blocks surround calls to native code and to
   stores, whose locks we cannot reach.
2. The child calls each method that was given to ``after_fork``. Those replace locks, threads and connections.

The wait is limited, because a block may be waiting for the very thread that forks.
"""

# This module and ``logging`` take locks before a fork. Importing them first makes them do so after our wait.
import concurrent.futures.thread  # noqa: F401
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from numba.core.compiler_lock import global_compiler_lock

_renewals: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()

_open_blocks: list[tuple[int, float]] = []
"""The thread and the longest wait of each ``ForkDelay`` block that is being run."""

_forking_threads: list[int] = []
_fork_lock = threading.RLock()


def after_fork(method: Any) -> None:
    """Call this bound method in each forked child for as long as its object lives. An object has one such method."""
    _renewals[method.__self__] = method.__func__


class ForkDelay:
    """A fork waits up to ``seconds`` for other threads to leave ``with delay:``, and they wait for it to enter."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        # No lock is taken unless a fork is under way: a contended lock would cost each query a thread switch.
        block = threading.get_ident(), self._seconds
        _open_blocks.append(block)
        if _forking_threads and sum(thread == block[0] for thread, _ in _open_blocks.copy()) == 1:
            _open_blocks.remove(block)
            with _fork_lock:
                _open_blocks.append(block)

    def __exit__(self, *_: object) -> None:
        _open_blocks.remove((threading.get_ident(), self._seconds))

    def let_forks_pass(self) -> None:
        """For a long block to call between two of its steps."""
        self.__exit__()
        self.__enter__()


DELAY_FORKS = ForkDelay(5)
"""For work that changes nothing that a child needs, such as a query."""


class ForkSafeLock:
    """A reentrant lock that is free in a forked child, unless the thread that forked holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        after_fork(self._renew)

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeLock, ()

    def _renew(self) -> None:
        self._lock = _usable(self._lock)

    def acquire(self, blocking: bool = True) -> bool:
        return self._lock.acquire(blocking)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class ProcessBound:
    """Stands for a library that hangs in a forked child once the parent has used it."""

    def __init__(self) -> None:
        self._process: int | None = None

    def claim(self) -> bool:
        """Whether this process may use the library. If so, the children that it forks from now on may not."""
        self._process = self._process or os.getpid()
        return self._process == os.getpid()


def _usable(lock: Any) -> Any:
    """In a child: a reentrant lock itself, or a new one if it is held by a thread that the child does not have."""
    if not lock.acquire(blocking=False):
        return threading.RLock()
    lock.release()
    return lock


def _wait_for_other_threads() -> None:
    own = threading.get_ident()
    _fork_lock.acquire()
    _forking_threads.append(own)
    started = time.monotonic()
    try:
        while any(
            thread != own and time.monotonic() < started + seconds for thread, seconds in _open_blocks.copy()
        ):
            time.sleep(0.001)
    finally:
        # Compiling may outlast any limit, but it always ends, and a child cannot use a compiler that was interrupted.
        global_compiler_lock.acquire()


def _resume() -> None:
    _forking_threads.pop()
    _fork_lock.release()
    global_compiler_lock.release()


def _renew_the_child() -> None:
    _open_blocks[:] = [block for block in _open_blocks if block[0] == threading.get_ident()]
    _resume()
    if sys.version_info < (3, 12):
        _renew_cached_properties()
    for owner, renew in list(_renewals.items()):
        renew(owner)


def _renew_cached_properties() -> None:
    """Before Python 3.12, each ``cached_property`` has one lock for all the objects of its class."""
    modules = [module for name, module in sys.modules.items() if module and name.startswith("lpmt_")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    members: list[Any] = [member for each in classes for member in vars(each).values()]
    for member in members:
        if type(member) is cached_property:
            vars(member)["lock"] = _usable(vars(member)["lock"])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_other_threads, after_in_parent=_resume, after_in_child=_renew_the_child
    )

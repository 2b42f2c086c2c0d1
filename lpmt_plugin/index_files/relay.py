"""Makes a forked child's requests to object storage in a helper process.

obstore has one runtime for the whole process, and it cannot be started again. In a child its threads are gone, so a
request never returns, and can stall the parent's requests too. The helper imports this file, and stays small because
the file imports nothing else from this package. It ends when the child does.
"""

import os
import pickle
import subprocess
import sys
import threading
from functools import cache, partial
from typing import Any, NamedTuple

import obstore


class RelayedStore:
    """Has the methods of ``obstore.store.from_url(address, **options)``. Requests are made one at a time."""

    def __init__(self, address: str, **options: Any) -> None:
        self._opening = address, options

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        result = _helper_of(os.getpid()).ask((self._opening, method, arguments, options))
        if isinstance(result, Exception):
            raise result
        return result


class _Helper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: object) -> Any:
        with self._lock:
            # After any failure the process is dropped, since its next answer might be the one to this request.
            process: Any = self._process
            self._process = None
            try:
                process = process or _start_helper()
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                result = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                return obstore.exceptions.GenericError(
                    f"The process that makes the requests failed: {error!r}"
                )
            self._process = process
            return result


@cache
def _helper_of(process_id: int) -> _Helper:
    """A child's own children must not share its helper."""
    return _Helper()


def _start_helper() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", f"import {__name__} as relay; relay.answer_requests()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"},
        start_new_session=True,  # Ctrl-C is for the child to handle
    )


class Download(NamedTuple):
    """The result of ``get``, read whole so that it can be sent."""

    meta: Any
    content: Any

    def bytes(self) -> Any:
        return self.content


def answer_requests() -> None:
    stores: dict[str, Any] = {}
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        (address, store_options), method, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            if address not in stores:
                stores[address] = obstore.store.from_url(address, **store_options)
            result = getattr(stores[address], method)(*arguments, **options)
            if method == "get":
                result = Download(result.meta, result.bytes())
            if method == "list":
                result = list(result)
        except Exception as error:  # the child raises it
            result = error
        try:
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            os._exit(0)  # the child has ended, and Python would report the unsent answer

"""Runs ``lpmt serve`` as a process of its own, on a free loopback port."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def served(
    *arguments: object, log: Any = subprocess.DEVNULL, **environment: str
) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """The server's URL once it is ready, and its process. The access log goes to the file ``log``."""
    command = [sys.executable, "-m", "lpmt_plugin", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command, stdout=log, stderr=subprocess.PIPE, text=True, env={**os.environ, **environment}
    ) as process:
        try:
            assert process.stderr is not None
            warnings = []
            while not (line := process.stderr.readline()).startswith("Ready on"):
                warnings.append(line)
                assert line, "".join(warnings)
            yield line.split()[-1], process
        finally:
            process.terminate()

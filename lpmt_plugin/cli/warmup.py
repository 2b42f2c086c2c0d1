"""``lpmt warmup``."""

import time

from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import printable


def warmup(threads: options.Threads = None) -> None:
    """Compile every kernel now, as while building an image, so that no later process has to."""
    from lpmt_plugin.warmup import compile_kernels

    started = time.perf_counter()
    folder = compile_kernels(threads)
    print(f"The kernels are in {printable(folder)}. That took {time.perf_counter() - started:.0f} s.")

"""Answers a batch of queries on several threads."""

from collections.abc import Callable

from lpmt_plugin.hits import Hits
from lpmt_plugin.kernels.arrays import row_blocks
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.runtime.forking import DELAY_FORKS

_MOST_PER_TASK = 64


def in_blocks(answer: Callable[[int, int], list[Hits]], count: int, threads: int | None) -> list[Hits]:
    """``answer(start, stop)`` for blocks that cover ``count`` queries, on every core by default."""
    executor = Executor(threads)

    def block(start: int, stop: int) -> list[Hits]:
        with DELAY_FORKS:
            return answer(start, stop)

    blocks = row_blocks(count, min(_MOST_PER_TASK, count // executor.threads) or 1)
    return [hits for part in executor.map("", block, blocks) for hits in part]

"""Markdown tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

Tables: TypeAlias = Iterator[tuple[str, str]]
"""Each table's name, and its text."""


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 1) -> str:
    cells = [[f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *cells])

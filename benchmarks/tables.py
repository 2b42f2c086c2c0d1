"""Markdown tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

Tables: TypeAlias = Iterator[tuple[str, str]]
"""Each table's name, and its text."""


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 1) -> str:
    cells = [[f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *cells])


def growth(small: Mapping[str, float], large: Mapping[str, float]) -> Iterator[list[str]]:
    """For each measure: its name, its values for a small and for a large case, and their ratio."""
    for name in small:
        values = (f"{value:.3g}" if value < 100 else f"{value:,.0f}" for value in (small[name], large[name]))
        yield [name, *values, f"{large[name] / small[name]:.2f}×"]

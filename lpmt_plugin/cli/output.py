"""Tables and JSON on standard output; progress bars on standard error, if that is a terminal."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lpmt_plugin.runtime.executor import Progress

_UNLIMITED_WIDTH = 10_000


def printable(value: object) -> str:
    """Text with its control characters spelled out, so that a stored value cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(value))


def spelled_shares(shares: Mapping[str, float]) -> str:
    """The signals of an explanation that count, largest first, as in "keywords 70%, vectors 30%"."""
    largest = sorted(shares, key=shares.__getitem__, reverse=True)
    return ", ".join(f"{name} {shares[name]:.0%}" for name in largest if shares[name] >= 0.005)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if Console().is_terminal else _UNLIMITED_WIDTH).print(table)


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        text = ", ".join(f"{key}={each}" for key, each in value.items()) if isinstance(value, dict) else value
        print(f"{name.replace('_', ' '):{width}}  {printable(text)}")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """One bar for each stage."""
    console = Console(stderr=True)
    tasks = {}
    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield report

"""The ``lpmt`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from lpmt_plugin.cli import compare, demo, info, learn, measure, reindex, search, serve, warmup
from lpmt_plugin.cli.options import with_groups
from lpmt_plugin.cli.output import printable
from lpmt_plugin.errors import BusyError, LPMTError

_BUSY_EXIT = 3

# Typer's own tracebacks can show local variables, and a store's address may hold a password.
app = typer.Typer(
    help="Better results from the vector database you already have.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    reindex.reindex,
    search.search,
    info.info,
    compare.compare,
    measure.evaluate,
    measure.tune,
    learn.learn,
    serve.serve,
    warmup.warmup,
):
    app.command()(with_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lpmt {version('lpmt-plugin')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an id may not fit the terminal's encoding
    try:
        app(prog_name="lpmt")
    except (LPMTError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(_BUSY_EXIT if isinstance(error, BusyError) else 1)

"""``lpmt compare``."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.filters import given_filter
from lpmt_plugin.cli.output import printable, progress_bars
from lpmt_plugin.settings import QuerySettings, updated


def compare(
    context: Context,
    store: options.Store,
    index: Annotated[
        str | None, Option(help="The index to rerank with. A temporary one is built by default.")
    ] = None,
    queries: options.Queries = None,
    columns: options.Columns = None,
    image_columns: options.ImageColumns = None,
    row_file: options.RowFile = None,
    html: Annotated[Path, Option("--html", "--output", "-o", help="Where to write the page.")] = Path(
        "compare.html"
    ),
    k: Annotated[int, Option("-k", "--k", help="How many rows each side shows, up to 10.")] = 5,
    max_queries: Annotated[int, Option(help="How many queries to put on the page.")] = 50,
    where: options.Where = None,
    filters: options.Filters = None,
    seed: Annotated[int, Option(help="Decides the sample and the sides.")] = 0,
    goal: options.Goal = None,
    changes: options.Changes = None,
    id_column: options.IdColumn = None,
    vector_column: options.VectorColumn = None,
    metric: options.Metric = None,
    table: options.Table = None,
    vectors: options.Vectors = None,
) -> None:
    """Write a page on which you judge plain and reranked results blind. Without --queries, stored rows are sampled."""
    options.check_page_path(html)
    settings = updated(options.stored_settings(index)[1], options.parse_changes(changes, goal, QuerySettings))
    with options.open_store(context, store, index) as opened, progress_bars() as progress:
        result = lpmt_plugin.compare(
            opened,
            index,
            queries=queries,
            columns=options.parse_names(columns) or None,
            image_columns=options.parse_names(image_columns),
            row_file=row_file,
            k=k,
            max_queries=max_queries,
            where=given_filter(where, filters),
            settings=settings,
            seed=seed,
            progress=progress,
        )
    html.write_text(result.html, encoding="utf-8")
    counts = (
        f"{result.differing:,} of {result.differing + result.unchanged:,} queries differ in their top {k}."
    )
    print("\n".join([*result.notes, f"{counts} Open {printable(html)} in a browser to judge them."]))

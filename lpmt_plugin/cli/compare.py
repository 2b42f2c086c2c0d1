"""``lpmt compare``."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import printable, progress_bars
from lpmt_plugin.cli.search_flags import SearchFlags
from lpmt_plugin.settings import QuerySettings


def compare(
    store: options.Store,
    index: Annotated[
        str | None, Option(help="The index to rerank with. A temporary one is built by default.")
    ] = None,
    queries: options.Queries = None,
    html: Annotated[Path, Option("--html", "--output", "-o", help="Where to write the page.")] = Path(
        "compare.html"
    ),
    k: Annotated[int, Option("-k", "--k", help="How many rows each side shows, up to 10.")] = 5,
    max_queries: Annotated[int, Option(help="How many queries to put on the page.")] = 50,
    seed: Annotated[int, Option(help="Decides the sample and the sides.")] = 0,
    changes: options.Changes = None,
    *,
    card_flags: options.CardFlags,
    model_flags: options.ModelFlags,
    search_flags: SearchFlags,
    store_flags: options.StoreFlags,
) -> None:
    """Write a page on which you judge plain and reranked results blind. Without --queries, stored rows are sampled."""
    options.check_page_path(html)
    settings = options.changed_query_settings(index, options.parse_changes(changes, QuerySettings))
    with store_flags.open(store, index) as opened, progress_bars() as progress:
        result = lpmt_plugin.compare(
            opened,
            index,
            queries=queries,
            k=k,
            max_queries=max_queries,
            settings=settings,
            seed=seed,
            progress=progress,
            **card_flags.arguments(),
            **model_flags.arguments(),
            **search_flags.arguments(),
        )
    html.write_text(result.html, encoding="utf-8")
    counts = (
        f"{result.differing:,} of {result.differing + result.unchanged:,} queries differ in their top {k}."
    )
    print("\n".join([*result.notes, f"{counts} Open {printable(html)} in a browser to judge them."]))

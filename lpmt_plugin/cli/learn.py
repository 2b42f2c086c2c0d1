"""``lpmt learn``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_json, print_table, printable, progress_bars

if TYPE_CHECKING:
    from lpmt_plugin.learning.job import LearnReport


def learn(
    store: options.Store,
    index: options.IndexPath,
    model_flags: options.ModelFlags,
    queries: options.Queries = None,
    qrels: Annotated[Path | None, Option(help="Relevance judgements: TREC lines, a table, or JSON.")] = None,
    clicks: Annotated[
        list[Path] | None,
        Option(
            help="A table of query_id, doc_id, position and clicked; or a UBI log's folder, or each of its files."
        ),
    ] = None,
    position_bias: Annotated[
        str | None,
        Option(help="The chance that each position is looked at, as in 1,0.5,0.3. Estimated by default."),
    ] = None,
    forget: Annotated[
        str | None,
        Option(metavar="FILE|all", help="Remove the queries in this file from the index, or all of them."),
    ] = None,
    skip_unknown: Annotated[
        bool,
        Option("--skip-unknown", help="Leave out judgements of unknown queries or rows, and do not stop."),
    ] = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    store_flags: options.StoreFlags,
) -> None:
    """Learn from judged queries or a click log, and publish the result if it helps held-out queries."""
    with store_flags.open(store, index) as opened, progress_bars() as progress:
        report = lpmt_plugin.learn(
            opened,
            index,
            queries=queries,
            qrels=qrels,
            clicks=clicks[0] if clicks and len(clicks) == 1 else clicks or None,
            position_bias=list(map(options.parse_value, options.parse_names(position_bias))) or None,
            forget=forget,
            skip_unknown=skip_unknown,
            threads=threads,
            progress=progress,
            **model_flags.arguments(),
        )
    if as_json:
        print_json({**asdict(report), "published": report.published})
    else:
        _describe(report, printable(index))


def _describe(report: "LearnReport", index: str) -> None:
    from lpmt_plugin.evaluation.results import format_gain

    if report.held_out:
        print("The gain in nDCG@10 out of 100, with its 95% interval, on queries that were held out.\n")
        rows = []
        for kind, each in report.held_out.items():
            gains = each.gain, each.with_judged_row, each.without_judged_row
            rows.append(
                [kind, f"{each.queries:,}", *(format_gain(gain) if gain else "none" for gain in gains)]
            )
        print_table(["search", "queries", "all", "with a judged row", "without one"], rows)
        print()
    if report.position_bias:
        print("The position bias is", ", ".join(f"{chance:.2f}" for chance in report.position_bias) + ".")
    print(*report.notes, *[report.verdict] * report.published, sep="\n")
    print(
        f"{index} has {report.queries:,} judged queries and {report.judgements:,} judgements: "
        f"generation {report.generation}, {report.seconds:.1f} s."
    )

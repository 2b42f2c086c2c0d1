"""``lpmt evaluate`` and ``lpmt tune``."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_fields, print_json, print_table, printable, progress_bars
from lpmt_plugin.cli.search_flags import SearchFlags
from lpmt_plugin.settings import BuildSettings, QuerySettings, updated

if TYPE_CHECKING:
    from lpmt_plugin.evaluation.results import MethodResult


@dataclass(frozen=True)
class RelevanceFlags(options.LabelFlags):
    queries: options.Queries = None
    qrels: Annotated[Path | None, Option(help="Relevance judgements: TREC lines, a table, or JSON.")] = None
    complete_qrels: Annotated[
        bool | None,
        Option(
            "--complete-qrels/--incomplete-qrels",
            help="Whether an unjudged row counts as not relevant. It does, unless the qrels look like clicks.",
            show_default=False,
        ),
    ] = None
    ignore_same: Annotated[
        str | None, Option(help="Ignore matches that share this column's value with the query.")
    ] = None
    query_labels: Annotated[
        str | None,
        Option(help="A file of the queries' labels, and of their --ignore-same column, keyed by query id."),
    ] = None
    max_queries: Annotated[int, Option(help="More queries than this are sampled.")] = 1000


def evaluate(
    store: options.Store,
    relevance: RelevanceFlags,
    model_flags: options.ModelFlags,
    search_flags: SearchFlags,
    index: Annotated[str | None, Option(help="An index whose settings are the ones to measure.")] = None,
    ilia: Annotated[bool, Option(help="With labels, measure ILIA too.")] = True,
    depth: Annotated[int, Option(help="How far down each ranking is scored.")] = 1000,
    html: Annotated[Path | None, Option(help="Also write a report with plots to this file.")] = None,
    changes: options.Changes = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    card_flags: options.CardFlags,
    store_flags: options.StoreFlags,
) -> None:
    """Measure whether reranking helps this collection. Neither the store nor an index is changed."""
    values = options.parse_changes(changes, BuildSettings, QuerySettings)
    render = html and lpmt_plugin.html_report  # a missing extra shows now, not after the work
    if html:
        options.check_page_path(html)
    with store_flags.open(store, index) as opened, progress_bars() as progress:
        result = lpmt_plugin.evaluate(
            opened,
            index=index,
            learn=ilia,
            depth=depth,
            settings=updated(options.stored_settings(index)[0], options.own_values(BuildSettings, values)),
            query_settings=options.changed_query_settings(index, values),
            threads=threads,
            progress=progress,
            **asdict(relevance),
            **model_flags.arguments(),
            **search_flags.arguments(),
            **(card_flags.arguments() if html else {"columns": ()}),
        )
    if html and render:
        html.write_text(render(result), encoding="utf-8")
    if as_json:
        print_json(result.to_dict())
        return
    print(f"{result.queries:,} queries against {result.rows:,} rows, scored to a depth of {result.depth:,}.")
    # With the baselines' intervals too, the table would not fit a terminal.
    baselines = {name: replace(each, gains={}) for name, each in result.baselines.items()}
    _print_methods(replace(result, baselines=baselines).compared)
    print(printable("\n".join([*result.notes, result.verdict])))


def tune(
    store: options.Store,
    index: options.IndexPath,
    relevance: RelevanceFlags,
    model_flags: options.ModelFlags,
    search_flags: SearchFlags,
    measure: Annotated[
        str | None, Option(help="The measure to raise, such as hit@5. mAP and nDCG by default.")
    ] = None,
    protect_hits: Annotated[bool, Option(help="Refuse a setting that clearly lowers hit@10.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Report the choice without saving it.")] = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    store_flags: options.StoreFlags,
) -> None:
    """Choose the settings that suit this collection, which may be no reranking, and save them with the index."""
    with store_flags.open(store, index) as opened, progress_bars() as progress:
        result = lpmt_plugin.tune(
            opened,
            index,
            measure=measure,
            protect_hits=protect_hits,
            save=not dry_run,
            threads=threads,
            progress=progress,
            **asdict(relevance),
            **model_flags.arguments(),
            **search_flags.arguments(),
        )
    if as_json:
        print_json(result.to_dict())
        return
    _print_methods(result.methods, result.measures)
    print_fields({name: result.to_dict()[name] for name in ("settings", "query_settings")})
    print(
        printable("\n".join(["", *result.notes, result.verdict])),
        f"Saved in {printable(index)}." if result.saved else "Nothing was saved.",
    )


def _print_methods(methods: Mapping[str, "MethodResult"], more_measures: tuple[str, ...] = ()) -> None:
    from lpmt_plugin.evaluation.results import TITLES, format_gain

    def cell(method: "MethodResult", name: str) -> str:
        gain = method.table_gains.get(name)
        return f"{100 * method.measures[name]:5.1f}" + (f"  {format_gain(gain)}" if gain else "")

    rows = [
        [name, *(cell(method, name) for method in methods.values())]
        for name in dict.fromkeys(methods["plain"].table_measures + more_measures)
    ]
    if methods["plain"].latency_ms is not None:
        rows.append(
            [
                "top-10 query, with the store's search",
                *(f"{method.latency_ms:5.2f} ms" if method.latency_ms else "" for method in methods.values()),
            ]
        )
    print("Out of 100, with each gain over plain search and its 95% interval.\n")
    print_table(["", *(TITLES[name] for name in methods)], rows)
    print()

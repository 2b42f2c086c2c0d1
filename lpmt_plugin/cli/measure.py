"""``lpmt evaluate`` and ``lpmt tune``."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.filters import given_filter
from lpmt_plugin.cli.output import print_fields, print_json, print_table, printable, progress_bars
from lpmt_plugin.settings import BuildSettings, QuerySettings, updated

if TYPE_CHECKING:
    from lpmt_plugin.evaluation.results import MethodResult

Qrels = Annotated[Path | None, Option(help="Relevance judgements: TREC lines, a table, or JSON.")]
CompleteQrels = Annotated[
    bool | None,
    Option(
        "--complete-qrels/--incomplete-qrels",
        help="Whether an unjudged row counts as not relevant. By default it does, unless the qrels look like clicks.",
        show_default=False,
    ),
]
QueryLabels = Annotated[
    str | None,
    Option(help="A file of the queries' labels, and of their --ignore-same column, keyed by query id."),
]
IgnoreSame = Annotated[
    str | None, Option(help="Ignore matches that share this column's value with the query.")
]
MaxQueries = Annotated[int, Option(help="More queries than this are sampled.")]


def evaluate(
    context: Context,
    store: options.Store,
    labels: options.Labels = None,
    label_separator: options.LabelSeparator = None,
    keep_minus_one: options.KeepMinusOne = False,
    queries: options.Queries = None,
    qrels: Qrels = None,
    complete_qrels: CompleteQrels = None,
    where: options.Where = None,
    filters: options.Filters = None,
    ignore_same: IgnoreSame = None,
    query_labels: QueryLabels = None,
    index: Annotated[str | None, Option(help="An index whose settings are the ones to measure.")] = None,
    ilia: Annotated[bool, Option(help="With labels, measure ILIA too.")] = True,
    max_queries: MaxQueries = 1000,
    depth: Annotated[int, Option(help="How far down each ranking is scored.")] = 1000,
    html: Annotated[Path | None, Option(help="Also write a report with plots to this file.")] = None,
    columns: options.Columns = None,
    image_columns: options.ImageColumns = None,
    row_file: options.RowFile = None,
    goal: options.Goal = None,
    changes: options.Changes = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    id_column: options.IdColumn = None,
    vector_column: options.VectorColumn = None,
    metric: options.Metric = None,
    table: options.Table = None,
    vectors: options.Vectors = None,
) -> None:
    """Measure whether reranking helps this collection. Neither the store nor an index is changed."""
    values = options.parse_changes(changes, goal, BuildSettings, QuerySettings)
    build, query = options.stored_settings(index)
    render = html and lpmt_plugin.html_report  # a missing extra shows now, not after the work
    if html:
        options.check_page_path(html)
    with options.open_store(context, store, index) as opened, progress_bars() as progress:
        result = lpmt_plugin.evaluate(
            opened,
            index=index,
            learn=ilia,
            depth=depth,
            columns=options.parse_names(columns) or (None if html else ()),
            image_columns=options.parse_names(image_columns),
            row_file=row_file,
            settings=updated(build, options.own_values(BuildSettings, values)),
            query_settings=updated(query, options.own_values(QuerySettings, values)),
            progress=progress,
            **_shared(context),
        )
    if html and render:
        html.write_text(render(result), encoding="utf-8")
    if as_json:
        print_json(result.to_dict())
        return
    print(f"{result.queries:,} queries against {result.rows:,} rows, scored to a depth of {result.depth:,}.")
    _print_methods(result.methods)
    print(printable("\n".join([*result.notes, result.verdict])))


def tune(
    context: Context,
    store: options.Store,
    index: options.IndexPath,
    labels: options.Labels = None,
    label_separator: options.LabelSeparator = None,
    keep_minus_one: options.KeepMinusOne = False,
    queries: options.Queries = None,
    qrels: Qrels = None,
    complete_qrels: CompleteQrels = None,
    where: options.Where = None,
    filters: options.Filters = None,
    ignore_same: IgnoreSame = None,
    query_labels: QueryLabels = None,
    max_queries: MaxQueries = 1000,
    measure: Annotated[
        str | None, Option(help="The measure to raise, such as hit@5. mAP and nDCG by default.")
    ] = None,
    protect_hits: Annotated[bool, Option(help="Refuse a setting that clearly lowers hit@10.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Report the choice without saving it.")] = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
    id_column: options.IdColumn = None,
    vector_column: options.VectorColumn = None,
    metric: options.Metric = None,
    table: options.Table = None,
    vectors: options.Vectors = None,
) -> None:
    """Choose the settings that suit this collection, which may be no reranking, and save them with the index."""
    with options.open_store(context, store, index) as opened, progress_bars() as progress:
        result = lpmt_plugin.tune(
            opened,
            index,
            measure=measure,
            protect_hits=protect_hits,
            save=not dry_run,
            progress=progress,
            **_shared(context),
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


def _shared(context: Context) -> dict[str, Any]:
    names = (
        "labels",
        "label_separator",
        "keep_minus_one",
        "queries",
        "qrels",
        "complete_qrels",
        "ignore_same",
        "query_labels",
        "max_queries",
        "threads",
    )
    where = given_filter(context.params["where"], context.params["filters"])
    return {"where": where, **{name: context.params[name] for name in names}}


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
                *(f"{method.latency_ms:5.2f} ms" for method in methods.values()),
            ]
        )
    print("Out of 100, with each gain over plain search and its 95% interval.\n")
    print_table(["", *(TITLES[name] for name in methods)], rows)
    print()

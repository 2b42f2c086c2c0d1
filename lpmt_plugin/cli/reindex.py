"""``lpmt reindex``."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_json, printable, progress_bars
from lpmt_plugin.inputs.text_files import read_texts
from lpmt_plugin.models import embedding_model
from lpmt_plugin.settings import BuildSettings, QuerySettings

if TYPE_CHECKING:
    from lpmt_plugin.build.job import ReindexReport


@dataclass(frozen=True)
class JobFlags(options.LabelFlags):
    """The arguments that ``lpmt_plugin.reindex`` takes as they are."""

    write_column: Annotated[
        str | None, Option(help="Also write the learned vectors to this LanceDB column.")
    ] = None
    rebuild: Annotated[
        bool, Option("--rebuild", help="Build anew from the store, keeping the settings and the ILIA model.")
    ] = False
    drop_model: Annotated[bool, Option("--drop-model", help="Rebuild without the index's ILIA model.")] = (
        False
    )
    drop_text: Annotated[bool, Option("--drop-text", help="Remove the index's keywords.")] = False
    drop_judgements: Annotated[
        bool, Option("--drop-judgements", help="Rebuild without what was learned from judged queries.")
    ] = False
    reset: Annotated[bool, Option("--reset", help="Rebuild with nothing of the earlier index.")] = False
    compact: Annotated[
        bool, Option("--compact", help="Build a new base now, however small the delta is.")
    ] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate memory and disk.")] = False
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the build's parts on this Ray cluster.")
    ] = None
    parts: Annotated[int | None, Option(help="Divide the build into this many parts.")] = None
    threads: options.Threads = None


def reindex(
    store: options.Store,
    index: options.IndexPath,
    job: JobFlags,
    text_columns: Annotated[
        list[str] | None,
        Option("--text-column", help="A column of text to index, for hybrid search. Repeatable."),
    ] = None,
    text_file: Annotated[
        Path | None, Option(help="A table keyed by id that holds the texts, for a store that has none.")
    ] = None,
    model: Annotated[
        str | None,
        Option(help="With --rebuild after a change of model: embed the judged queries again with this one."),
    ] = None,
    goal: options.Goal = None,
    changes: options.Changes = None,
    published: Annotated[bool, Option("--published", help="Use LPMT's settings as published.")] = False,
    as_json: options.Json = False,
    *,
    store_flags: options.StoreFlags,
) -> None:
    """Build an index of a store, or bring it up to date."""
    values = options.parse_changes(changes, BuildSettings, QuerySettings)
    if goal is not None:
        values["goal"] = goal
    if published:
        values = asdict(BuildSettings.published()) | asdict(QuerySettings.published()) | values
    with store_flags.open(store, index) as opened, progress_bars() as progress:
        texts = None
        if text_file is not None:
            id_column = opened.options.get("id_column", "id")
            texts = read_texts(text_file, text_columns or (), id_column, opened.view().passing_ids())
        report = lpmt_plugin.reindex(
            opened,
            index,
            text=(text_columns or None) if texts is None else texts,
            embed=None if model is None else embedding_model(model),
            settings=options.own_values(BuildSettings, values),
            query_settings=options.own_values(QuerySettings, values),
            progress=progress,
            **asdict(job),
        )
    if as_json:
        print_json(asdict(report))
    else:
        print(_describe(report, printable(index), opened.metric))
    if report.estimate is not None:
        report.estimate.require()


def _describe(report: "ReindexReport", index: str, metric: str) -> str:
    if (needs := report.estimate) is not None:
        return (
            f"{report.rows:,} rows need about {decimal(needs.memory)} of memory ({decimal(needs.free_memory)} free) "
            f"and {decimal(needs.peak_disk)} of disk ({decimal(needs.free_disk)} free). "
            f"The index will take {decimal(needs.index_disk)}: "
            + ", and ".join(
                f"{decimal(size)} with codec={name}" for name, size in needs.index_disk_by_codec.items()
            )
            + (f". The build will run in {needs.parts} parts." if needs.parts > 1 else ".")
        )
    opening = f"{index} is up to date" if report.action == "unchanged" else f"{report.action.title()} {index}"
    lines = [
        f"{opening}: {report.rows:,} rows under {metric}, generation {report.generation}, {report.seconds:.1f} s."
    ]
    if report.action == "refreshed":
        lines.append(f"{report.added:,} added, {report.changed:,} changed, {report.deleted:,} deleted.")
        lines[-1] += (
            f" The delta holds {report.delta_rows:,} changes."
            if report.delta_rows
            else " The base was built anew."
        )
    if report.null_vectors or report.zero_vectors:
        lines.append(f"Skipped {report.null_vectors:,} null and {report.zero_vectors:,} zero vectors.")
    if report.text_rows is not None:
        lines.append(f"{report.text_rows:,} rows have keywords.")
    if report.labels_used and report.query_settings:
        weight = report.query_settings.plain_weight
        lines.append(
            f"ILIA has {report.labelled_rows:,} labelled rows. The blend is plain_weight={weight:g}."
        )
    elif report.labelled_rows:
        lines.append("The labels were not used, since their model would not improve search.")
    elif report.uses_ilia and report.action == "built":
        lines.append("The ILIA model was kept.")
    if report.unmatched_labels:
        lines.append(f"{report.unmatched_labels:,} of the labels' ids match no row.")
    return "\n".join(lines)

"""``reindex``: the batch job that builds an index, or brings one up to date."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

from lpmt_plugin.build.base import build_contents
from lpmt_plugin.build.delta import apply_difference, delta_limit
from lpmt_plugin.build.difference import ChangeCounts, find_difference
from lpmt_plugin.build.identity import check_judged_vectors, check_overlap, check_same_space
from lpmt_plugin.build.learned_column import LearnedColumn
from lpmt_plugin.build.plan import Kept, Plan
from lpmt_plugin.build.rebuilding import kept_judgements, plan_rebuild
from lpmt_plugin.build.recorded import recorded_difference
from lpmt_plugin.build.resources import Estimate, estimate
from lpmt_plugin.build.snapshot import read_store, reported_scan
from lpmt_plugin.build.texts import text_source
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import Contents, Source
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.embedding import Embed
from lpmt_plugin.errors import InputError, store_errors
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.addresses import StrPath, index_location
from lpmt_plugin.index_files.location import Location, Writer
from lpmt_plugin.index_files.manifest import Manifest
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.kernel_cache import cache_folder
from lpmt_plugin.limits import MAX_PARTS, checked_count
from lpmt_plugin.runtime.executor import Executor, Progress
from lpmt_plugin.runtime.workspace import Workspace
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.store import Store, StoreView, check_store

if TYPE_CHECKING:
    from lpmt_plugin.ilia.estimator import ILIA


COMPACTION_SHARE = 0.2
"""The base is built anew once the delta has added, or deleted, more rows than this share of the base's."""

_MOST_ROWS_IN_MEMORY = 8192
"""A build of more rows writes each stage to files, from which it can resume."""

_log = logging.getLogger("lpmt_plugin")


@dataclass(frozen=True, kw_only=True)
class ReindexReport:
    """What a job did. A dry run is ``"planned"``, and fills only ``rows`` and ``estimate``.

    ``delta_rows`` is the number of rows that the delta now adds or deletes. It is 0 after a compaction.
    ``text_rows`` is the number of rows that have a keyword, or None if the index has no text.
    ``labels_used`` says whether the model follows the ``labelled_rows`` that were read, and ``uses_ilia`` whether the
    index has a model at all. ``notes`` explain what may be unexpected, such as why the labels were not used.
    """

    action: Literal["built", "refreshed", "unchanged", "planned"]
    rows: int
    generation: int | None = None
    added: int = 0
    changed: int = 0
    deleted: int = 0
    delta_rows: int = 0
    null_vectors: int = 0
    zero_vectors: int = 0
    text_rows: int | None = None
    labelled_rows: int = 0
    unmatched_labels: int = 0
    labels_used: bool = False
    uses_ilia: bool = False
    notes: tuple[str, ...] = ()
    query_settings: QuerySettings | None = None
    estimate: Estimate | None = None
    seconds: float = 0.0


def reindex(
    store: Store,
    path: StrPath,
    *,
    text: Any = None,
    labels: Any = None,
    label_separator: str | None = None,
    keep_minus_one: bool = False,
    ilia: "ILIA | None" = None,
    settings: BuildSettings | Mapping[str, Any] | None = None,
    query_settings: QuerySettings | Mapping[str, Any] | None = None,
    rebuild: bool = False,
    drop_model: bool = False,
    drop_text: bool = False,
    drop_judgements: bool = False,
    embed: Embed | None = None,
    reset: bool = False,
    compact: bool = False,
    dry_run: bool = False,
    write_column: str | None = None,
    threads: int | None = None,
    ray: str | None = None,
    parts: int | None = None,
    progress: Progress | None = None,
) -> ReindexReport:
    """Build an index of the store in the folder or at the address ``path``, or refresh the one that is there.

    A refresh adds the changed rows to the index's delta, and compacts that into a new base once it is large.
    An argument that is left out keeps what the index has. Readers may go on searching throughout.

    Args:
        text: the rows' texts, which make a query that is a text a hybrid search: a column's name, a list of names,
            or a mapping from id to text for every row. Later jobs and searchers read the same columns.
        labels: tags to fit ILIA to: a column's name; a CSV, Parquet or JSON Lines file keyed by id; a mapping by
            id; or one entry for each row, such as a 0/1 matrix. The blend θ is then chosen on held-out rows,
            unless ``query_settings`` gives it. Labels whose model would not improve search are not used.
        label_separator: what divides the tags in a string, if that is not plain from the labels.
        keep_minus_one: whether a label of −1 is a class. By default it marks a row that has no label.
        ilia: an ``ILIA`` whose parameters replace the defaults.
        settings, query_settings: whole settings, or a dict of only those to change.
        rebuild: build anew from the store, even if the index is damaged or holds other vectors. The settings and
            the judged queries are kept, and the ILIA model is kept or refitted.
        drop_model: rebuild without the index's ILIA model.
        drop_text: remove the index's keywords.
        drop_judgements: rebuild without the judged queries that the index has learned from.
        embed: for a rebuild after a change of model, the new one. It embeds the judged queries' texts again.
        reset: rebuild without the index's keywords, ILIA model, judged queries or settings.
        compact: build a new base from all the rows now, however small the delta is.
        dry_run: only estimate memory and disk.
        write_column: also write the learned vectors to this new column of a LanceDB table.
        threads: every core by default.
        ray: the address of a Ray cluster to run the costly stages on.
        parts: how many parts the build is divided into. By default it is one, unless there is a cluster or the
            whole would need much memory.
        progress: called with a stage's name, the work done and the work in all.
    """
    started = time.perf_counter()
    location = index_location(path)
    check_store(store)
    id_column = store.options.get("id_column", "id")
    plan = Plan.checked(settings, query_settings, labels, label_separator, ilia, id_column, keep_minus_one)
    if drop_text and text is not None:
        raise InputError("drop_text removes the index's keywords, so it cannot be combined with text=.")
    if embed is not None and not rebuild:
        raise InputError(
            "A model only embeds the judged queries again, in a rebuild. Give rebuild=True (--rebuild)."
        )
    plan = plan._replace(texts=text_source(text), drop_text=drop_text)
    column = LearnedColumn(store, write_column)
    location.check_own()
    parts = None if parts is None else checked_count("parts", parts, 1, MAX_PARTS)

    def prepare() -> _Job:
        job = _Job(store, location, plan, compact, column, parts)
        if not reset and location.has_index():
            job.follow_index(rebuild, drop_model, drop_judgements, embed)
        job.plan.settings_after()  # refuses bad settings before the folder is touched
        return job

    if not dry_run:
        location.protect()
    stamp = location.stamp()
    job = prepare()
    if dry_run:
        report = ReindexReport(action="planned", rows=store.count(), estimate=job.estimate(Executor(threads)))
    elif (unchanged := job.report_if_current()) is not None:
        report = unchanged
    else:
        with location.writing() as writer, _executor(threads, ray, progress) as executor:
            if location.stamp() != stamp:  # another job has published meanwhile
                job = prepare()
            report = job.run(writer, executor)
            writer.remove_stages()
        for note in report.notes:
            _log.warning("%s", note)
    return replace(report, seconds=time.perf_counter() - started)


def _executor(
    threads: int | None, ray: str | None, progress: Progress | None
) -> AbstractContextManager[Executor]:
    if ray is None:
        return nullcontext(Executor(threads, progress))
    from lpmt_plugin.runtime.ray_executor import connect

    return connect(ray, threads, progress)


def _workspace(writer: Writer, executor: Executor, needs: Estimate) -> Workspace:
    folder = writer.stages_folder if needs.rows > _MOST_ROWS_IN_MEMORY else None
    workspace = Workspace(executor.limited(needs.threads), folder)
    workspace.depend_on(version("lpmt-plugin"), cache_folder().name)  # other code may give other results
    return workspace


def _report(action: Any, contents: Contents, generation: int, changes: ChangeCounts) -> ReindexReport:
    counts: dict[str, Any] = {**changes._asdict(), **contents.collection.skipped._asdict()}
    return ReindexReport(
        action=action,
        rows=len(contents),
        generation=generation,
        delta_rows=len(contents.delta),
        text_rows=None if contents.keywords is None else contents.text_statistics[0],
        uses_ilia=contents.learned is not None,
        query_settings=contents.query_settings,
        **counts,
    )


def _note_on_texts(plan: Plan, contents: Contents, report: ReindexReport) -> str | None:
    if contents.keywords is None:
        return None
    if plan.texts is None and not contents.keywords.columns and (written := report.added + report.changed):
        if report.action == "refreshed":
            return (
                f"{written:,} new or changed rows have no keywords, because the index's texts were given by id. "
                "Give reindex every row's text with text=."
            )
    elif report.rows and not report.text_rows:
        return "No row has a word in its text, so a hybrid search finds rows by their vectors alone."
    return None


def _most_delta_rows(contents: Contents) -> int:
    """Half of the delta's limit is left for the rows that a searcher adds in memory."""
    if not contents.finds_neighbors:
        return 0
    return min(int(COMPACTION_SHARE * len(contents.collection)), delta_limit(contents) // 2)


@dataclass
class _Job:
    store: Store
    location: Location
    plan: Plan
    compact: bool
    column: LearnedColumn
    parts: int | None
    notes: Sequence[str] = ()
    previous: Contents | None = None
    """The generation to refresh, if there is one."""
    manifest: Manifest = field(default_factory=dict)

    def follow_index(
        self, rebuild: bool, drop_model: bool, drop_judgements: bool, embed: Embed | None
    ) -> None:
        """Take over from the index that exists: all of it for a refresh, and what it has learned for a rebuild."""
        if rebuild or drop_model or drop_judgements:
            self.plan, self.notes = plan_rebuild(self.plan, self.location, self.store, drop_model)
            if not drop_judgements:
                judgements = kept_judgements(self.location, self.store, embed)
                self.plan = self.plan._replace(kept=self.plan.kept._replace(judgements=judgements))
        else:
            self.previous, self.manifest = index_format.load(self.location, verify=True)
            check_same_space(self.previous, self.store)
            self.plan = self.plan._replace(kept=Kept.of(self.previous))

    def estimate(self, executor: Executor) -> Estimate:
        settings, _ = self.plan.settings_after()
        learned = self.plan.labels is not None or self.plan.kept.learned is not None
        with store_errors():
            rows = self.store.view().count()
        return estimate(
            rows, self.store.dimension, settings, learned, self.location.stages_folder(), self.parts, executor
        )

    def report_if_current(self) -> ReindexReport | None:
        """A report, if the store's version and the settings show that the index is current. No lock is needed then."""
        previous = self.previous
        if (
            previous is not None
            and self.plan.labels is None
            and self.plan.keeps_text_source_of(previous)
            and (self.plan.texts is None or self.plan.texts.columns)
            and self.column.name is None
            and not (self.compact and len(previous.delta))
            and self.plan.settings_after() == (previous.settings, previous.query_settings)
            and not self.location.leftovers(self.manifest)
            and previous.source.version is not None
            and previous.source == self._view()[1]
        ):
            return _report("unchanged", previous, self.manifest["generation"], ChangeCounts())
        return None

    def _view(self) -> tuple[StoreView, Source]:
        with store_errors():
            view = self.store.view()
        return view, Source(view.version if view.durable else None, dict(self.store.options))

    def run(self, writer: Writer, executor: Executor) -> ReindexReport:
        plan = self.plan
        view, source = self._view()
        settings, query_settings = plan.settings_after()
        contents = changes = snapshot = tags = new_tags = objection = None
        if (texts := plan.texts_after()) is not None:
            store_errors()(texts.check)(view, self.previous)
        if self.previous is not None:
            contents, changes = self._refreshed(self.previous, view, settings, executor)
        if contents is None or plan.labels is not None:
            (needs := self.estimate(executor)).require()
            workspace = _workspace(writer, executor, needs)
            labelled = plan.labels.columns if plan.labels else []
            columns = list(dict.fromkeys([*labelled, *(texts.columns if texts else ())]))
            scan = reported_scan(view, columns, executor.progress)
            snapshot = read_store(
                self.store, scan, plan.kept.space, writer.folder, texts, labelled, workspace
            )
            tags = plan.tags_for(snapshot)
            new_tags, objection = self._tags_to_fit(tags, snapshot.collection, changes, executor)

        if contents is not None and new_tags is None:
            contents = replace(contents, source=source, query_settings=query_settings)
            self.column.approve(contents.learned)
            if changes == ChangeCounts():
                action = "unchanged"
                generation = self.manifest["generation"]
                described = index_format.describe(contents)
                writer.amend({name: described[name] for name in ("skipped", "source", "query_settings")})
            else:
                action = "refreshed"
                generation = index_format.publish(contents, writer, self.manifest["files"])
        else:
            assert snapshot is not None
            collection = snapshot.collection
            keywords = snapshot.keywords
            del snapshot  # its columns may be large
            learned, query_settings = plan.model_for(collection, new_tags, executor)
            self.column.approve(learned, plan.kept.learned)
            lent = store_errors()(view.proximity_graph)
            contents = build_contents(
                collection, settings, query_settings, workspace, learned, lent, needs.parts
            )
            if workspace.resumed_parts:
                note = (
                    f"The build took up {workspace.resumed_parts:,} steps that an earlier job had finished."
                )
                self.notes = [*self.notes, note]
            contents = replace(contents, source=source, keywords=keywords)
            contents = replace(contents, judgements=self._judgements_for(contents, executor))
            executor.progress("writing", 0, 1)
            generation = index_format.publish(contents, writer)
            executor.progress("writing", 1, 1)
            action = "refreshed" if self.previous else "built"

        if self.column.name is not None:
            self.column.write(contents)
            # That write changed the store's version, though none of the indexed vectors.
            view, source = self._view()
            if not any(find_difference(contents, view.scan(), 0).counts):
                writer.amend({"source": index_format.describe(replace(contents, source=source))["source"]})
        report = _report(action, contents, generation, changes or ChangeCounts(added=len(contents)))
        notes = [*self.notes, objection, _note_on_texts(plan, contents, report)]
        report = replace(report, notes=tuple(filter(None, notes)))
        if tags is None or plan.labels is None:
            return report
        return replace(
            report,
            labelled_rows=len(tags.labelled()),
            unmatched_labels=plan.labels.unmatched,
            labels_used=objection is None,
        )

    def _judgements_for(self, contents: Contents, executor: Executor) -> Judgements | None:
        """Those that are kept. If they were embedded again, they are fitted and measured again too."""
        judgements = self.plan.kept.judgements
        if judgements is None or judgements.regressions:
            return judgements
        from lpmt_plugin.build.regression import with_judgements

        rows = contents.rows_of(judgements.listed_ids())[judgements.slots]
        check_judged_vectors(contents, judgements.vectors, judgements.owners(), rows, judgements.labels)
        judgements, _ = with_judgements(judgements, contents, executor)
        note = f"The {len(judgements):,} judged queries were embedded again."
        if not judgements.helps():
            note += " They show no clear gain now, so they have no effect until more are learned."
        self.notes = [*self.notes, note]
        return judgements

    def _tags_to_fit(
        self, tags: Tags | None, collection: Collection, changes: ChangeCounts | None, executor: Executor
    ) -> tuple[Tags | None, str | None]:
        """The tags, if a model is to be fitted to them; and the objection, if that is why none is."""
        learned = self.plan.kept.learned
        if tags is None:
            return None, None
        if learned and changes == ChangeCounts() and self.plan.digest(tags) == learned.labels_digest:
            return None, None
        if (objection := self.plan.objection_to(tags, collection, executor)) is None:
            return tags, None
        if self.column.name is not None and learned is None:
            raise InputError(f"There are no learned vectors for write_column. {objection}")
        return None, objection

    def _refreshed(
        self, previous: Contents, view: StoreView, settings: BuildSettings, executor: Executor
    ) -> tuple[Contents | None, ChangeCounts]:
        """The index with the store's changes in its delta, or None if it needs a new base; and those changes."""
        most = _most_delta_rows(previous)
        delta = previous.delta
        # New labels refit the model if any row has changed, and a new model needs a new base.
        if self.compact or self.plan.labels is not None:
            most = 0
        keeps_texts = self.plan.keeps_text_source_of(previous)
        texts = self.plan.texts_after() if keeps_texts else None
        room = max(most - len(delta.ids), 0)
        difference = recorded_difference(previous, self.store, view, room, texts)
        if difference is None:
            scan = reported_scan(view, texts.columns if texts else (), executor.progress)
            difference = find_difference(previous, scan, room, strict=True, text_source=texts)
            check_overlap(previous, difference)
        too_large = difference.ids is None or len(delta.deleted) + len(difference.outdated) > most
        if (
            settings != previous.settings
            or not keeps_texts
            or (self.compact and len(delta))
            or (any(difference.counts) and too_large)
        ):
            return None, difference.counts
        contents = apply_difference(previous, difference, executor.progress)
        contents = contents if texts is None else texts.refreshed(contents)
        collection = replace(contents.collection, skipped=difference.skipped)
        return replace(contents, collection=collection), difference.counts

"""``reindex``: the batch job that builds an index, or brings one up to date."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.executor import Executor, Progress
from lpmt_plugin.errors import InputError
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.index import StrPath
from lpmt_plugin.indexing.changes import check_overlap, check_same_space, count_changes
from lpmt_plugin.indexing.plan import Plan, index_snapshot
from lpmt_plugin.indexing.resources import Estimate, estimate
from lpmt_plugin.model.collection import Changes, Snapshot, changes_between, read_store
from lpmt_plugin.model.contents import Contents, Source
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.storage import format as index_format
from lpmt_plugin.storage.manifest import MANIFEST_FILE, Manifest
from lpmt_plugin.storage.writing import Writer, check_own_folder, leftovers, writing
from lpmt_plugin.store import Rows, VectorStore, WritesVectorColumns, check_store

if TYPE_CHECKING:
    from lpmt_plugin.ilia.estimator import ILIA


@dataclass(frozen=True, kw_only=True)
class ReindexReport:
    """What a job did. A dry run is ``"planned"``, and fills only ``rows`` and ``estimate``."""

    action: Literal["built", "refreshed", "unchanged", "planned"]
    rows: int
    generation: int | None = None
    added: int = 0
    changed: int = 0
    deleted: int = 0
    null_vectors: int = 0
    zero_vectors: int = 0
    labelled_rows: int = 0
    unmatched_labels: int = 0
    query_settings: QuerySettings | None = None
    estimate: Estimate | None = None
    seconds: float = 0.0


def reindex(
    store: VectorStore,
    path: StrPath,
    *,
    labels: Any = None,
    label_separator: str | None = None,
    ilia: "ILIA | None" = None,
    settings: BuildSettings | Mapping[str, Any] | None = None,
    query_settings: QuerySettings | Mapping[str, Any] | None = None,
    rebuild: bool = False,
    dry_run: bool = False,
    write_column: str | None = None,
    threads: int | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> ReindexReport:
    """Build an index of the store in the folder ``path``, or refresh the one that is there.

    An argument that is left out keeps what the index has. Readers may go on searching throughout.

    Args:
        labels: tags to fit ILIA to: a column's name; a CSV, Parquet or JSON Lines file keyed by id; a mapping by
            id; or one entry for each row, such as a 0/1 matrix. The blend θ is then chosen on held-out rows,
            unless ``query_settings`` gives it.
        label_separator: what divides the tags in a string, if that is not plain from the labels.
        ilia: an ``ILIA`` whose parameters replace the defaults.
        settings, query_settings: whole settings, or a dict of only those to change.
        rebuild: ignore the existing index, with its settings and its model.
        dry_run: only estimate memory and disk.
        write_column: also write the learned vectors to this new column of a LanceDB table.
        threads: every core by default.
        ray: the address of a Ray cluster to run the costly stages on.
        progress: called with a stage's name, the work done and the work in all.
    """
    started, folder = time.perf_counter(), Path(path)
    check_store(store)
    plan = Plan.checked(
        settings, query_settings, labels, label_separator, ilia, store.options.get("id_column", "id")
    )
    if write_column is not None and not isinstance(store, WritesVectorColumns):
        raise InputError("This store cannot hold the learned vectors. write_column needs a LanceDB table.")
    check_own_folder(folder)
    job = _Job(store, folder, plan, rebuild, write_column)
    previous, manifest = job.open_previous(verify=False)
    plan.settings_after(previous)  # refuses bad settings before the folder is touched
    if dry_run:
        report = ReindexReport(action="planned", rows=store.count(), estimate=job.estimate(previous))
    elif previous is not None and manifest is not None and job.has_nothing_to_do(previous, manifest):
        report = _report("unchanged", previous, manifest["generation"], Changes())
    else:
        del previous
        with writing(folder) as writer, _executor(threads, ray, progress) as executor:
            report = job.run(writer, executor)
    return replace(report, seconds=time.perf_counter() - started)


def _executor(
    threads: int | None, ray: str | None, progress: Progress | None
) -> AbstractContextManager[Executor]:
    if ray is None:
        return nullcontext(Executor(threads, progress))
    from lpmt_plugin._util.ray_executor import connect

    return connect(ray, threads, progress)


def _report(action: Any, contents: Contents, generation: int, changes: Changes) -> ReindexReport:
    collection = contents.collection
    counts: dict[str, Any] = {**changes._asdict(), **collection.skipped._asdict()}
    return ReindexReport(
        action=action,
        rows=len(collection),
        generation=generation,
        query_settings=contents.query_settings,
        **counts,
    )


@dataclass(frozen=True)
class _Job:
    store: VectorStore
    folder: Path
    plan: Plan
    rebuild: bool
    write_column: str | None

    def open_previous(self, verify: bool) -> tuple[Contents, Manifest] | tuple[None, None]:
        if self.rebuild or not (self.folder / MANIFEST_FILE).exists():
            return None, None
        contents, manifest = index_format.load(self.folder, verify)
        check_same_space(contents.collection, self.store)
        return contents, manifest

    def estimate(self, previous: Contents | None) -> Estimate:
        settings, _ = self.plan.settings_after(previous)
        learned = self.plan.labels is not None or bool(previous and previous.learned)
        return estimate(self.store.count(), self.store.dimension, settings, learned, self.folder)

    def has_nothing_to_do(self, previous: Contents, manifest: Manifest) -> bool:
        """Whether that is plain without a scan, and so without taking the lock."""
        return (
            self.plan.labels is None
            and self.write_column is None
            and self.plan.settings_after(previous) == (previous.settings, previous.query_settings)
            and not leftovers(self.folder, manifest)
            and previous.source.fingerprint is not None
            and previous.source == self._source(self.store.fingerprint())
        )

    def run(self, writer: Writer, executor: Executor) -> ReindexReport:
        plan = self.plan
        previous, manifest = self.open_previous(verify=True)
        self.estimate(previous).require()
        snapshot, source = self._read(previous, writer, executor)
        collection, tags = snapshot.collection, plan.tags_for(snapshot)
        del snapshot
        changes = Changes(added=len(collection))
        if previous is not None:
            changes = changes_between(previous.collection, collection)
            check_overlap(previous.collection, changes)

        settings, query_settings = plan.settings_after(previous)
        same_rows = previous is not None and not any(changes)
        fitted = previous.learned.labels_digest if previous and previous.learned else None
        new_tags = None if tags is None or (same_rows and plan.digest(tags) == fitted) else tags
        if previous and manifest and same_rows and new_tags is None and settings == previous.settings:
            action, generation = "unchanged", manifest["generation"]
            kept = replace(previous.collection, skipped=collection.skipped)
            contents = replace(previous, collection=kept, source=source, query_settings=query_settings)
            self._approve(previous.learned.encoder if previous.learned else None)
            described = index_format.describe(contents)
            writer.amend({name: described[name] for name in ("skipped", "source", "query_settings")})
        else:
            action = "refreshed" if previous else "built"
            graph = getattr(self.store, "proximity_graph", None)
            contents = index_snapshot(
                collection, plan, new_tags, executor, previous, writer.folder, graph, self._approve
            )
            executor.progress("writing", 0, 1)
            generation = index_format.publish(replace(contents, source=source), writer)
            executor.progress("writing", 1, 1)
        if self.write_column is not None:
            self._write_column(self.write_column, contents)
            # That write changed the store's fingerprint, though none of the indexed vectors.
            token, fingerprint = self.store.token(), self.store.fingerprint()
            if not any(count_changes(collection, self.store)) and self.store.token() == token:
                writer.amend({"source": self._source(fingerprint)._asdict()})
        report = _report(action, contents, generation, changes)
        if tags is None or plan.labels is None:
            return report
        return replace(report, labelled_rows=len(tags.labelled()), unmatched_labels=plan.labels.unmatched)

    def _source(self, fingerprint: str | None) -> Source:
        return Source(fingerprint, dict(self.store.options))

    def _read(self, previous: Contents | None, writer: Writer, executor: Executor) -> tuple[Snapshot, Source]:
        store = self.store
        token, fingerprint = store.token(), store.fingerprint()
        # Content hashes are those of prepared vectors, so they compare only within one space.
        space = (
            previous.collection.space if previous and (len(previous.collection) or previous.learned) else None
        )
        columns = self.plan.labels.columns if self.plan.labels else ()
        snapshot = read_store(store, space, columns, writer.folder, executor.progress)
        return snapshot, self._source(fingerprint if store.token() == token else None)

    def _approve(self, encoder: SearchEncoder | None) -> None:
        if self.write_column is not None and isinstance(self.store, WritesVectorColumns):
            if encoder is None:
                raise InputError("write_column stores the learned vectors, so it needs labels.")
            self.store.check_vector_column(self.write_column, encoder.digest())

    def _write_column(self, name: str, contents: Contents) -> None:
        assert isinstance(self.store, WritesVectorColumns)
        assert contents.learned is not None
        collection, learned = contents.collection, contents.graph.vectors

        def vectors_of(ids: Array) -> Rows:
            rows = collection.ids.rows_of(ids)
            return Rows(ids, learned[collection.members.row_nodes[rows]], rows < 0)

        self.store.write_vector_column(name, contents.learned.encoder.digest(), vectors_of)

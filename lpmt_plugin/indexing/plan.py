"""From a snapshot to the contents of an index: ILIA first if there are labels, then LPMT."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lpmt_plugin._util.arrays import Array
from lpmt_plugin._util.executor import Executor
from lpmt_plugin.ann.hnsw import ProximityGraph
from lpmt_plugin.errors import InputError
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.indexing.build import build_contents
from lpmt_plugin.indexing.labels import LabelSource, tags_digest
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.model.collection import Collection, Snapshot
from lpmt_plugin.model.contents import Contents
from lpmt_plugin.settings import BuildSettings, QuerySettings, updated

if TYPE_CHECKING:
    from lpmt_plugin.ilia.estimator import ILIA


class Plan(NamedTuple):
    """What the caller asked for. What is left out is kept from an earlier generation, or else is the default."""

    settings: BuildSettings | Mapping[str, Any] | None
    query_settings: QuerySettings | Mapping[str, Any] | None
    labels: LabelSource | None
    ilia: "ILIA | None"

    @staticmethod
    def checked(
        settings: BuildSettings | Mapping[str, Any] | None,
        query_settings: QuerySettings | Mapping[str, Any] | None,
        labels: Any,
        separator: str | None,
        ilia: "ILIA | None",
        id_column: str = "id",
    ) -> "Plan":
        if ilia is not None and labels is None:
            raise InputError("ilia= only configures learning from labels. Pass labels too.")
        return Plan(
            settings,
            query_settings,
            None if labels is None else LabelSource(labels, separator, id_column),
            ilia,
        )

    def settings_after(self, previous: Contents | None) -> tuple[BuildSettings, QuerySettings]:
        """The settings that the next generation gets, before any blend is chosen."""
        return (
            updated(previous.settings if previous else BuildSettings(), self.settings),
            updated(previous.query_settings if previous else QuerySettings(), self.query_settings),
        )

    def fixes_blend(self) -> bool:
        return isinstance(self.query_settings, QuerySettings) or "plain_weight" in (self.query_settings or ())

    def tags_for(self, snapshot: Snapshot) -> Tags | None:
        return None if self.labels is None else self.labels.tags_for(snapshot)

    def digest(self, tags: Tags) -> str:
        return tags_digest(tags, self.ilia and sorted(self.ilia.get_params().items()))


def index_snapshot(
    collection: Collection,
    plan: Plan,
    tags: Tags | None,
    executor: Executor,
    previous: Contents | None = None,
    folder: Path | None = None,
    proximity_graph: Callable[[], tuple[Array, ProximityGraph]] | None = None,
    approve: Callable[[SearchEncoder | None], None] = lambda encoder: None,
) -> Contents:
    """Build the contents. ``approve`` sees the model before the costly stages, and may raise."""
    settings, query_settings = plan.settings_after(previous)
    kept = previous.learned if previous else None
    encoder, digest = (kept.encoder, kept.labels_digest) if kept else (None, "")
    if tags is not None:
        from lpmt_plugin.indexing.learning import fit_encoder
        from lpmt_plugin.trials.choosing import choose_plain_weight

        encoder, digest = fit_encoder(collection, tags, plan.ilia, executor), plan.digest(tags)
        if not plan.fixes_blend():
            weight = choose_plain_weight(collection, tags, plan.ilia, settings, query_settings, executor)
            query_settings = replace(query_settings, plain_weight=weight)
    approve(encoder)
    return build_contents(
        collection,
        settings,
        query_settings,
        executor,
        encoder=encoder,
        labels_digest=digest,
        previous=previous,
        proximity_graph=proximity_graph,
        folder=folder,
    )

"""From a snapshot to the contents of an index: ILIA first if there are labels, then LPMT."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lpmt_plugin._util.executor import Executor
from lpmt_plugin.building.build import LentGraph, build_contents
from lpmt_plugin.building.labels import LabelSource, tags_digest
from lpmt_plugin.building.snapshot import Snapshot
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.model.collection import Collection
from lpmt_plugin.model.contents import Contents, Learned
from lpmt_plugin.settings import BuildSettings, QuerySettings, check_together, updated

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
        keep_minus_one: bool = False,
    ) -> "Plan":
        if ilia is not None and labels is None:
            raise InputError("ilia= only configures learning from labels. Pass labels too.")
        if ilia is not None and not hasattr(ilia, "get_params"):
            raise InputError(f"Expected an ILIA(...) for ilia=; got {type(ilia).__name__}.")
        return Plan(
            settings,
            query_settings,
            None
            if labels is None
            else LabelSource(labels, separator, id_column, keep_minus_one=keep_minus_one),
            ilia,
        )

    def settings_after(self, previous: Contents | None) -> tuple[BuildSettings, QuerySettings]:
        """The settings that the next generation gets, before any blend is chosen."""
        settings = updated(previous.settings if previous else BuildSettings(), self.settings)
        if previous and previous.settings.ranking == "walk" and isinstance(self.settings, BuildSettings):
            settings = settings.with_walk_ranking()
        query_settings = updated(
            previous.query_settings if previous else QuerySettings(), self.query_settings
        )
        check_together(settings, query_settings)
        return settings, query_settings

    def fixes_blend(self) -> bool:
        return isinstance(self.query_settings, QuerySettings) or "plain_weight" in (self.query_settings or ())

    def tags_for(self, snapshot: Snapshot) -> Tags | None:
        return None if self.labels is None else self.labels.tags_for(snapshot)

    def ilia_parameters(self, previous: Contents | None) -> Mapping[str, Any]:
        """Those of ``ilia``, as a manifest can hold them; or else those that the index was fitted with."""
        if self.ilia is None:
            return previous.learned.parameters if previous is not None and previous.learned else {}
        given = self.ilia.get_params()
        if isinstance(random := given["random_state"], np.random.RandomState):
            given["random_state"] = int(deepcopy(random).randint(2**31))
        return {
            name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()
        }

    def digest(self, tags: Tags, previous: Contents | None) -> str:
        return tags_digest(tags, sorted(self.ilia_parameters(previous).items()) or None)


def index_snapshot(
    collection: Collection,
    plan: Plan,
    tags: Tags | None,
    executor: Executor,
    previous: Contents | None = None,
    folder: Path | None = None,
    lent_graph: LentGraph = lambda: None,
    approve: Callable[[Learned | None], None] = lambda learned: None,
    parts: int = 1,
) -> Contents:
    """Build the contents. ``approve`` sees the model before the costly stages, and may raise."""
    settings, query_settings = plan.settings_after(previous)
    learned = None if previous is None else previous.learned
    if tags is not None:
        from lpmt_plugin.building.learning import fit_encoder
        from lpmt_plugin.trials.choosing import choose_plain_weight

        parameters = plan.ilia_parameters(previous)
        encoder = fit_encoder(collection, tags, parameters, executor)
        learned = Learned(encoder, plan.digest(tags, previous), parameters)
        if not plan.fixes_blend():
            weight = choose_plain_weight(collection, tags, parameters, settings, query_settings, executor)
            query_settings = replace(query_settings, plain_weight=weight)
    approve(learned)
    return build_contents(
        collection,
        settings,
        query_settings,
        executor,
        learned=learned,
        lent_graph=lent_graph,
        folder=folder,
        parts=parts,
    )

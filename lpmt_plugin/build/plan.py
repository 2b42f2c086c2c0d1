"""Decides the settings, the texts and the ILIA model of an index's next generation."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from xxhash import xxh3_64

from lpmt_plugin.build.labels import LabelSource
from lpmt_plugin.build.snapshot import Snapshot
from lpmt_plugin.build.texts import TextSource, indexed_source
from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.contents.contents import Contents, Learned
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.contents.space import Space
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.arrays import frozen
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.settings import BuildSettings, QuerySettings, check_together, updated

if TYPE_CHECKING:
    from lpmt_plugin.ilia.estimator import ILIA


class Kept(NamedTuple):
    """What the next generation takes over from an earlier one, unless the caller asks for something else."""

    settings: BuildSettings = BuildSettings()
    query_settings: QuerySettings = QuerySettings()
    ilia_parameters: Mapping[str, Any] = {}
    learned: Learned | None = None
    space: Space | None = None
    texts: TextSource | None = None
    judgements: Judgements | None = None
    """They have no regressions if their vectors are new."""
    had_model: bool = False
    """The earlier generation's blend belongs to its ILIA model, so it lapses if the next has none."""

    @staticmethod
    def of(previous: Contents) -> "Kept":
        kept = Kept(previous.settings, previous.query_settings, texts=indexed_source(previous))
        kept = kept._replace(judgements=previous.judgements)
        if len(previous) == 0 and previous.learned is None:
            return kept
        # Content hashes are those of prepared vectors, so a refresh keeps the space.
        return kept.with_arrays(previous.learned, previous.collection.space)

    def with_arrays(self, learned: Learned | None, space: Space) -> "Kept":
        """Copy the model and the space while they are known to be sound, since a build may write them hours later."""
        return self._replace(
            ilia_parameters=learned.parameters if learned else {},
            learned=deepcopy(learned),
            space=replace(space, centre=frozen(space.centre.copy())),
        )


class Plan(NamedTuple):
    """What the caller asked for. What is left out is ``kept`` from an earlier generation, or else is the default."""

    settings: BuildSettings | Mapping[str, Any] | None
    query_settings: QuerySettings | Mapping[str, Any] | None
    labels: LabelSource | None
    ilia: "ILIA | None"
    texts: TextSource | None = None
    drop_text: bool = False
    kept: Kept = Kept()
    keeps_blend: bool = False
    """The blend is neither chosen anew by a fit, nor dropped with the model."""
    needs_model: bool = False
    """A rebuild replaces a model that it cannot keep, so it must not end without one."""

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
        source = None
        if labels is not None:
            source = LabelSource(labels, separator, id_column, keep_minus_one=keep_minus_one)
        names_blend = isinstance(query_settings, QuerySettings) or (
            isinstance(query_settings, Mapping) and "plain_weight" in query_settings
        )
        return Plan(settings, query_settings, source, ilia, keeps_blend=names_blend)

    def settings_after(self) -> tuple[BuildSettings, QuerySettings]:
        """The settings that the next generation gets, before any blend is chosen."""
        settings = updated(self.kept.settings, self.settings)
        query_settings = updated(self.kept.query_settings, self.query_settings)
        check_together(settings, query_settings)
        return settings, query_settings

    def texts_after(self) -> TextSource | None:
        """Where the next generation's texts come from, if it has keywords."""
        return None if self.drop_text else self.texts or self.kept.texts

    def keeps_text_source_of(self, previous: Contents) -> bool:
        """If not, the keywords cannot be brought up to date through the delta."""
        texts = self.texts_after()
        return (texts and texts.columns) == (previous.keywords and previous.keywords.columns)

    def tags_for(self, snapshot: Snapshot) -> Tags | None:
        return None if self.labels is None else self.labels.tags_for(snapshot)

    def objection_to(self, tags: Tags, collection: Collection, executor: Executor) -> str | None:
        """A note on why no model is learned from these tags, or None if one should be."""
        from lpmt_plugin.build.label_check import objection_to_learning

        if (reason := objection_to_learning(collection, tags, self.ilia_parameters(), executor)) is None:
            return None
        if self.needs_model:
            raise model_lost(f"the labels would not improve search. {reason.removesuffix('.')}")
        if self.kept.learned:
            reason += " The index keeps its earlier ILIA model, which drop_model=True (--drop-model) removes."
        return f"The labels were not used. {reason}"

    def model_for(
        self, collection: Collection, tags: Tags | None, executor: Executor
    ) -> tuple[Learned | None, QuerySettings]:
        """A model fitted to ``tags``, or without them the one that is kept; and the settings with its blend."""
        settings, query_settings = self.settings_after()
        if tags is None:
            if self.kept.learned is None and self.kept.had_model and not self.keeps_blend:
                query_settings = replace(query_settings, plain_weight=QuerySettings.plain_weight)
            return self.kept.learned, query_settings
        from lpmt_plugin.build.blend_choice import choose_plain_weight
        from lpmt_plugin.build.learning import fit_encoder

        parameters = self.ilia_parameters()
        encoder = fit_encoder(collection, tags, parameters, executor)
        if not self.keeps_blend:
            weight = choose_plain_weight(collection, tags, parameters, settings, query_settings, executor)
            query_settings = replace(query_settings, plain_weight=weight)
        column = self.labels.column if self.labels else None
        return Learned(encoder, self.digest(tags), parameters, label_column=column), query_settings

    def ilia_parameters(self) -> Mapping[str, Any]:
        """Those of ``ilia``, as a manifest can hold them; or else those that the index was fitted with."""
        if self.ilia is None:
            return self.kept.ilia_parameters
        given = self.ilia.get_params()
        if isinstance(random := given["random_state"], np.random.RandomState):
            given["random_state"] = int(deepcopy(random).randint(2**31))
        return {
            name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()
        }

    def digest(self, tags: Tags) -> str:
        """Equal for the same tags on the same rows under the same parameters."""
        parameters = sorted(self.ilia_parameters().items()) or None
        digest = xxh3_64(repr((tags.names, parameters)).encode(errors="replace"))
        digest.update(tags.matrix.indptr.astype(np.int64).tobytes())
        digest.update(tags.matrix.indices.astype(np.int64).tobytes())
        return digest.hexdigest()


def model_lost(reason: str) -> InputError:
    """The error for a rebuild that would lose the index's ILIA model."""
    return InputError(
        f"The index's ILIA model can be neither kept nor refitted: {reason}. Nothing was changed. Give reindex "
        "labels (--labels) to fit a new model, or drop_model=True (--drop-model) to go without one."
    )

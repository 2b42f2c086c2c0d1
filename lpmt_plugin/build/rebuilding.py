"""What a rebuild keeps of the index that it replaces, which may be damaged or hold other vectors than the store's."""

from dataclasses import replace

import numpy as np

from lpmt_plugin.build.identity import check_same_space
from lpmt_plugin.build.labels import LabelSource
from lpmt_plugin.build.plan import Kept, Plan, model_lost
from lpmt_plugin.build.texts import ColumnTexts, IndexedTexts, TextSource, text_lost
from lpmt_plugin.contents.collection import content_hashes
from lpmt_plugin.contents.contents import LabelColumn, Learned
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.contents.space import USABLE, Space
from lpmt_plugin.embedding import Embed, embedded
from lpmt_plugin.errors import (
    ForeignIndexError,
    IndexFileError,
    IndexUnavailableError,
    InputError,
    store_errors,
)
from lpmt_plugin.index_files import format as index_format
from lpmt_plugin.index_files.location import Location
from lpmt_plugin.index_files.manifest import Manifest
from lpmt_plugin.inputs.label_files import without_minus_one
from lpmt_plugin.inputs.tags import as_tags, check_learnable
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.store import Store


def plan_rebuild(plan: Plan, location: Location, store: Store, drop_model: bool) -> tuple[Plan, list[str]]:
    """The plan with the index's settings, and with its model or the labels to refit that; and notes for the user."""
    if not (manifest := location.readable_manifest()):
        needs_model = not drop_model and any(map(index_format.is_model_file, location.file_names()))
        if needs_model and plan.labels is None:
            raise model_lost("the manifest that describes it cannot be read")
        if _must_keep_texts(plan) and any(map(index_format.is_keyword_file, location.file_names())):
            raise text_lost("the manifest that describes them cannot be read")
        note = "The old manifest could not be read, so settings that were not given are the defaults."
        return plan._replace(needs_model=needs_model), [note]

    settings = BuildSettings(**manifest["build_settings"]).rebuilt()
    query_settings = QuerySettings(**manifest["query_settings"])
    texts = _kept_texts(location, manifest, store) if _must_keep_texts(plan) else None
    kept = Kept(settings, query_settings, texts=texts, had_model=manifest["transform"] is not None)
    if drop_model or not kept.had_model:
        return plan._replace(kept=kept), []

    model = _usable_model(location, manifest, store)
    if not isinstance(model, str):
        return plan._replace(kept=kept.with_arrays(*model)), []
    kept = kept._replace(ilia_parameters=index_format.ilia_parameters(manifest))
    plan = plan._replace(kept=kept, needs_model=True)
    if plan.labels is not None:
        return plan, []

    column = index_format.label_column(manifest)
    if column is None:
        raise model_lost(f"{model}, and the index records no column that its labels came from")
    if not _has_labels(store, column):
        raise model_lost(f"{model}, and the store has no labels in its column {column.name!r}")
    labels = LabelSource(column.name, column.separator, keep_minus_one=column.keep_minus_one)
    note = f"The ILIA model was learned anew from the column {column.name!r}, because {model}."
    return plan._replace(labels=labels, keeps_blend=True), [note]


def kept_judgements(location: Location, store: Store, embed: Embed | None) -> Judgements | None:
    """The index's judged queries. If the store's vectors are of another model, their texts are embedded again."""
    if not (manifest := location.readable_manifest()):
        if any(map(index_format.is_judgement_file, location.file_names())):
            raise _judgements_lost("the manifest that describes them cannot be read")
        return None
    if manifest["judgements"] is None:
        return None
    try:
        judgements, space = index_format.load_judgements(location)
    except IndexUnavailableError:
        raise
    except IndexFileError as error:
        raise _judgements_lost("their files are damaged") from error
    with store_errors():
        stored = next((batch.ids for batch in store.view().scan() if len(batch.ids)), judgements.listed_ids())
    if (stored.dtype == object) != (judgements.ids.dtype == object):
        raise _judgements_lost("the store's ids are now of another type")
    may_keep = (space.dimension, space.metric) == (store.dimension, store.metric)
    if may_keep and _has_same_vectors(store, space, index_format.unverified_row_hashes(location, manifest)):
        return judgements

    texts = judgements.listed_texts()
    if store.count() == 0:
        raise _judgements_lost("they need new vectors, and the store has no rows to measure those on")
    if not all(texts):
        raise _judgements_lost(
            f"they need new vectors, and {texts.count(''):,} of the {len(texts):,} have no text"
        )
    try:
        vectors = embedded(texts, embed, store)
    except InputError as error:
        if embed is not None:
            raise
        raise _judgements_lost(
            "most of the store's vectors have changed, and no model was given to embed the queries' texts again "
            "(embed=, --model)"
        ) from error
    space = Space.fit(store.metric, store.convention, vectors)
    vectors = space.restore(space.prepare_queries(vectors)).astype(np.float32)
    return replace(judgements, vectors=vectors, regressions={})


def _judgements_lost(reason: str) -> InputError:
    return InputError(
        f"The index's judged queries cannot be kept: {reason}. Nothing was changed. To go without them, give "
        "drop_judgements=True (--drop-judgements)."
    )


def _must_keep_texts(plan: Plan) -> bool:
    return plan.texts is None and not plan.drop_text


def _kept_texts(location: Location, manifest: Manifest, store: Store) -> TextSource | None:
    """The columns that the keywords came from, or else the keywords themselves."""
    if manifest["keywords"] is None:
        return None
    if columns := manifest["keywords"]["columns"]:
        return ColumnTexts(columns, strict=True)
    try:
        previous, _ = index_format.load(location, verify=True)
        check_same_space(previous, store)
    except IndexUnavailableError:
        raise
    except IndexFileError as error:
        raise text_lost("the index is damaged, and its texts were given by id") from error
    except ForeignIndexError as error:
        raise text_lost("its texts were given by id, for vectors of another dimension or metric") from error
    return IndexedTexts(previous)


def _usable_model(location: Location, manifest: Manifest, store: Store) -> tuple[Learned, Space] | str:
    """The index's model and the space of its inputs, or why they cannot serve the store."""
    if (manifest["source_dimension"], manifest["space"]["metric"]) != (store.dimension, store.metric):
        return "it was fitted to vectors of another dimension or metric"
    row_hashes = index_format.unverified_row_hashes(location, manifest)
    try:
        learned, space = index_format.load_model(location)
    except IndexUnavailableError:
        raise
    except IndexFileError:
        return "its files are damaged"
    if not _has_same_vectors(store, space, row_hashes):
        return "most of the store's vectors are not among those that the index knows"
    return learned, space


@store_errors()
def _has_same_vectors(store: Store, space: Space, row_hashes: Array) -> bool:
    """Whether the smaller of the store and the index has at least half of its vectors in common with the other."""
    hashes = [np.empty(0, np.uint64)]
    for batch in store.view().scan():
        prepared, verdicts = space.prepare_rows(batch, strict=False)
        hashes.append(content_hashes(prepared[verdicts == USABLE]))
    stored = np.unique(np.concatenate(hashes))
    indexed = np.unique(row_hashes)
    shared = len(np.intersect1d(stored, indexed, assume_unique=True))
    return len(stored) == 0 or 2 * shared >= max(min(len(stored), len(indexed)), 1)


@store_errors()
def _has_labels(store: Store, column: LabelColumn) -> bool:
    from lpmt_plugin.build.learning import FEWEST_LABELLED

    cells: list[object] = []
    try:
        for batch in store.view().scan([column.name]):
            cells += [] if batch.columns is None else batch.columns.to_pydict().get(column.name, [])
        tags = as_tags(cells, column.separator)
        check_learnable(tags if column.keep_minus_one else without_minus_one(tags)[0], FEWEST_LABELLED)
    except InputError:
        return False
    return True

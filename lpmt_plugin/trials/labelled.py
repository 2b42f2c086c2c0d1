"""Trials in which rows that share a label with a query are relevant to it."""

from pathlib import Path

import numpy as np

from lpmt_plugin.contents.collection import Collection, Skipped
from lpmt_plugin.contents.id_table import sort_ids
from lpmt_plugin.errors import InputError
from lpmt_plugin.graph.members import Members
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.kernels.arrays import Array, row_blocks, stack_rows
from lpmt_plugin.store import BATCH_ROWS
from lpmt_plugin.trials.trial import (
    FEWEST_QUERIES,
    Judgement,
    Notes,
    QuerySet,
    TagPairs,
    Trial,
    sample,
    without_same_group,
)


def subset(collection: Collection, rows: Array, folder: Path | None = None) -> Collection:
    """The collection of the given rows, which must ascend. With ``folder``, its vectors are kept in a file there."""
    nodes, row_nodes = np.unique(collection.members.row_nodes[rows], return_inverse=True)
    blocks = (collection.vectors[nodes[start:stop]] for start, stop in row_blocks(len(nodes), BATCH_ROWS))
    vectors = stack_rows(blocks, collection.space.dimension, folder)
    ids = sort_ids(collection.ids.take(rows))[0]
    members = Members.of(row_nodes, len(nodes))
    return Collection(collection.space, ids, collection.row_hashes[rows], members, vectors, Skipped())


def hold_out(
    collection: Collection,
    tags: Tags,
    most: int,
    notes: Notes,
    groups: Tags | None = None,
    folder: Path | None = None,
    eligible: Array | None = None,
) -> Trial:
    """Take up to a fifth of the labelled rows, or of the ``eligible`` ones, out of the collection as queries."""
    labelled = tags.labelled() if eligible is None else eligible
    held = sample(labelled, min(most, len(labelled) // 5))
    queries = QuerySet(collection.ids.take(held).tolist(), collection.row_vectors(held), held)
    pairs = None if groups is None else TagPairs(groups, groups.take(held))
    return _by_labels(
        collection, queries, TagPairs(tags, tags.take(held)), pairs, np.arange(len(held)), folder, notes
    )


def fixed_set(
    collection: Collection,
    queries: QuerySet,
    tags: TagPairs,
    groups: TagPairs | None,
    most: int,
    folder: Path | None,
    notes: Notes,
) -> Trial:
    """A trial of given queries. If they are most of the stored rows, only a fifth of the rows are held out."""
    asked = sample(np.arange(len(queries.ids)), most)
    own = queries.own_rows
    if 2 * (own >= 0).sum() > len(collection):
        asked = asked[: len(collection) // 5]
        own = np.where(np.isin(np.arange(len(own)), asked), own, -1)
    notes.count_of(len(own) - len(asked), "Queries that are left out of the sample")
    notes.count_of((own >= 0).sum(), "Queries that are stored rows, and are taken out of the rows searched")
    return _by_labels(collection, queries._replace(own_rows=own), tags, groups, asked, folder, notes)


def _by_labels(
    collection: Collection,
    queries: QuerySet,
    tags: TagPairs,
    groups: TagPairs | None,
    asked: Array,
    folder: Path | None,
    notes: Notes,
) -> Trial:
    """A trial of the queries ``asked``. Every query that is a stored row is left out of the gallery.

    A row's gain is the Jaccard overlap of its tags with the query's. Unlabelled rows are ignored, since nothing is
    known of them.
    """
    kept = np.setdiff1d(np.arange(len(collection)), queries.own_rows)
    tags = tags._replace(rows=tags.rows.take(kept))
    groups = groups and groups._replace(rows=groups.rows.take(kept))
    is_unlabelled = np.diff(tags.rows.matrix.indptr) == 0

    def judge_all(query: int) -> Judgement:
        return Judgement(tags.overlap(query), is_unlabelled)

    judge, _, after = without_same_group(judge_all, groups, asked, notes)
    if len(usable := asked[after > 0]) < FEWEST_QUERIES:
        raise InputError(
            f"Too few queries to measure on: of {len(asked):,}, only {len(usable)} share a label with a row that is "
            f"searched and not ignored, and at least {FEWEST_QUERIES} must. Check the labels, or label more rows."
        )
    notes.count_of(is_unlabelled.sum(), "Rows that have no label, and are ignored in every ranking")
    notes.count_of(len(asked) - len(usable), "Queries that are left out, because no row is relevant to them")
    gallery = collection if len(kept) == len(collection) else subset(collection, kept, folder)
    ids = [queries.ids[query] for query in usable]
    return Trial(gallery, tags.rows, ids, queries.vectors[usable], lambda query: judge(usable[query]))

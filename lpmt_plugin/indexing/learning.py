"""Fits ILIA to the labelled rows of a collection."""

import numpy as np
from sklearn.base import clone

from lpmt_plugin._util.arrays import evenly_spaced
from lpmt_plugin._util.executor import Executor
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.ilia.estimator import ILIA, check_learnable
from lpmt_plugin.ilia.search_vector import make_encoder
from lpmt_plugin.inputs.tags import Tags
from lpmt_plugin.model.collection import Collection

FEWEST_LABELLED = 20
"""With fewer, a learned space is noise, and would make search worse."""


def fit_encoder(
    collection: Collection, tags: Tags, template: ILIA | None, executor: Executor
) -> SearchEncoder:
    """Fit a copy of ``template``, or the default, and join its output with the rows' own components."""
    rows = tags.labelled()
    check_learnable(tags.take(rows), FEWEST_LABELLED)
    ilia = ILIA() if template is None else clone(template)
    if len(rows) > ilia.max_rows:
        rows = np.sort(np.random.default_rng(0).choice(rows, ilia.max_rows, replace=False))
    executor.progress("learning", 0, 1)
    ilia.fit(collection.row_vectors(rows), tags.take(rows))
    encoder = make_encoder(ilia.model_, collection.row_vectors(evenly_spaced(len(collection), 8192)))
    executor.progress("learning", 1, 1)
    return encoder

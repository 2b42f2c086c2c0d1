"""Fits ILIA to the labelled rows of a collection."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lpmt_plugin.contents.collection import Collection
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.ilia.estimator import ILIA
from lpmt_plugin.inputs.tags import Tags, check_learnable
from lpmt_plugin.kernels.arrays import evenly_spaced
from lpmt_plugin.runtime.executor import Executor, limited_blas

FEWEST_LABELLED = 20
"""With fewer, a learned space is noise, and would make search worse."""


def fit_encoder(
    collection: Collection,
    tags: Tags,
    parameters: Mapping[str, Any],
    executor: Executor,
    fewest: int = FEWEST_LABELLED,
) -> SearchEncoder:
    """Fit ``ILIA(**parameters)``, and join its output with the rows' own principal components."""
    check_learnable(tags, fewest)
    rows = tags.labelled()
    ilia = ILIA(**parameters)
    if len(rows) > ilia.max_rows:
        rows = np.sort(np.random.default_rng(0).choice(rows, ilia.max_rows, replace=False))
    executor.progress("learning", 0, 1)
    with limited_blas(executor.threads):
        ilia.fit(collection.row_vectors(rows), tags.take(rows))
        encoder = SearchEncoder.fit(ilia.model_, collection.row_vectors(evenly_spaced(len(collection), 8192)))
    executor.progress("learning", 1, 1)
    return encoder

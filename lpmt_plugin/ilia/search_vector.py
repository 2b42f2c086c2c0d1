"""The vector that is indexed: unit(z) joined with the row's own principal components.

z alone has one dimension a label, so rows with equal labels collapse onto each other and a near-duplicate is
lost among them. The components keep what the labels do not describe.
"""

import numpy as np

from lpmt_plugin.ann.axes import principal_axes
from lpmt_plugin.ilia.encoder import SearchEncoder
from lpmt_plugin.ilia.model import Model, unit
from lpmt_plugin.kernels.arrays import Array

COMPONENTS = 64
OWN_WEIGHT = 0.5
"""w: the components get w² times the total variance of unit(z)."""


def make_encoder(model: Model, sample: Array) -> SearchEncoder:
    """Fit the components and their weight to a sample (m, d) of all rows, labelled or not."""
    scaled = model.scale(sample)
    energy, axes = principal_axes((scaled - scaled.mean(axis=0)).astype(np.float64), COMPONENTS)
    learned_variance = max(float(unit(model.from_scaled(scaled)).var(axis=0).sum()), 1e-6)
    weight = OWN_WEIGHT * np.sqrt(learned_variance * len(sample) / (energy.sum() or 1.0))
    return SearchEncoder(model, np.ascontiguousarray(weight * axes.T, scaled.dtype))

"""The thirteen sets with one part of the ranking taken away or changed."""

import numpy as np

from benchmarks.data import NEURAL_SETS, SEVEN_SETS, retrieval_set
from benchmarks.scoring import REPORTED, reranked, score
from benchmarks.tables import Tables, markdown
from lpmt_plugin import BuildSettings, Index, QuerySettings
from lpmt_plugin.kernels.arrays import Array

BUILD, QUERY = BuildSettings(), QuerySettings()
VARIANTS = {
    "defaults": (BUILD, QUERY),
    "no match order": (BUILD, QuerySettings(guard=False)),
    "no expanded query": (BUILD, QuerySettings(expansion_weight=0)),
    "the expanded query outweighs the walk": (BUILD, QuerySettings(expansion_weight=100)),
    "p = 1": (BUILD, QuerySettings(hop_exponent=1)),
    "centring, but no damped directions": (BuildSettings(whitening_rank=0), QUERY),
    "whitening learned once": (BuildSettings(whitening_rounds=1), QUERY),
    "no BCD: Gaussian weights": (BuildSettings(diffusion_rounds=1, diffusion_steps=1), QUERY),
    "no LSE smoothing": (BuildSettings(smoothing_size=1), QUERY),
    "no W₁: a link costs its length": (BuildSettings(direct_weight=1), QUERY),
    "no one-way penalty": (BuildSettings(one_way_penalty=1), QUERY),
}
SHOWN = ("mAP", "nDCG@10", "hit@10")


def _scores(name: str) -> Array:
    """Shape (variants, SHOWN)."""
    data, builds = retrieval_set(name).sampled(150), {build for build, _ in VARIANTS.values()}
    indexes = {build: Index.build(data.gallery, settings=build) for build in builds}
    scores = [
        score(data, reranked(data, indexes[build], settings=query)) for build, query in VARIANTS.values()
    ]
    return np.array(scores)[:, [REPORTED.index(measure) for measure in SHOWN]]


def tables() -> Tables:
    means = np.hstack([np.mean(list(map(_scores, names)), axis=0) for names in (NEURAL_SETS, SEVEN_SETS)])
    header = ("variant", *(f"{suite}: {measure}" for suite in ("six", "seven") for measure in SHOWN))
    yield "ablation", markdown(header, [[name, *own] for name, own in zip(VARIANTS, means, strict=True)])

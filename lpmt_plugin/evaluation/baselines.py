"""The simpler ways to rank that ``evaluate`` shows beside a search with more evidence than vectors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.evaluation.experiment import Experiment
from lpmt_plugin.evaluation.search_options import NO_SCORER
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.query.grouping import Grouping
from lpmt_plugin.query.keyword_scores import QueryTerms
from lpmt_plugin.settings import QuerySettings
from lpmt_plugin.trials.running import Ranker
from lpmt_plugin.trials.trial import distances_from

_FUSED_DEPTH = 100
_BM25_ALONE = QuerySettings(plain_weight=1, keyword_weight=1)


def min_max_fusion(rankings: Sequence[tuple[Array, Array]], weights: Sequence[float] = (0.5, 0.5)) -> Array:
    """The ids of some rankings, by the weighted sum of their scores. A ranking is ids and scores, best first.

    Each ranking's scores are scaled to run from 1 at its first row to 0 at its last, so they may be distances too.
    A row that a ranking lacks scores 0 there.
    """
    totals: dict[int | str, float] = defaultdict(float)
    for (ids, scores), weight in zip(rankings, weights, strict=True):
        for id_, score in zip(ids.tolist(), scores.tolist(), strict=True):
            spread = scores[0] - scores[-1]
            totals[id_] += weight * ((score - scores[-1]) / spread if spread else 1)
    return as_ids(sorted(totals, key=totals.__getitem__, reverse=True))


def baseline_rankers(
    experiment: Experiment, contents: Contents, settings: QuerySettings
) -> dict[str, Ranker]:
    """There are none for a search by vectors alone, and none for keywords unless the index holds them."""
    rankers = {}
    if experiment.is_hybrid:
        unaided = replace(experiment, judgements=None).with_options(**NO_SCORER)
        rankers["bm25"] = unaided.ranker(contents, _BM25_ALONE)
        rankers["fusion"] = _fusion(unaided, contents)
    if experiment.has_more_than_vectors:
        rankers["vectors"] = experiment.by_vectors.ranker(contents, settings)
    return rankers


def _fusion(experiment: Experiment, contents: Contents) -> Ranker:
    """The best rows by vectors and by BM25, fused with equal weights. The other rows follow in plain order."""
    ungrouped = experiment.with_options(group_by=None, group_size=None)
    nearest = ungrouped.by_vectors.ranker(contents)
    matching = ungrouped.ranker(contents, _BM25_ALONE)
    plain = experiment.by_vectors.ranker(contents)
    contents = replace(contents, keywords=experiment.keywords)
    trial = experiment.trial

    def ranker(query: int, k: int) -> Array:
        assert contents.keywords is not None
        options = experiment.searches[query][1]
        distances = distances_from(trial.gallery, trial.queries[query]) ** 2
        bm25 = QueryTerms(contents, options.get("text", "")).scores(contents.keywords)[0]
        near = nearest(query, _FUSED_DEPTH)
        matches = matching(query, _FUSED_DEPTH)
        matches = matches[bm25[matches] > 0]
        fused = min_max_fusion([(near, distances[near]), (matches, bm25[matches])])
        rest = plain(query, k)
        rows = np.concatenate([fused, rest[~np.isin(rest, fused)]])
        if grouping := Grouping.checked(options.get("group_by"), options.get("group_size", 1)):
            # An experiment groups by a function of the id, so no column is read.
            rows = rows[grouping.kept(trial.gallery.ids.take(rows).tolist, lambda _: ())]
        return rows[:k]

    return ranker

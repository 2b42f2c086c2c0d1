"""The signal of the judged queries: ILIA's kernel ridge regression with rows as the labels, over the nearest queries.

Query j is one of the 24 nearest, s_j is its similarity to this query, and y_ji is its label for row i.
With κ(s) = e^(2(s − 1)), and K for κ among those queries, a row's features are:

    estimate(i)   = Σ_j u_j·y_ji,  where u = (K + 0.2·I)⁻¹·κ(s)
    votes(i)      = ln(1 + 30·Σ_j e^(8(s_j − 1))·y_ji), over the positive labels
    objections(i) = minus the same for the other labels, with 1 − y_ji in the place of y_ji
    spread(i)     = the overlap with the *seeds*, the ten rows of the highest estimates, weighted by estimate²
    distance(i)   = c·(d₁² − d(q, i)²), for the least distance d₁ in the pool, in units of the queries' usual length

A row at distance d from a seed inherits 0.9 − 2·d²/r² of the seed's estimate and votes, where r is the seed's distance
to its third neighbour in the graph. So a new version of a judged row stands just behind it.

The confidence c rises from 0 to 1 as the greatest s_j goes from 0.2 to 0.7. The "sure" features are c² times the
estimate and the votes. The score is a weighted sum of them all, which fades out as c falls below 0.3.
A judged query that is asked again also adds ten times its own labels, which no held-out query could give a weight to.
"""

from collections.abc import Sequence

import numpy as np

from lpmt_plugin.contents.judgements import FEATURES
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.kernels.arrays import Array, smallest
from lpmt_plugin.kernels.tables import take
from lpmt_plugin.query.mixture import Mixture
from lpmt_plugin.query.scope import Scope
from lpmt_plugin.query.signal import NO_ROWS, Ranking, Signal, best_of

COPY = 2e-4
"""Two queries are copies if the squared distance between their points is less than this."""

FAR = 0.2
_SURE = 0.7
_FADING = 0.3
_RIDGE = 0.2
_SEEDS = 10
_INHERITED = 0.9
_STEEPNESS = 2.0
_OWN_LABEL = 10.0


class JudgementSignal(Signal):
    """``nearest`` replaces the search for the nearest judged queries, so that some can be held out."""

    name = "judgements"

    @reports_damage
    def __init__(self, scope: Scope, earlier: Sequence[Signal], nearest: Array | None = None) -> None:
        super().__init__(scope, earlier)
        contents = scope.contents
        assert contents.judgements is not None
        regression = contents.judgements.regression_for(scope.request.is_hybrid)
        self._weights = regression.weights
        self._unit = contents.collection.space.scale / regression.map.usual_length
        text = scope.request.text if isinstance(scope.request.text, str) else ""
        point = regression.map.point(contents.collection.space.restore(scope.query.exact), text)
        nearest = regression.nearest(point) if nearest is None else nearest
        offsets = regression.points.take(nearest, axis=0) - point
        products = (offsets @ offsets.T).astype(np.float64) * regression.zoom
        gaps = products.diagonal() / 2  # 1 − s
        self._confidence = min((1 - gaps.min(initial=1) - FAR) / (_SURE - FAR), 1)
        if self._confidence > 0:
            kernel = np.exp(2 * (products - gaps - gaps[:, None]))
            kernel.flat[:: len(kernel) + 1] += _RIDGE
            self._tally(nearest, np.linalg.solve(kernel, np.exp(-2 * gaps)), gaps)

    @staticmethod
    def applies_to(scope: Scope, earlier: Sequence[Signal]) -> bool:
        judgements = scope.contents.judgements
        return judgements is not None and bool(
            judgements.regression_for(scope.request.is_hybrid).weights.any()
        )

    @reports_damage
    def first(self, depth: int) -> Ranking:
        """The rows with the most evidence, and those around them."""
        if self._confidence <= 0:
            return NO_ROWS
        merits = self._tallies[0, 1:] + 0.1 * self._tallies[1, 1:]
        is_backed = merits > 0
        judged = best_of(self.scope, self._rows[1:][is_backed], merits[is_backed], depth // 2)
        parts = [judged, self._mixture.likeliest_rows(self.scope, depth // 2)]
        contents = self.scope.contents
        offsets, targets, costs = contents.live_graph.added_links
        if len(offsets):  # no state of the base leads to a later row, but links do
            links, _ = _spans(offsets, contents.nodes_of(self._rows[self._seeds]))
            later = Mixture.of(contents, targets[links], 1 / (1 + costs[links]))
            parts.append(later.likeliest_rows(self.scope, depth // 4))
        return Ranking.joined(parts)

    def scores(self, pool: Ranking, depth: int, so_far: Array) -> Array:
        if self._confidence <= 0:
            return np.zeros(len(pool.rows))
        return self._weights @ self.features(pool) + _OWN_LABEL * self._own_labels[self._places(pool.rows)]

    def features(self, pool: Ranking) -> Array:
        """``FEATURES`` for each row of the pool, after fading: (features, rows)."""
        if self._confidence <= 0:
            return np.zeros((len(FEATURES), len(pool.rows)))
        tallies = self._tallies.take(self._places(pool.rows), axis=1)
        estimates, votes, objections = self._with_inherited(tallies, pool.rows)
        sureness = self._confidence**2
        spread = self._mixture.overlaps(pool.rows)
        squares = np.square(pool.distances * self._unit, dtype=np.float64)
        # An unknown distance counts as the greatest.
        squares = np.fmin(squares, np.fmax.reduce(squares, initial=0))
        distances = self._confidence * (squares.min(initial=np.inf) - squares)
        features = [estimates, sureness * estimates, votes, sureness * votes, spread, -objections, distances]
        return min(self._confidence / _FADING, 1) * np.array(features)

    def _tally(self, nearest: Array, coefficients: Array, gaps: Array) -> None:
        """Add up the evidence for each live row that the queries have judged. Place 0 stands for every other row."""
        contents = self.scope.contents
        judgements = contents.judgements
        assert judgements is not None
        entries, owners = _spans(judgements.offsets, nearest)
        rows = contents.judged_rows(judgements.slots.take(entries))
        self._rows = np.unique(np.append(rows, -1))
        places = self._rows.searchsorted(rows)
        labels = judgements.labels.take(entries)
        ballots = 30 * np.exp(-8 * gaps)[owners]
        parts = (
            coefficients[owners] * labels,
            ballots * np.maximum(labels, 0),
            ballots * (labels <= 0) * (1 - labels),
            (gaps < COPY / 2)[owners] * labels,
        )
        sums = np.array([np.bincount(places, part, len(self._rows)) for part in parts])
        sums[:, 0] = 0
        sums[1:3] = np.log1p(sums[1:3])
        self._tallies = sums[:3]
        self._own_labels = sums[3].clip(-1, 1)
        seeds = smallest(-sums[0], _SEEDS)
        self._seeds = seeds[sums[0, seeds] > 0]
        self._mixture = Mixture.of_rows(contents, self._rows[self._seeds], sums[0, self._seeds] ** 2)

    @reports_damage
    def _with_inherited(self, tallies: Array, rows: Array) -> Array:
        """The tallies of some rows, in which a near-copy of a seed has that seed's, unless it has objections."""
        contents = self.scope.contents
        seeds = self._rows[self._seeds]
        third = take(contents.live_graph.neighbors, contents.nodes_of(seeds))[:, 2:3].ravel()
        if len(third) == 0:
            return tallies
        stored = contents.stored_vectors(np.concatenate([seeds, np.maximum(rows, 0)]))
        vectors = contents.collection.codec.decode(np.concatenate([stored, take(contents.vectors, third)]))
        vectors = vectors - vectors[0]  # so that the products below lose no precision
        count = len(seeds)
        lengths = np.einsum("ij,ij->i", vectors, vectors)
        squares = lengths[count:, None] + lengths[:count] - 2 * (vectors[count:] @ vectors[:count].T)
        closeness = _INHERITED - _STEEPNESS * squares[:-count] / (squares[-count:].diagonal() + 1e-12)
        share = closeness.max(axis=1) * (rows >= 0) * (tallies[2] == 0)
        inherited = share * self._tallies.take(self._seeds[closeness.argmax(axis=1)], axis=1)
        return np.where((share > 0) & (inherited[0] > tallies[0]), inherited, tallies)

    def _places(self, rows: Array) -> Array:
        """Where the tallies hold each row."""
        places = self._rows.searchsorted(rows, "right") - 1
        return places * (self._rows[places] == rows)


def _spans(offsets: Array, lists: Array) -> tuple[Array, Array]:
    """The entries of some lists that are stored end to end; and for each, the place of its list in ``lists``."""
    starts = offsets[lists]
    counts = offsets[lists + 1] - starts
    owners = np.arange(len(lists)).repeat(counts)
    return (starts - counts.cumsum() + counts)[owners] + np.arange(len(owners)), owners

"""The judged queries that an index has learned from. Rows are known by their ids, so nothing here needs the base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lpmt_plugin.ann.beam import MISSING, NO_SEARCH_GRAPH, SearchGraph, search_all
from lpmt_plugin.contents.id_table import IdTable
from lpmt_plugin.contents.space import Space
from lpmt_plugin.contents.terms import term_hashes, terms_of
from lpmt_plugin.kernels.arrays import Array

FEATURES = ("estimate", "sure_estimate", "votes", "sure_votes", "spread", "objections", "distance")
"""What a regression has a weight for. query/signals/judgements.py defines them."""

NEIGHBORS = 24
SKETCH_WIDTH = 256
_TEXT_SHARE = 0.25
_UNSEEN_IDF = 6.0
"""That of a term which one query in 400 has."""

_EDITED_SIGNS = 0.15
"""Two vectors differ in this share of their signs if their cosine is about 0.9."""

_ROUNDING = 0.01
"""Two vectors are one query if they differ by less than this share of their length, as after a text file."""


class QueryMap(NamedTuple):
    """Maps a query to a point of about unit length: its direction from the centre, and a sketch of any terms.

    A length is evened out only within a quarter of the usual one. In many dimensions that gives the cosine, and in
    few it keeps a distant query from looking like a near one in the same direction.
    """

    centre: Array  # (d,) float32, in the store's coordinates
    usual_length: float
    terms: Array  # (t,) uint64, ascending: the hashes of the judged queries' terms; none for vectors alone
    idf: Array  # (t,) float32

    def point(self, vector: Array, text: str) -> Array:
        offset = (vector - self.centre) / self.usual_length
        point = (offset / min(max((offset @ offset) ** 0.5, 0.8), 1.25)).astype(np.float32)
        if len(self.terms) == 0:
            return point
        return np.concatenate([point * (1 - _TEXT_SHARE) ** 0.5, self._sketch(text) * _TEXT_SHARE**0.5])

    def _sketch(self, text: str) -> Array:
        """The terms' idf at unit length, hashed four times with a sign (Weinberger et al. 2009)."""
        hashes = term_hashes(list(dict.fromkeys(terms_of(text))))
        places = np.minimum(np.searchsorted(self.terms, hashes), len(self.terms) - 1)
        idf = np.where(self.terms[places] == hashes, self.idf[places], _UNSEEN_IDF)
        pieces = hashes.astype("<u8").view("<i2")
        sketch = np.bincount(pieces % SKETCH_WIDTH, np.copysign(idf.repeat(4), pieces), SKETCH_WIDTH)
        return (sketch / ((sketch @ sketch) ** 0.5 or 1)).astype(np.float32)


class Regression(NamedTuple):
    """What one kind of search, by vectors or hybrid, takes from the judged queries."""

    map: QueryMap
    points: Array  # (m, p) float32: each judged query's
    graph: SearchGraph
    zoom: float
    """Two points have the similarity 1 − zoom·d²/2. It is above 1 where the judged queries lie close together."""
    weights: Array  # one for each of FEATURES; all 0 if the judgements do not help this kind of search
    gain: float = 0.0
    """In nDCG@10 from 0 to 1, on held-out queries."""

    def nearest(self, point: Array) -> Array:
        found = search_all(self.points, self.graph, point[None], NEIGHBORS)[0]
        return found[found != MISSING]


class Signatures(NamedTuple):
    """What the judged rows' vectors were, so that another row which later has one of their ids is not taken for it.

    That happens when a store renumbers its rows, as FAISS does after a removal, or when an id is used again.
    """

    centre: Array  # (d,) float32, in the store's coordinates
    signs: Array  # (ids, ⌈d/8⌉) uint8: a bit for whether each coordinate lies above the centre's

    @staticmethod
    def of(vectors: Array, centre: Array) -> "Signatures":
        return Signatures(centre, np.packbits(vectors > centre, axis=1))

    def match(self, slots: Array, vectors: Array) -> Array:
        """Whether each vector is that of its slot, but for a small edit."""
        differences = self.signs[slots] ^ Signatures.of(vectors, self.centre).signs
        return np.bitwise_count(differences).sum(axis=1) <= _EDITED_SIGNS * len(self.centre)


@dataclass(frozen=True, eq=False)
class Judgements:
    """m distinct queries, each with at least one judgement. It is immutable."""

    vectors: Array  # (m, d) float32, in the store's coordinates
    texts: IdTable  # (m,): an empty text where there is none
    ids: IdTable  # of the rows that have a judgement
    offsets: Array  # (m + 1,) int64, into the three arrays below
    slots: Array  # uint32: the row's place in ``ids``
    labels: Array  # float32, from −1 to 1; a row is relevant if its label is above 0
    showings: Array  # uint32: how often a click log showed the row; 0 for a label from qrels
    regressions: Mapping[str, Regression] = field(default_factory=dict)
    """By query type. There is one for "hybrid" if the rows and most queries had texts."""
    signatures: Signatures | None = None
    """None only until the regressions are fitted."""

    def __len__(self) -> int:
        return len(self.vectors)

    def regression_for(self, is_hybrid: bool) -> Regression:
        return self.regressions["hybrid" if is_hybrid and "hybrid" in self.regressions else "vector"]

    def helps(self) -> bool:
        return any(each.weights.any() for each in self.regressions.values())

    def has_texts(self) -> bool:
        """Whether most of the queries have a text."""
        return 2 * sum(map(bool, self.listed_texts())) > len(self)

    def listed_texts(self) -> Sequence[str]:
        return self.texts.take(np.arange(len(self))).tolist()

    def listed_ids(self) -> Array:
        return self.ids.take(np.arange(len(self.ids)))

    def owners(self) -> Array:
        """The query of each judgement."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))


def are_among(vectors: Array, others: Array, space: Space) -> Array:
    """Whether each of ``vectors`` is one of ``others``, but for rounding."""
    asked, _ = space.prepare(vectors)
    known, _ = space.prepare(others)
    nearest = known[search_all(known, NO_SEARCH_GRAPH, asked, 1)[:, 0].clip(max=len(known) - 1)]
    return np.linalg.norm(asked - nearest, axis=1) <= _ROUNDING * np.linalg.norm(asked, axis=1)

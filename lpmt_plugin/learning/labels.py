"""Judgements as a flat table, which qrels, clicks and an index's earlier judgements are all put into."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lpmt_plugin.contents.collection import content_hashes
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.id_table import packed_ids
from lpmt_plugin.contents.judgements import Judgements
from lpmt_plugin.kernels.arrays import Array


class Labels(NamedTuple):
    """Queries, and their judgements of the rows of one index. ``Judgements`` describes the labels and showings."""

    vectors: Array  # (m, d)
    texts: Sequence[str]
    queries: Array  # places in the two above
    rows: Array
    labels: Array
    showings: Array

    @staticmethod
    def held_by(contents: Contents) -> "Labels":
        """Those of an index, without the rows that have been deleted or replaced."""
        held = contents.judgements
        assert held is not None
        rows = contents.judged_rows(np.arange(len(held.ids)))[held.slots]
        whole = Labels(held.vectors, held.listed_texts(), held.owners(), rows, held.labels, held.showings)
        return whole.pick(rows >= 0)

    def pick(self, which: Array) -> "Labels":
        """Some of the judgements, and all of the queries."""
        return Labels(self.vectors, self.texts, *(field[which] for field in self[2:]))


def distinct_queries(vectors: Array, texts: Sequence[str]) -> tuple[Array, list[str], Array]:
    """The distinct vectors in the order of their hashes, a text for each, and each query's place among them."""
    _, firsts, places = np.unique(content_hashes(vectors), return_index=True, return_inverse=True)
    text_at = {place: text for place, text in zip(places.tolist(), texts, strict=True) if text}
    return vectors[firsts], [text_at.get(place, "") for place in range(len(firsts))], places


def merged(parts: Sequence[Labels], contents: Contents) -> Judgements | None:
    """One judgement for each query and row; or None if there are none.

    Qrels replace clicks, and clicks replace those from fewer showings. Otherwise a later part replaces an earlier one.
    So a log that has grown can be learned from again, and nothing counts twice.
    """
    all_texts = [text for part in parts for text in part.texts]
    vectors, texts, places = distinct_queries(np.concatenate([part.vectors for part in parts]), all_texts)
    own_places = np.split(places, np.cumsum([len(part.vectors) for part in parts]))
    pairs = np.concatenate(
        [own[part.queries] << 32 | part.rows for part, own in zip(parts, own_places, strict=False)]
    )
    if len(pairs) == 0:
        return None
    showings = np.concatenate([part.showings for part in parts]).astype(np.uint32)
    order = np.lexsort((showings - np.uint32(1), pairs))  # the 0 of qrels wraps round, and so comes last
    kept = order[np.diff(pairs[order], append=-1) != 0]
    queries, offsets = np.unique(pairs[kept] >> 32, return_index=True)
    rows, slots = np.unique(pairs[kept] & 0xFFFFFFFF, return_inverse=True)
    return Judgements(
        vectors[queries],
        packed_ids(np.array([texts[query].encode(errors="replace").decode() for query in queries], object)),
        packed_ids(contents.ids_of(rows)),
        np.append(offsets, len(kept)),
        slots.astype(np.uint32),
        np.concatenate([part.labels for part in parts])[kept].astype(np.float32),
        showings[kept],
    )

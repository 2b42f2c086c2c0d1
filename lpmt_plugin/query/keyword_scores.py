"""One query's BM25 scores, from the index's own keywords."""

from collections import Counter

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.keywords import Keywords
from lpmt_plugin.contents.terms import HashedTerms, term_hashes
from lpmt_plugin.errors import reports_damage
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.ranking.bm25 import add_term, inverse_frequencies

_QUERY_TERMS = HashedTerms(most_remembered=2**14)


class QueryTerms:
    """A query's distinct terms. Their weights count only the rows that are not deleted, as a new index would."""

    @reports_damage
    def __init__(self, contents: Contents, text: str) -> None:
        assert contents.keywords is not None
        repeats = Counter(np.frombuffer(_QUERY_TERMS.of(text), np.uint64).tolist())
        self._hashes = np.array(list(repeats), np.uint64)
        self._repeats = list(repeats.values())
        rows, self.mean_length = contents.text_statistics
        deleted = contents.eligible.deleted
        frequencies = np.zeros(len(repeats))
        for segment, first in zip(contents.keywords.segments, contents.keywords.first_rows, strict=True):
            spans = segment.spans(self._hashes)
            frequencies += [span.stop - span.start for span in spans]
            if len(deleted):
                frequencies -= [np.count_nonzero(deleted[first:].take(segment.rows[span])) for span in spans]
        self._idf = inverse_frequencies(frequencies, rows).tolist()

    @reports_damage
    def scores(self, keywords: Keywords) -> Array:
        """The BM25 and the coverage (2, rows) of every row of ``keywords``, which need not be the index's own."""
        parts = []
        for segment in keywords.segments:
            parts.append(out := np.zeros((2, len(segment.lengths)), np.float32))
            for span, idf, repeats in zip(segment.spans(self._hashes), self._idf, self._repeats, strict=True):
                if span.stop > span.start:
                    postings = segment.rows[span], segment.counts[span]
                    add_term(*postings, segment.lengths, self.mean_length or 1.0, idf, repeats, out)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def rows_with_term(keywords: Keywords, term: str) -> Array:
    """The rows that have a term, deleted ones included."""
    hashes = term_hashes([term])
    segments = zip(keywords.segments, keywords.first_rows, strict=True)
    return np.concatenate(
        [each.rows[each.spans(hashes)[0]].astype(np.int64) + first for each, first in segments]
    )

"""Reads what ``learn`` is given, checks it against the index, and makes labels of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.judgements import are_among
from lpmt_plugin.embedding import Embed, embedded
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.query_vectors import read_queries, with_vectors
from lpmt_plugin.inputs.clicks import Named, as_click_log
from lpmt_plugin.inputs.ids import as_ids, uuid_spellings, whole_number
from lpmt_plugin.inputs.qrels import as_qrels
from lpmt_plugin.inputs.query_files import Queries, QueryNumbers, as_query_set
from lpmt_plugin.inputs.ubi import UbiLog, ubi_files
from lpmt_plugin.inputs.vectors import as_queries
from lpmt_plugin.inputs.written_ids import stored_spellings
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.learning.click_model import relevance_of
from lpmt_plugin.learning.labels import Labels, distinct_queries
from lpmt_plugin.store import Store


@dataclass
class Sources:
    store: Store
    contents: Contents
    embed: Embed | None
    skip_unknown: bool
    notes: list[str] = field(default_factory=list)
    position_bias: Array | None = None
    """That which the clicks were corrected by."""

    def from_qrels(self, queries: Any, qrels: Any) -> Labels:
        """A query's grades are divided by its highest, if that is above 1. Of a repeated pair, the highest counts."""
        names, ids, grades = map(
            list, zip(*sorted(as_qrels(qrels), key=lambda qrel: qrel.grade), strict=True)
        )
        labels = self._matched(
            self._given(queries), Named.of(names, "the qrels"), Named.of(ids, "the qrels"), grades
        )
        highest = np.ones(len(labels.vectors))
        np.maximum.at(highest, labels.queries, labels.labels)
        return labels._replace(labels=(labels.labels / highest[labels.queries]).clip(-1))

    def from_clicks(self, queries: Any, clicks: Any, bias: Array | None) -> Labels:
        ubi = None if (files := ubi_files(clicks)) is None else UbiLog(files)
        log = as_click_log(clicks) if ubi is None else ubi.click_log(by_query_id=queries is not None)
        if not log.clicked.any():
            raise InputError(
                f"The log has no clicks on the {len(log.clicked):,} results that it shows, so nothing can be learned."
            )
        asked = self._logged(ubi) if ubi is not None and queries is None else self._given(queries)
        # The labels carry each showing's number through the matching.
        shown = self._matched(asked, log.queries, log.rows, np.arange(len(log.clicked)))
        pairs, places, counts = np.unique(
            shown.queries << 32 | shown.rows, return_inverse=True, return_counts=True
        )
        labels, self.position_bias = relevance_of(
            places, log.positions[shown.labels], log.clicked[shown.labels], bias
        )
        return Labels(shown.vectors, shown.texts, pairs >> 32, pairs & 0xFFFFFFFF, labels, counts)

    def named_among(self, held: Labels, forget: Any) -> Array:
        """Whether each of the held queries has the text or the vector of one of some queries."""
        asked = as_query_set(forget, self.store.dimension, (), self.store.options.get("vector_column"))
        texts = {text.strip() for text in asked.texts or ()} - {""}
        is_named = np.array([text in texts for text in held.texts])
        if asked.vectors is not None or not texts or self.embed is not None:
            vectors = with_vectors(asked, self.store, self.embed).vectors
            assert vectors is not None
            is_named |= are_among(held.vectors, vectors, self.contents.collection.space)
        if not is_named.any():
            raise InputError(
                "The index has none of the queries to forget. Give their texts or their vectors."
            )
        return is_named

    def _given(self, queries: Any) -> Queries:
        if queries is None:
            raise InputError(
                "Give the queries too (queries=, --queries), with the ids that the judgements use."
            )
        asked = read_queries(queries, self.store, embed=self.embed)
        if repeated := [id_ for id_, count in Counter(asked.ids).items() if count > 1]:
            raise InputError(
                f"The query id {repeated[0]!r} is repeated among the queries ({len(repeated):,} ids are). "
                "Give each query once, under an id of its own."
            )
        return asked

    def _logged(self, log: UbiLog) -> Queries:
        """The log's own queries. Those that have no vector are embedded."""
        texts = [text for text, vector in zip(log.texts, log.vectors, strict=True) if vector is None]
        made = iter(embedded(texts, self.embed, self.store) if texts else ())
        vectors = [next(made) if vector is None else vector for vector in log.vectors]
        matrix = as_queries(vectors, self.store.dimension, "queries in the log")
        return Queries(list(map(str, range(len(matrix)))), False, matrix, log.texts, {})

    def _matched(self, asked: Queries, queries: Named, ids: Named, values: Any) -> Labels:
        """The values of those judgements whose query was given and whose row is in the index."""
        assert asked.vectors is not None
        space = self.contents.collection.space
        vectors = space.restore(space.prepare_queries(asked.vectors)).astype(np.float32)
        texts = [text.strip() for text in asked.texts or [""] * len(vectors)]
        vectors, texts, places = distinct_queries(vectors, texts)
        self._note(len(places) - len(vectors), "Queries that repeat another, and were merged with it")
        numbers = QueryNumbers(asked.ids).of(queries.names)
        rows = self._rows(ids.names)[ids.numbers]
        # If every given query is judged, they are a sample that was chosen on purpose.
        is_sample = len(np.unique(numbers[numbers >= 0])) == len(places)
        self._unknown(
            queries, numbers[queries.numbers] < 0, "query ids", "are not among the queries", is_sample
        )
        self._unknown(ids, rows < 0, "row ids", "are not in the index (a new row needs a reindex first)")
        labels = Labels(
            vectors, texts, places[numbers][queries.numbers], rows, np.asarray(values), np.zeros_like(rows)
        )
        labels = labels.pick((numbers[queries.numbers] >= 0) & (rows >= 0))
        if len(labels.rows) == 0:
            raise InputError(
                "No judgement names both a given query and a row of the index. Check both kinds of id."
            )
        return labels

    def _rows(self, names: list[str]) -> Array:
        contents = self.contents
        is_text = contents.collection.ids.dtype == object
        names = stored_spellings(
            names, lambda some: is_text and bool((contents.rows_of(as_ids(some)) >= 0).any())
        )
        if is_text:
            return np.max([contents.rows_of(ids) for ids in uuid_spellings(as_ids(names))], axis=0)
        limits = np.iinfo(contents.collection.ids.dtype)
        numbers = np.array(list(map(whole_number, names)), object)
        fits = np.array([number is not None and limits.min <= number <= limits.max for number in numbers])
        return np.where(fits, contents.rows_of(np.where(fits, numbers, 0).astype(limits.dtype)), -1)

    def _unknown(
        self, column: Named, is_unknown: Array, what: str, fault: str, may_skip: bool = False
    ) -> None:
        unknown = np.unique(column.numbers[is_unknown])
        if len(unknown) and not (self.skip_unknown or may_skip):
            raise InputError(
                f"The judgements have unknown {what}: {len(unknown):,} of {len(column.names):,}, such as "
                f"{column.names[unknown[0]]!r}, {fault}. Correct them, or leave them out with skip_unknown=True "
                "(--skip-unknown). Nothing was changed."
            )
        self._note(len(unknown), f"Unknown {what}, whose judgements were left out")

    def _note(self, count: int, what: str) -> None:
        if count:
            self.notes.append(f"{what}: {count:,}.")

"""The rerank request that Cohere, Jina and vLLM share: a query and some documents, which are texts with no ids.

A document that is the text of an indexed row is that row. Any other is embedded, and joins a copy of the index's
delta for this one request, so that the graph and the keywords judge all the documents alike.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any
from uuid import uuid4

import numpy as np

from lpmt_plugin.build.delta import apply_difference, delta_limit
from lpmt_plugin.build.difference import find_difference
from lpmt_plugin.build.texts import GivenTexts
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.contents.postings import text_hashes
from lpmt_plugin.hits import Hits
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.ids import positions_in
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.query.pipeline import answer
from lpmt_plugin.query.request import Source, rerank_request
from lpmt_plugin.query.walker import Walker
from lpmt_plugin.server.schemas import DocumentsRequest
from lpmt_plugin.store import Changes, Rows

_EMBEDDED_AT_ONCE = 16


class Documents:
    """The distinct texts of one request, each with the id that it has in the index, or a new one."""

    def __init__(self, index: Index, request: DocumentsRequest) -> None:
        self._index = index
        self._request = request
        self._texts = list(dict.fromkeys(request.texts()))
        self._fit_the_delta = len(index.contents.delta.ids) + len(self._texts) <= delta_limit(index.contents)
        hashes = text_hashes(self._texts)
        rows = _rows_with(index.contents, hashes) if self._fit_the_delta else np.full(len(hashes), -1)
        # A new id is made from the hash, so it is no row's, and equal scores always come in the same order.
        new_ids = (hashes >> 1).astype(str if index.id_type == "utf8" else np.int64)
        self._ids = new_ids.astype(index.contents.collection.ids.dtype)
        self._ids[rows >= 0] = index.contents.ids_of(rows[rows >= 0])
        self._unknown = np.flatnonzero(rows < 0)
        self._vectors = np.empty((len(self._unknown), index.dimension), np.float32)

    def embed_unknown(self, embed: Callable[[list[str]], Array]) -> Iterator[bytes]:
        """It yields an empty piece after each batch, so that a request which has run out of time can be stopped."""
        for start, stop in row_blocks(len(self._unknown), _EMBEDDED_AT_ONCE):
            self._vectors[start:stop] = embed([self._texts[place] for place in self._unknown[start:stop]])
            yield b""

    def ranked(self, vector: Array, options: dict[str, Any]) -> Hits:
        """Call ``embed_unknown`` first."""
        contents = self._index.contents
        texts = dict(zip(self._ids.tolist(), self._texts, strict=True))
        options = options | {"text": self._request.query, "query_type": "vector"}
        if "scorer" in options:
            options["scorer_text"] = texts
        if not self._fit_the_delta:
            return self._index.rerank(vector, self._ids, candidate_vectors=self._vectors, **options)
        added = Changes([Rows(self._ids[self._unknown], self._vectors)])
        source = GivenTexts(texts.items()) if self._index.has_text else None
        difference = find_difference(contents, added, len(texts), text_source=source)
        contents = apply_difference(contents, difference, lambda *_: None)
        options["query_type"] = "hybrid" if self._index.has_text else "vector"
        searchable = self._ids[contents.rows_of(self._ids) >= 0]
        request = rerank_request(contents, vector, searchable, None, **options)
        walker = Walker(contents, self._index.walker)
        return answer(request, Source(walker), walker.prepare(vector[None]).at(0))

    def encoded(self, hits: Hits) -> bytes:
        """The answer. A document whose vector cannot be searched comes last, with a score of 0."""
        request = self._request
        places = positions_in(hits.ids, self._ids)
        place_of = dict(zip(self._texts, np.where(places < 0, len(hits), places).tolist(), strict=True))
        scores = [*np.exp(-hits.distances.clip(0)).tolist(), 0.0]
        texts = request.texts()
        order = sorted(range(len(texts)), key=lambda each: place_of[texts[each]])
        results = []
        for number in order[: request.top_n or None]:
            result: dict[str, Any] = {"index": number, "relevance_score": scores[place_of[texts[number]]]}
            if request.return_documents:
                result["document"] = {"text": texts[number]}
            results.append(result)
        return json.dumps({"id": str(uuid4()), "model": request.model, "results": results}).encode()


def _rows_with(contents: Contents, hashes: Array) -> Array:
    """The index's row for each text's hash, or −1."""
    if contents.keywords is None:
        return np.full(len(hashes), -1)
    held = contents.keywords.text_hashes
    rows = np.setdiff1d(np.flatnonzero(np.isin(held, hashes)), contents.delta.deleted)
    return np.append(rows, -1)[positions_in(held[rows], hashes)]

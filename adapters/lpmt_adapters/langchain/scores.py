"""Puts a score into a document's metadata, and leaves the document equal to what it was."""

from typing import Any

from langchain_core.documents import Document

from lpmt_adapters.support.options import EXPLANATION

_KEY = "relevance_score"
_SECOND_KEY = "lpmt_relevance_score"


class ScoredMetadata(dict[str, Any]):
    """Metadata with a score under ``score_key``. Comparisons leave out the score and any explanation.

    LangChain drops repeated documents by comparing them whole, as in ``MultiQueryRetriever``, and each query gives
    a document another score.
    """

    score_key = _KEY

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, dict):
            return NotImplemented
        # A plain dict that holds the same score is equal too, so that a document survives being serialised.
        return dict.__eq__(self, other) or _stored(self) == _stored(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def scored(document: Document, relevance: float | None, added: dict[str, Any]) -> Document:
    """A copy with the score where LangChain's own rerankers put it, unless the user's metadata has that key."""
    if relevance is None and not added:
        return document
    metadata = ScoredMetadata(_stored(document.metadata) | added)
    if _KEY in metadata:
        metadata.score_key = _SECOND_KEY
    if relevance is not None:
        metadata[metadata.score_key] = relevance
    return document.model_copy(update={"metadata": metadata})


def _stored(metadata: dict[str, Any]) -> dict[str, Any]:
    """The metadata as it was before it was given a score."""
    if not isinstance(metadata, ScoredMetadata):
        return metadata
    return {key: value for key, value in metadata.items() if key not in (metadata.score_key, EXPLANATION)}

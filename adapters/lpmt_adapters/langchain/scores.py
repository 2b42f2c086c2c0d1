"""Puts scores into a document's metadata, and leaves the document equal to what it was."""

from typing import Any

from langchain_core.documents import Document

from lpmt_adapters.support.options import EXPLANATION


class ScoredMetadata(dict[str, Any]):
    """Metadata with scores under ``score_keys``. Comparisons leave out the scores and any explanation.

    LangChain drops repeated documents by comparing them whole, as in ``MultiQueryRetriever``, and each query gives
    a document other scores.
    """

    score_keys: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, dict):
            return NotImplemented
        # A plain dict that holds the same score is equal too, so that a document survives being serialised.
        return dict.__eq__(self, other) or _stored(self) == _stored(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def scored(document: Document, added: dict[str, Any], **scores: float | None) -> Document:
    """A copy with more metadata. A score whose key the user's metadata has gets ``lpmt_`` before that key."""
    own = _stored(document.metadata) | added
    keyed = {
        f"lpmt_{key}" if key in own else key: score for key, score in scores.items() if score is not None
    }
    if not (keyed or added):
        return document
    # A compressor keeps the similarity that a retriever gave.
    earlier = {
        key: document.metadata[key] for key in _score_keys(document.metadata) if key in document.metadata
    }
    metadata = ScoredMetadata(own | earlier | keyed)
    metadata.score_keys = tuple(earlier | keyed)
    return document.model_copy(update={"metadata": metadata})


def _score_keys(metadata: dict[str, Any]) -> tuple[str, ...]:
    return metadata.score_keys if isinstance(metadata, ScoredMetadata) else ()


def _stored(metadata: dict[str, Any]) -> dict[str, Any]:
    """The metadata as it was before it was given a score."""
    if not isinstance(metadata, ScoredMetadata):
        return metadata
    return {key: value for key, value in metadata.items() if key not in (*metadata.score_keys, EXPLANATION)}

"""Refuses to embed with Chroma's default model if that would download it, or if it did not make the rows."""

from pathlib import Path
from typing import Any

import numpy as np
from chromadb.api.types import DefaultEmbeddingFunction
from chromadb.utils.embedding_functions.onnx_mini_lm_l6_v2 import ONNXMiniLM_L6_V2

from lpmt_adapters.chroma.calls import NamedCollection

MODEL_FILES = (
    "config.json",
    "model.onnx",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "vocab.txt",
)
"""Chroma downloads its default model if any of these is missing."""


def check_default_model(collection: NamedCollection) -> None:
    """A collection has Chroma's default model unless it was given another, even if its vectors were given too."""
    if not _uses_the_default_model(collection.latest):
        return
    folder = Path(ONNXMiniLM_L6_V2.DOWNLOAD_PATH, ONNXMiniLM_L6_V2.EXTRACTED_FOLDER_NAME)
    if not all((folder / name).exists() for name in MODEL_FILES):
        raise ValueError(
            "the collection has no embedding function of its own, and Chroma's default model is not on this "
            "machine. Give the query as a vector. If that model made the rows, one call of "
            "collection.query(query_texts=...) downloads it."
        )
    row = collection.call("get", limit=1, include=["documents", "embeddings"])
    made = DefaultEmbeddingFunction()(row["documents"]) if any(row["documents"]) else np.empty((1, 0))
    if np.shape(made) != np.shape(row["embeddings"]) or not np.allclose(made, row["embeddings"], atol=0.02):
        raise ValueError(
            "its default embedding function did not make these rows. Give the query as a vector."
        )


def _uses_the_default_model(collection: Any) -> bool:
    """Chroma takes the handle's function, then the configuration's, then the schema's, and then its default."""
    given = collection._embedding_function
    if given is not None and not isinstance(given, DefaultEmbeddingFunction):
        return False
    own = collection.configuration.get("embedding_function")
    if own is None and (vectors := collection.schema.keys.get("#embedding")) is not None:
        own = vectors.float_list.vector_index.config.embedding_function
    return own is None or isinstance(own, DefaultEmbeddingFunction | ONNXMiniLM_L6_V2)

"""FAISS: flat, HNSW and IVF indexes, with or without an id map."""

from lpmt_plugin.errors import needs_extra

with needs_extra("faiss"):
    from lpmt_adapters.faiss.store import FaissStore, open_store

__all__ = ["FaissStore", "open_store"]

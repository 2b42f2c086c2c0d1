"""FAISS: flat, HNSW and IVF indexes, with id maps, transforms, refinement, shards and replicas."""

from lpmt_plugin.extension import needs_extra

with needs_extra("faiss"):
    from lpmt_adapters.faiss.store import FaissStore, open_store

__all__ = ["FaissStore", "open_store"]

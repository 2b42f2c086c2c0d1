"""Qdrant, on a server or in the client's local mode."""

from lpmt_plugin.extension import needs_extra

with needs_extra("qdrant"):
    from lpmt_adapters.qdrant.store import QdrantStore, open_store

__all__ = ["QdrantStore", "open_store"]

"""Chroma, embedded or over HTTP."""

from lpmt_plugin.extension import needs_extra

with needs_extra("chroma"):
    from lpmt_adapters.chroma.filters import ChromaFilter
    from lpmt_adapters.chroma.store import ChromaStore, open_store

__all__ = ["ChromaFilter", "ChromaStore", "open_store"]

"""LanceDB: the store, and a reranker for LanceDB's own ``.rerank()``."""

from lpmt_adapters.lancedb.hook import LPMTReranker
from lpmt_adapters.lancedb.store import LanceDBStore, open_store

__all__ = ["LPMTReranker", "LanceDBStore", "open_store"]

"""hnswlib: the store, and a stand-in for ``hnswlib.Index`` whose ``knn_query`` is reranked."""

from lpmt_adapters.hnswlib.files import open_store
from lpmt_adapters.hnswlib.hook import RerankedIndex
from lpmt_adapters.hnswlib.store import HnswlibStore

__all__ = ["HnswlibStore", "RerankedIndex", "open_store"]

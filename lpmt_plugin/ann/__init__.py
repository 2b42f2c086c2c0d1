"""Nearest-neighbour search: exact, and by beam search over an HNSW graph."""

"""PostgreSQL with the pgvector extension."""

from lpmt_plugin.extension import needs_extra

with needs_extra("pgvector"):
    from lpmt_adapters.pgvector.store import PgVectorStore, open_store

__all__ = ["PgVectorStore", "open_store"]

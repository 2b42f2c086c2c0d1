"""The reindex job: what to do, with what resources, and whether the index belongs to the store."""

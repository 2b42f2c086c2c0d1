"""The reindex job: what to build, and with what resources."""

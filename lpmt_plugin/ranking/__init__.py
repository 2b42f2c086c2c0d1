"""Answers queries from the contents of an index."""

"""From a stream of rows to the contents of an index."""

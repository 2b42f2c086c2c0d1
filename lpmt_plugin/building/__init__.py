"""Makes the contents of an index from rows: the base in one build, and the delta as rows change."""

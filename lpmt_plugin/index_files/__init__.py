"""Where an index is kept: immutable generations of files, published by replacing one manifest."""

"""An index's folder: immutable generations of files, published by replacing one manifest."""

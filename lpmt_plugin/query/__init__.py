"""The query path: candidates, one walk, and the hits."""

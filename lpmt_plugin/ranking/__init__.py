"""Query-time LPMT: the walk, the match order and their merge."""

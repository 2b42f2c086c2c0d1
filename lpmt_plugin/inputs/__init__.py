"""Turns what users hand over (vectors, ids, labels, files) into checked arrays."""

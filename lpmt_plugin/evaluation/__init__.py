"""Measures, held-out trials, label voting and the report."""

"""Scores rankings on held-out queries. The job and ``evaluate`` both choose settings this way."""

"""Threads, processes, forks and environment variables. Nothing here knows of search."""

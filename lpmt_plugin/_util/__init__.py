"""Helpers that know nothing of search: arrays, threads, kernels and limits."""

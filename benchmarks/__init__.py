"""The measurements behind the tables in docs/. Run ``python -m benchmarks --help`` in a clone."""

"""A query in five steps: request, scope, signals, order and page. ``pipeline.py`` runs them."""

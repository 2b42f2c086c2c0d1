"""``compare``, ``evaluate`` and ``tune``, with their pages."""

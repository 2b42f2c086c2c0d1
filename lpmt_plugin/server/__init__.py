"""The HTTP API. It needs the ``server`` extra."""

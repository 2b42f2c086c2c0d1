"""Settings that come from environment variables."""

import math
import os
from contextlib import suppress

from lpmt_plugin.errors import InputError


def number_from_environment(name: str, default: float) -> float:
    """The variable's value, which must be a positive number, or ``default`` if it is not set."""
    with suppress(ValueError):
        if 0 < (value := float(os.environ.get(name) or default)) < math.inf:
            return value
    raise InputError(f"The environment variable {name} must be a positive number; got {os.environ[name]!r}.")

"""Stated limits. Input past one is refused before any work is done."""

from numbers import Integral, Real

from lpmt_plugin.errors import InputError

MAX_K = 1_000_000
MAX_CANDIDATES = 1_000_000
MAX_DELTA_BYTES = 256 * 2**20
MAX_DELTA_ROWS = 65_536
MAX_DIMENSION = 16_384
MAX_EXAMPLES = 100
MAX_GROUPED_ROWS = 100_000
MAX_PARTS = 4096
MAX_QUERY_CHARACTERS = 100_000
MAX_ROWS = 2**31 - 1
MAX_SCORER_BUDGET = 10_000
MAX_TAGS = 100_000
MAX_UNZIPPED_CHARACTERS = 2**28


def check_query_text(text: object) -> None:
    if isinstance(text, str) and len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(
            f"The query has {len(text):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}. Shorten it."
        )


def checked_number(name: str, value: object, low: float, high: float) -> float:
    """Return ``value`` if it is a number from ``low`` to ``high``."""
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low} to {high}; got {value!r}.")
    return float(value)


def checked_count(name: str, value: object, low: int, high: int) -> int:
    """Return ``value`` if it is a whole number from ``low`` to ``high``."""
    # The exact-type test comes first because the abstract one costs a microsecond on every query.
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    raise InputError(f"{name} must be a whole number from {low:,} to the limit of {high:,}; got {value!r}.")

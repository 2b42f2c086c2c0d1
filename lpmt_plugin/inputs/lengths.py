"""Measures input before it is converted. A range, a view or a generator can stand for more than fits in memory."""

import sys
from collections.abc import Iterable, Sized
from itertools import islice
from operator import length_hint
from typing import Any

from lpmt_plugin.errors import InputError


def length_of(values: object) -> int:
    """The length that ``values`` declares, or 0 if it declares none."""
    try:
        return length_hint(values)
    except OverflowError:  # a range can be longer than ``len`` can say
        return sys.maxsize


def at_most(values: Any, limit: int, refusal: str) -> Any:
    """``values``, unless there are more than ``limit``. An iterable with no length is read into a list, up to there.

    Args:
        refusal: the error's message, in which ``{limit}`` is filled in.
    """
    if not isinstance(values, Sized) and isinstance(values, Iterable):
        values = list(islice(values, limit + 1))
    if length_of(values) > limit:
        raise InputError(refusal.format(limit=f"{limit:,}"))
    return values

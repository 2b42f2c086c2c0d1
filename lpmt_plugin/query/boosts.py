"""``Boost`` and ``Decay``: a factor for each row, by which its place is divided."""

import math
import time
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.nulls import is_null
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import checked_number
from lpmt_plugin.query.row_values import RowValue, check_row_value

_LEAST_BOOST = 1e-30
_LATEST_SECONDS = 1e11
"""The year 5138. A larger Unix time is in milliseconds or a finer unit."""


@dataclass(frozen=True)
class Boost:
    """Divides each row's place by value^weight. A null counts as 1, and a value of 0 or less as nearly 0.

    Attributes:
        column: a column of numbers, or a mapping or a function from the id.
        weight: below 1 it softens a wide range, such as that of view counts. Below 0 it prefers small values.
    """

    column: RowValue
    _: KW_ONLY
    weight: float = 1.0

    def __post_init__(self) -> None:
        check_row_value("A Boost's column", self.column)
        checked_number("A Boost's weight", self.weight, -100, 100)

    def log_factors(self, values: list[Any]) -> Array:
        numbers = np.array([_number(value, self) for value in values])
        return self.weight * np.log(np.nan_to_num(numbers, nan=1).clip(_LEAST_BOOST))


@dataclass(frozen=True)
class Decay:
    """Doubles a row's place for each half-life between its value and the origin. A null counts as the median row.

    Attributes:
        column: a column, or a mapping or a function from the id.
        half_life: a ``timedelta`` for dates, which may also be ISO 8601 texts or Unix times in seconds. A time with
            no zone is in UTC. For other numbers it is a number.
        origin: the best value. For dates it is now by default.
    """

    column: RowValue
    half_life: timedelta | float
    _: KW_ONLY
    origin: date | str | float | None = None

    def __post_init__(self) -> None:
        check_row_value("A Decay's column", self.column)
        if not (isinstance(self.half_life, timedelta | Real) and 0 < self._half_life < math.inf):
            raise InputError(f"half_life must be a timedelta or a number, above 0; got {self.half_life!r}.")
        if self.origin is None and not isinstance(self.half_life, timedelta):
            raise InputError(
                "A Decay by a number needs origin=, the best value. For dates, give a timedelta."
            )
        if self.origin is not None and not math.isfinite(self._position(self.origin)):
            raise InputError(f"origin must be a date or a finite number; got {self.origin!r}.")

    def log_factors(self, values: list[Any]) -> Array:
        origin = time.time() if self.origin is None else self._position(self.origin)
        gaps = np.abs(np.array([self._position(value) for value in values]) - origin)
        if (is_unknown := np.isnan(gaps)).any():
            gaps[is_unknown] = 0 if is_unknown.all() else np.median(gaps[~is_unknown])
        return -math.log(2) * gaps / self._half_life

    @property
    def _half_life(self) -> float:
        return self.half_life.total_seconds() if isinstance(self.half_life, timedelta) else self.half_life

    def _position(self, value: Any) -> float:
        return _seconds(value, self) if isinstance(self.half_life, timedelta) else _number(value, self)


def _number(value: Any, option: Boost | Decay) -> float:
    """NaN for a null."""
    if isinstance(value, float | int | Decimal | np.bool_ | Real):
        return float(value)
    if is_null(value):
        return math.nan
    raise _refusal(option, "numbers", value)


def _seconds(value: Any, option: Decay) -> float:
    """The Unix time, or NaN for a null."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if is_null(value) or value != value or value == "":  # pandas' NaT is unequal to itself
        return math.nan
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise _refusal(option, "dates such as 2025-03-31", value) from None
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp()
    if isinstance(value, Real) and abs(float(value)) < _LATEST_SECONDS:
        return float(value)
    raise _refusal(option, "dates, or Unix times in seconds", value)


def _refusal(option: Boost | Decay, wanted: str, value: Any) -> InputError:
    by = f" by {option.column!r}" if isinstance(option.column, str) else ""
    return InputError(f"The {type(option).__name__}{by} needs {wanted}, but met {value!r:.60}.")


def checked_boosts(boost: Any) -> tuple[Boost | Decay, ...]:
    boosts = tuple(boost) if isinstance(boost, list | tuple) else (boost,)
    for each in boosts:
        if not isinstance(each, Boost | Decay):
            raise InputError(f"boost must be a Boost, a Decay or a list of them; got {each!r:.60}.")
    return boosts

"""Whole-number ids that a spreadsheet or a data frame wrote as other numbers, such as 1.0 or 1.23E+17."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

from lpmt_plugin.errors import InputError

_DECIMAL = re.compile(r"([+-]?[0-9]{1,40})(?:\.0+|,00?)")
_SCIENTIFIC = re.compile(r"[+-]?[0-9](?:[.,][0-9]{1,40})?[eE]\+[0-9]{1,3}")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.0+)?")
_EXACT_DIGITS = 15
"""A spreadsheet keeps this many digits of a number, and a float64 at least as many."""


def plain_id(text: str) -> str:
    """The id 7 for 7.0 or 7.00E+00, and any other as it is. One that may have lost digits is refused."""
    if not _is_reformatted(text):
        return text
    written = text.replace(",", "" if _THOUSANDS.fullmatch(text) else ".")
    number = Decimal(written)
    if number != number.to_integral_value():
        return text
    shows_every_digit = int(number.as_tuple().exponent) <= 0
    if not shows_every_digit or number.adjusted() >= _EXACT_DIGITS:
        raise InputError(
            f"The id {text!r} was written as a floating-point number, and may have lost digits. "
            "Format the id column as text, fill it in again from its source, and export it again."
        )
    return str(int(number))


def stored_spellings(ids: Sequence[str], holds_any: Callable[[list[str]], bool]) -> list[str]:
    """``plain_id`` of each id, unless the store's own ids are texts such as "1.0".

    Args:
        holds_any: whether the store has a row under one of some ids, exactly as they are written.
    """
    reformatted = [id_ for id_ in dict.fromkeys(ids) if _is_reformatted(id_)]
    if not reformatted or holds_any(reformatted):
        return list(ids)
    return [plain_id(id_) for id_ in ids]


def _is_reformatted(text: str) -> bool:
    return not text.isdigit() and any(form.fullmatch(text) for form in (_DECIMAL, _SCIENTIFIC, _THOUSANDS))

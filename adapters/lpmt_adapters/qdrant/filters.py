"""Turns ids and structured conditions into Qdrant's own."""

import re
from collections.abc import Sequence
from typing import Any

from qdrant_client import models

from lpmt_adapters.support.id_filters import NEGATIONS
from lpmt_adapters.support.own_ids import OWN_ID
from lpmt_plugin import InputError
from lpmt_plugin.extension import canonical_uuids
from lpmt_plugin.store import NULL_TESTS, Condition

_BOUNDS = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


def checked_filter(where: Any) -> models.Filter | None:
    if where is not None and not isinstance(where, models.Filter):
        raise InputError(f"A Qdrant filter is a qdrant_client.models.Filter; got {type(where).__name__}.")
    return where


def possible_ids(ids: Sequence[Any], as_written: bool) -> list[Any]:
    """Those that Qdrant could hold. The client's local mode keeps a UUID ``as_written``, so each spelling is tried."""
    texts = [id_ for id_ in ids if isinstance(id_, str)]
    uuids = canonical_uuids(texts)
    if as_written:
        uuids += [*(id_.replace("-", "") for id_ in uuids), *(id_ for id_ in texts if canonical_uuids([id_]))]
    return list(dict.fromkeys([*(id_ for id_ in ids if type(id_) is int and 0 <= id_ < 2**64), *uuids]))


def compile_conditions(conditions: Sequence[Condition], as_written: bool) -> models.Filter:
    """``#id`` is the point's id, and any other column a payload key or a dotted path. A match is also ``contains``."""
    try:
        return models.Filter(
            must=[_condition(column, sign, value, as_written) for column, sign, value in conditions]
        )
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            "Qdrant cannot use this filter. It orders numbers and dates only, and tests an id only for equality."
        ) from error


def _condition(column: str, sign: str, value: Any, as_written: bool) -> Any:
    if sign in NEGATIONS:
        nulls = [] if column == OWN_ID else [_condition(column, "is null", None, as_written)]
        return models.Filter(must_not=[_condition(column, NEGATIONS[sign], value, as_written), *nulls])
    if column == OWN_ID and sign in ("=", "in"):
        return models.HasIdCondition(has_id=possible_ids(value if sign == "in" else [value], as_written))
    if column == OWN_ID or not re.fullmatch(r'[^."]+(\.[^."]+)*', column):
        raise InputError(
            f"Qdrant cannot apply {sign!r} to {column!r}. Name a payload key, or test 'id' for equality."
        )
    key = payload_key(column)
    if sign in NULL_TESTS:
        # Qdrant's own test for null misses a key that is absent, and its test for emptiness also takes in [].
        empty = models.IsEmptyCondition(is_empty=models.PayloadField(key=key))
        return empty if sign == "is null" else models.Filter(must_not=[empty])
    if sign in _BOUNDS:
        kind = models.DatetimeRange if isinstance(value, str) else models.Range
        return models.FieldCondition(key=key, range=kind(**{_BOUNDS[sign]: value}))
    if isinstance(value, float):
        return models.FieldCondition(key=key, range=models.Range(gte=value, lte=value))
    if sign != "in":
        return models.FieldCondition(key=key, match=models.MatchValue(value=value))
    if {type(each) for each in value} in (set(), {int}, {str}):
        return models.FieldCondition(key=key, match=models.MatchAny(any=list(value)))
    return models.Filter(should=[_condition(column, "=", each, as_written) for each in value])


def payload_key(column: str) -> str:
    """A dotted path as Qdrant writes it, with quotes around each part that is more than a word."""
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part, re.ASCII) else f'"{part}"' for part in column.split(".")
    )

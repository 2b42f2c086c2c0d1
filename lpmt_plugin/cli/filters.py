"""Reads the filters of the command line."""

import re
from typing import Any, cast

from lpmt_plugin.cli import options
from lpmt_plugin.errors import InputError
from lpmt_plugin.store import Condition, Operator, Store


def parse_filter(store: Store, where: str | None, filters: list[str] | None) -> Any:
    """The store's own filter for ``--where``, or for the tests of ``--filter``."""
    given = given_filter(where, filters)
    return store.compile_filter(given) if isinstance(given, list) else given


def given_filter(where: str | None, filters: list[str] | None) -> str | list[Condition] | None:
    """The text of ``--where``, or the tests of ``--filter``."""
    if where and filters:
        raise InputError("Give either --where or --filter, not both.")
    return [_condition(each) for each in filters] if filters else where


def _condition(text: str) -> Condition:
    if null_test := re.fullmatch(r"\s*([^<>=!]+?)\s+is\s+(not\s+)?null\s*", text, re.IGNORECASE):
        return Condition(null_test[1], "is not null" if null_test[2] else "is null")
    if match := re.fullmatch(r"\s*([^<>=!]+?)\s*(<=|>=|!=|<>|==?|<|>|\bin\b|\bcontains\b)\s*(.+)", text):
        quoted, sign = (
            re.fullmatch(r"'([^']*)'\s*", match[3]),
            match[2].replace("==", "=").replace("<>", "!="),
        )
        value = quoted[1] if quoted else options.parse_value(match[3].strip())
        if (condition := Condition(match[1], cast(Operator, sign), value)).is_well_formed():
            return condition
    raise InputError(
        f"Cannot read the filter {text!r}. Write it as price<20, colour=red, 'id in [1, 2]', 'tags contains red' "
        "or 'note is null'."
    )

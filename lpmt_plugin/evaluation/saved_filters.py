"""A filter as JSON text, so that it can be saved with the queries that it applied to."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, get_args

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.store import Condition, Operator, Store

_MOST_SAVED_IDS = 10_000
"""The text is repeated for every query, so a larger set of ids is not written out."""


class SavedFilter(NamedTuple):
    """``where`` is the filter in the store's own form. ``text`` is empty for no filter, and otherwise one of:

    - ``[{"column": …, "operator": …, "value": …}, …]``, for conditions or a set of ids;
    - ``{"where": …}``, for a store's own filter that is text or JSON;
    - ``{"unsaved": "function"}``, which names the type of a filter that has no written form.
    """

    where: Any
    text: str
    is_saved: bool = True

    @staticmethod
    def of(given: Any, store: Store) -> "SavedFilter":
        """``given`` is a list of conditions, or a filter in the store's own form."""
        if given is None:
            return SavedFilter(None, "")
        where = store.compile_filter(given) if _lists_conditions(given) else given
        try:
            return SavedFilter(where, json.dumps(_as_json(given, store), allow_nan=False))
        except (TypeError, ValueError):
            return SavedFilter(where, json.dumps({"unsaved": type(given).__name__}), is_saved=False)


def _lists_conditions(given: Any) -> bool:
    return (
        isinstance(given, list | tuple) and bool(given) and all(isinstance(each, Condition) for each in given)
    )


def _as_json(given: Any, store: Store) -> Any:
    """Raises ``TypeError`` for a filter that has no written form, as ``json.dumps`` does."""
    if isinstance(given, str | Mapping):
        return {"where": given}
    if _lists_conditions(given):
        return [condition._asdict() for condition in given]
    # A named tuple is an adapter's compiled filter, and no list of ids.
    if isinstance(given, Collection) and not hasattr(given, "_fields") and len(given) <= _MOST_SAVED_IDS:
        ids = sorted(as_ids(given).tolist())
        return [Condition(store.options.get("id_column", "id"), "in", ids)._asdict()]
    raise TypeError(f"A {type(given).__name__} has no written form.")


def restored_filter(text: str, store: Store) -> Any:
    """The store's own filter for a ``SavedFilter``'s text.

    A file may come from anyone, so only filters that are data are restored. SQL is code, and is never run from one.
    """
    try:
        saved = json.loads(text) if text else None
    except (ValueError, RecursionError):
        saved = text
    match saved:
        case None | []:
            return None
        case {"where": dict(where)}:
            return where
        case {"where": str(where)}:
            raise InputError(
                f"These queries were saved with the filter {where!r:.300}. SQL from a file is never run: read it, and "
                "give it again with where= (--where)."
            )
        case {"unsaved": _}:
            raise InputError("These queries had a filter that could not be saved. Give it again with where=.")
        case list() if all(map(_is_condition, saved)):
            return store.compile_filter([Condition(**each) for each in saved])
    raise InputError(
        f"Cannot read the queries' filter {text!r:.100}. It must be a JSON list of objects with a column, an operator "
        "and a value. If the column 'filter' means something else, rename it."
    )


def _is_condition(saved: Any) -> bool:
    return (
        isinstance(saved, dict)
        and {"column", "operator"} <= saved.keys() <= set(Condition._fields)
        and isinstance(saved["column"], str)
        and saved["operator"] in get_args(Operator)
        and Condition(**saved).is_well_formed()
    )

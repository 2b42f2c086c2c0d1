"""The options of ``Searcher.search``, as hooks and retrievers hold them and pass them on."""

from collections.abc import Iterator, Mapping
from typing import Any

from lpmt_plugin import InputError
from lpmt_plugin.query.request import search_request

EXPLANATION = "_explanation"
"""The column, or the key of the metadata, that ``explain=True`` adds to a result."""


def with_alias(options: Mapping[str, Any], name: str, alias: str, value: Any) -> dict[str, Any]:
    """``options``, with the option ``name`` set to a ``value`` that was given under a library's own name for it."""
    if value is None:
        return dict(options)
    if options.get(name) is not None:
        raise InputError(f"{name} and {alias} are two names for one option. Give only one of them.")
    return {**options, name: value}


def reusable(options: Mapping[str, Any]) -> dict[str, Any]:
    """``options`` with each iterator read out, since the first of many queries would use it up."""
    iterators: dict[str, Any] = {
        name: value for name, value in options.items() if isinstance(value, Iterator)
    }
    request = search_request(None, None, 1, **iterators)
    return {**options, **{name: getattr(request, name, value) for name, value in iterators.items()}}

"""Counts the writes that are made straight to an index in this process, since hnswlib, FAISS and Chroma do not.

Some of their objects take no new attributes, so the writing methods are wrapped on the class. An index that no store
wraps pays one lookup for each write, and behaves as before.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet


@dataclass
class WriteCounter:
    writes: int = 0


_counters: WeakKeyDictionary[Any, WriteCounter] = WeakKeyDictionary()
_wrapped_classes: WeakSet[type] = WeakSet()


def count_writes(index: Any, methods: Iterable[str]) -> WriteCounter:
    """A counter that rises after each call of one of these methods on the index."""
    kind = type(index)
    if kind not in _wrapped_classes:
        _wrapped_classes.add(kind)
        for name in methods:
            if hasattr(kind, name):
                setattr(kind, name, _counted(getattr(kind, name)))
    return _counters.setdefault(index, WriteCounter())


def _counted(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def counted(index: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(index, *arguments, **options)
        finally:
            if (counter := _counters.get(index)) is not None:
                counter.writes += 1

    return counted

"""Integer ids as text, for clients such as JavaScript that round JSON numbers above 2⁵³ (RFC 8259, section 6)."""

from itertools import islice
from typing import Any

from lpmt_plugin.errors import InputError
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.ids import whole_number
from lpmt_plugin.searcher import Searcher

_LARGEST_EXACT = 2**53 - 1


def read_ids(given: Any, ranker: Index | Searcher) -> Any:
    """An id or a list of ids from a request. If ids are integers, a text that spells one names that row."""
    is_list = isinstance(given, list)
    if str not in map(type, given if is_list else [given]) or not _has_integer_ids(ranker):
        return given
    return list(map(_as_integer, given)) if is_list else _as_integer(given)


def _has_integer_ids(ranker: Index | Searcher) -> bool:
    """Only the store can tell while the index has no rows."""
    if isinstance(ranker, Index):
        return ranker.id_type != "utf8"
    if len(ranker.index):
        return _has_integer_ids(ranker.index)
    return any(batch.ids.dtype != object for batch in islice(ranker.store.scan(), 1))


def _as_integer(id_: Any) -> Any:
    if not isinstance(id_, str):
        return id_
    if (number := whole_number(id_)) is None:
        raise InputError(f"This collection's ids are integers, but {id_!r:.60} does not spell one.")
    return number


def write_ids_as_text(result: dict[str, Any]) -> None:
    """Change one row of ``Hits.to_list``: its id, those of its hops, and the large integers in its columns."""
    for holder in (result, *result.get("explanation", {}).get("hops", ())):
        if holder["id"] is not None:
            holder["id"] = str(holder["id"])
    if "columns" in result:
        result["columns"] = _unrounded(result["columns"])


def _unrounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unrounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_unrounded, value))
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT else value

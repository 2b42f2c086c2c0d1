"""The options that a comparison page saves beside each query, so that its searches can be repeated.

They are a JSON object under the names of ``Searcher.search``. Conditions, or a set of ids, are written in the JSON
form of filters, and always as a list, since a dict is a store's own filter. An option with no written form, such as a
function, is null.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.filters import Condition, as_filter, filter_from_json, filter_to_json
from lpmt_plugin.inputs.ids import as_ids, whole_number
from lpmt_plugin.inputs.query_files import Queries
from lpmt_plugin.inputs.written_ids import plain_id
from lpmt_plugin.settings import QuerySettings, updated
from lpmt_plugin.store import Store
from lpmt_plugin.trials.trial import PAGE

PAGE_COLUMNS = ("depth", "options")

_MOST_SAVED_IDS = 10_000
"""The text is repeated for every query, so a larger set of ids is not written out."""


def written_options(options: Mapping[str, Any], store: Store) -> dict[str, Any]:
    """The options as values that JSON can hold."""
    written = {}
    for name, value in options.items():
        try:
            # JSON would turn the ids of a mapping into texts, and the page would hold a value for every row.
            plain = None if isinstance(value, Mapping) else value
            if name == "where":
                plain = _written_filter(value, store)
            written[name] = json.loads(json.dumps(plain, allow_nan=False, default=_written_object))
        except (TypeError, ValueError):
            written[name] = None
    return written


def _written_object(value: Any) -> Any:
    if isinstance(value, QuerySettings):
        return asdict(value)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A {type(value).__name__} has no written form.")


def _written_filter(where: Any, store: Store) -> Any:
    if isinstance(where, str | Mapping):
        return where
    if (conditions := as_filter(where)) is not None:
        written = filter_to_json(conditions)
        return written if isinstance(written, list) else [written]
    # A named tuple is an adapter's compiled filter, and no list of ids.
    if isinstance(where, Collection) and not hasattr(where, "_fields") and len(where) <= _MOST_SAVED_IDS:
        ids = sorted(as_ids(where).tolist())
        return [Condition(store.options.get("id_column", "id"), "in", ids)._asdict()]
    return None


def read_page(queries: Queries | None, replaced: Collection[str]) -> tuple[int | None, dict[str, Any]]:
    """The rows that each side showed, and the options but for those ``replaced``. The first is None for no page.

    Another table may have columns of these names, so they count only if they hold what a page writes.
    """
    columns = {} if queries is None else {name.casefold(): own for name, own in queries.columns.items()}
    depths = [whole_number(plain_id(str(cell))) or 0 for cell in columns.get("depth", [0])]
    cells = set(map(str, columns.get("options", [""])))
    if not (1 <= min(depths) <= max(depths) <= PAGE and all(cell.startswith("{") for cell in cells)):
        return None, {}
    try:
        pages = [
            {name: value for name, value in json.loads(cell).items() if name not in replaced}
            for cell in cells
        ]
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The queries' column 'options' is not the JSON that a page writes: {error}."
        ) from error
    if any(each != pages[0] for each in pages):
        raise InputError(
            "These queries come from pages with different options. Measure each page on its own."
        )
    return min(depths), {name: _restored(name, value) for name, value in pages[0].items()}


def _restored(name: str, value: Any) -> Any:
    """A file may come from anyone, so only filters that are data are restored. SQL is code, and is never run."""
    match name, value:
        case _, None:
            raise InputError(f"The page's {name!r} could not be saved with its queries. Give it again.")
        case "settings", _:
            return updated(QuerySettings(), value)
        case "where", str():
            raise InputError(
                f"These queries were saved with the filter {value!r:.300}. SQL from a file is never run: read it, and "
                "give it again with where= (--where)."
            )
        case "where", _ if not isinstance(value, dict):
            try:
                return filter_from_json(value)
            except InputError as error:
                raise InputError(
                    f"Cannot read the saved filter, so give it again with where=. {error}"
                ) from error
    return value

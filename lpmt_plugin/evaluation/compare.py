"""``compare``: does reranking help, when nobody has judged anything yet?"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from xxhash import xxh3_64_hexdigest

from lpmt_plugin._util.arrays import Array, row_blocks
from lpmt_plugin._util.executor import Progress
from lpmt_plugin._util.limits import checked_count
from lpmt_plugin.errors import InputError
from lpmt_plugin.index import Index
from lpmt_plugin.indexing.job import reindex
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.query_files import Queries, as_query_set
from lpmt_plugin.pages.cards import Card, CardReader
from lpmt_plugin.pages.rendering import render
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.storage.addresses import StrPath
from lpmt_plugin.store import Store, VectorStore
from lpmt_plugin.stores.first_protocol import as_store
from lpmt_plugin.stores.queries import with_vectors
from lpmt_plugin.stores.saved_filters import SavedFilter
from lpmt_plugin.trials.alignment import copied_rows
from lpmt_plugin.trials.trial import Notes

_KEYS = ("1234567890", "qwertyuiop")
_MOST_SHOWN = 500
_TRIES_PER_SHOWN = 20
"""At most this many queries are run for each that the page is to show."""


@dataclass(frozen=True)
class Comparison:
    """``html`` is the page. Of the queries that were run, ``differing`` are on it, and ``unchanged`` are not."""

    html: str = field(repr=False)
    differing: int
    unchanged: int
    notes: list[str]


class _Query(NamedTuple):
    id: str
    vector: Array
    text: str | None
    row: int | str | None  # the stored row that it is


def compare(
    store: Store | VectorStore,
    index: StrPath | Index | None = None,
    *,
    queries: Any = None,
    columns: Sequence[str] | None = None,
    image_columns: Sequence[str] = (),
    row_file: StrPath | None = None,
    k: int = 5,
    max_queries: int = 50,
    where: Any = None,
    settings: QuerySettings | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Make a page on which a person judges plain and reranked results blind. Nothing is written.

    Queries are run in random order until ``max_queries`` of them have differed in their top k.

    Args:
        index: the one to rerank with. Without it, a temporary one is built with the default settings.
        queries: as for ``evaluate``. Stored rows by default, each left out of its own results.
        columns: those to show as text; the first three that hold text by default.
        image_columns: those that hold an image's bytes, its data URL or its file's path.
        row_file: a table keyed by id that holds these columns, for a store that has none.
        where: a filter for every query: a list of ``Condition``, or one in the store's own form. It is saved
            with the queries.
        seed: decides the sample and the sides. The same page keeps its marks when it is made again.
    """
    check_kinds(None, settings)
    k, most = (
        checked_count("k", k, 1, len(_KEYS[0])),
        checked_count("max_queries", max_queries, 1, _MOST_SHOWN),
    )
    store, random = as_store(store), np.random.default_rng(checked_count("seed", seed, 0, 2**63))
    reader = CardReader(store, columns, image_columns, row_file)
    where, filter_text, is_filter_saved = SavedFilter.of(where, store)
    given = (
        None
        if queries is None
        else as_query_set(queries, store.dimension, vector_column=store.options.get("vector_column"))
    )
    if given is not None and len(set(given.ids)) < len(given.ids):
        raise InputError(
            "Two queries have the same id, so their judgements could not be told apart. Give each its own."
        )
    with ExitStack() as stack:
        if index is None:
            index = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            reindex(store, index, progress=progress)
        searcher = Searcher(store, index, settings=settings)
        searcher.catch_up()
        view, space, cases, unchanged = store.view(), searcher.index._contents.collection.space, [], 0
        for query in _in_random_order(searcher, store, given, _TRIES_PER_SHOWN * most, random):
            own = [] if query.row is None else [query.row]
            reranked = searcher.search(query.vector, k, where, exclude=own or None).ids.tolist()
            found = view.search(space.for_store(query.vector), k + len(own), where).rows.ids.tolist()
            if (plain := [id_ for id_ in found if id_ not in own][:k]) == reranked:
                unchanged += 1
            else:
                cases.append((query, plain, reranked))
            if len(cases) == most:
                break
    cards = reader.read(
        [id_ for query, *sides in cases for id_ in (query.row, *sides[0], *sides[1]) if id_ is not None]
    )
    notes, filled = Notes(), {name for card in cards.values() for name, _ in card.texts}
    if given is not None:
        notes.count_of(
            sum(query.row is not None for query, *_ in cases),
            "Queries that are stored rows, and are left out of their own results",
        )
    if cards and not any(card.images for card in cards.values()):
        if image_columns:
            notes.append(
                "None of the images could be read. A path must be absolute, or start at the current folder."
            )
        elif not filled:
            notes.append(
                "The page shows only ids. Name columns to show, with a row file if the store has none."
            )
        elif not isinstance(columns, str) and (
            empty := [name for name in columns or () if name not in filled]
        ):
            notes.append(f"No row on the page has a value in {', '.join(empty)}. Check the names.")
    if any(query.text is None and query.row is None for query, *_ in cases):
        notes.append("The page shows only the queries' ids. Add a 'text' column to their file.")
    if not is_filter_saved:
        notes.append(
            "This filter cannot be saved with the queries, so evaluate and tune will refuse the saved files "
            "without it. A list of Condition can be saved."
        )
    page = _page(cases, cards, k, filter_text, unchanged, random)
    return Comparison(page, len(cases), unchanged, list(notes))


def _in_random_order(
    searcher: Searcher, store: Store, given: Queries | None, most: int, random: np.random.Generator
) -> Iterator[_Query]:
    """A text is embedded, and a row is read, only when its turn comes."""
    contents = searcher._current().live.snapshot.walker.contents
    if len(contents) == 0:
        raise InputError("The index has no rows, so there is nothing to compare.")
    if given is None:
        for id_ in contents.ids_of(random.permutation(contents.live_rows())[:most]).tolist():
            row = store.view().fetch(as_ids([id_]), vectors=True)
            if row.vectors is not None and len(row.ids) and row.vectors[0].any():
                yield _Query(str(id_), row.vectors[0], None, id_)
        return
    order, collection = random.permutation(len(given.ids))[:most], contents.collection
    for start, stop in row_blocks(len(order), 50):
        part = with_vectors(given.take(order[start:stop]), store)
        assert part.vectors is not None
        rows = copied_rows(collection, part.ids, collection.space.prepare_queries(part.vectors))
        for i, row in enumerate(rows.tolist()):
            yield _Query(
                part.ids[i],
                part.vectors[i],
                part.texts[i] if part.texts else None,
                None if row < 0 else collection.id_of(row),
            )


def _page(
    cases: Sequence[tuple[_Query, list[Any], list[Any]]],
    cards: dict[int | str, Card],
    k: int,
    filter_text: str,
    unchanged: int,
    random: np.random.Generator,
) -> str:
    """The reranked rows are on each side equally often."""
    shown, described = [], []
    for (query, *sides), place in zip(
        cases, random.permutation(np.arange(len(cases)) % 2).tolist(), strict=True
    ):
        sides = sides if place else sides[::-1]
        card = (
            cards[query.row]
            if query.row is not None and not query.text
            else Card.of_query(query.id, query.text)
        )
        shown.append({"query": card, "sides": [[cards[id_] for id_ in side] for side in sides]})
        record = {
            "id": query.id,
            "vector": query.vector.tolist(),
            **({"text": query.text} if query.text else {}),
            "depth": k,
            "filter": filter_text,
        }
        described.append(
            {"query": record, "sides": [list(map(str, side)) for side in sides], "reranked": place}
        )
    comparison = {
        "name": f"lpmt-compare-{xxh3_64_hexdigest(json.dumps(described).encode())}",
        "k": k,
        "unchanged": unchanged,
        "quantiles": stats.t.ppf(0.975, np.arange(1, len(cases))).tolist(),
        "cases": described,
    }
    return render("compare.html", "compare.js", cases=shown, comparison=comparison, k=k, keys=_KEYS)

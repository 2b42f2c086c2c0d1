"""``compare``: does reranking help, when nobody has judged anything yet?"""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from lpmt_plugin.build.job import reindex
from lpmt_plugin.contents.contents import Contents
from lpmt_plugin.embedding import Embed
from lpmt_plugin.errors import InputError
from lpmt_plugin.evaluation.alignment import copied_rows
from lpmt_plugin.evaluation.pages.cards import CardReader
from lpmt_plugin.evaluation.pages.comparison import ROW_KEYS, Case, comparison_page
from lpmt_plugin.evaluation.query_vectors import with_vectors
from lpmt_plugin.evaluation.saved_options import written_options
from lpmt_plugin.evaluation.search_options import SearchOptions, changed, plain_searcher
from lpmt_plugin.index import Index
from lpmt_plugin.index_files.addresses import StrPath
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.query_files import Queries, as_query_set
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.limits import checked_count
from lpmt_plugin.runtime.executor import Progress
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.store import Store, check_store
from lpmt_plugin.trials.trial import Notes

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
    digest: str

    def record(self, depth: int, options: Mapping[str, Any]) -> dict[str, Any]:
        text = {"text": self.text} if self.text else {}
        return {
            "id": self.id,
            "vector": self.vector.tolist(),
            **text,
            "depth": depth,
            "options": json.dumps(options),
        }


class _Rankings(NamedTuple):
    query: _Query
    plain: list[int | str]
    reranked: list[int | str]


def compare(
    store: Store,
    index: StrPath | Index | None = None,
    *,
    queries: Any = None,
    embed: Embed | None = None,
    check_embed: bool = True,
    columns: Sequence[str] | None = None,
    image_columns: Sequence[str] = (),
    row_file: StrPath | None = None,
    k: int = 5,
    max_queries: int = 50,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Make a page on which a person judges plain and reranked results blind. Nothing is written.

    Queries are run in random order until ``max_queries`` of them have differed in their top k.

    Args:
        index: the one to rerank with. Without it, a temporary one is built with the default settings.
        queries: as for ``evaluate``. Stored rows by default, each left out of its own results.
            If they have texts and the index has text, the reranked side is a hybrid search.
        embed, check_embed: the model for queries that are texts, as for ``Searcher``.
        columns: those to show as text; the first three that hold text by default.
        image_columns: those that hold an image's bytes, its data URL or its file's path.
        row_file: a table keyed by id that holds these columns, for a store that has none.
        seed: decides the sample and the sides. With the same seed, a larger ``max_queries`` adds queries to the end.
        options: any of ``Searcher.search`` that decide a ranking, such as ``where``, ``goal``, ``settings`` or
            ``group_by``. The plain side gets all but a scorer, and they are saved with the queries.
    """
    k = checked_count("k", k, 1, len(ROW_KEYS[0]))
    most = checked_count("max_queries", max_queries, 1, _MOST_SHOWN)
    seed = checked_count("seed", seed, 0, 2**63)
    check_store(store)
    reader = CardReader(store, columns, image_columns, row_file)
    if index is not None and not isinstance(index, Index):
        index = Index.load(index)
    checked = SearchOptions(store, options, index is not None and index.has_text)
    written = written_options(checked.given, store)
    given = None if queries is None else _with_distinct_ids(queries, store)
    with ExitStack() as stack:
        if index is None:
            index = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            reindex(store, index, progress=progress)
        searcher = Searcher(store, index, embed=embed, check_embed=check_embed, expect_writes=False)
        searcher.catch_up()
        sample = _in_random_order(searcher.index.contents, store, given, embed, _TRIES_PER_SHOWN * most, seed)
        differing, unchanged = _run(sample, searcher, k, checked, most)

    asked = [each.query for each in differing]
    shown = list(dict.fromkeys(id_ for each in differing for id_ in each.plain + each.reranked))
    cards = reader.read(shown)
    texts: dict[int | str, str] = {query.id: query.text or "" for query in asked}
    rows: dict[int | str, int | str] = {query.id: query.row for query in asked if query.row is not None}
    query_cards = reader.read_queries(list(texts), texts, rows)
    cases = [
        Case(query.record(k, written), query.digest, query_cards[query.id], plain, reranked)
        for query, plain, reranked in differing
    ]
    page = comparison_page(cases, cards, _row_digests(store, shown), k, unchanged, seed)

    notes = Notes()
    if given is not None:
        notes.count_of(len(rows), "Queries that are stored rows, and are left out of their own results")
    if asked:
        is_learned = searcher.index.contents.has_learned_from(np.array([query.vector for query in asked]))
        notes.count_of(
            is_learned.sum(), "Queries that the index has learned from, which flatter the reranked side"
        )
    notes.extend(reader.notes_on(list(cards.values())))
    if any(query.text is None and query.row is None for query in asked):
        notes.append("The page shows only the queries' ids. Add a 'text' column to their file.")
    notes.extend(
        f"{name}= cannot be saved with the queries, so evaluate and tune will refuse the saved files without it. "
        "Plain values and conditions can be saved."
        for name, value in written.items()
        if value is None
    )
    return Comparison(page, len(cases), unchanged, list(notes))


def _with_distinct_ids(queries: Any, store: Store) -> Queries:
    given = as_query_set(queries, store.dimension, vector_column=store.options.get("vector_column"))
    if len(set(given.ids)) < len(given.ids):
        raise InputError(
            "Two queries have the same id, so their judgements could not be told apart. Give each its own."
        )
    return given


def _run(
    queries: Iterable[_Query], searcher: Searcher, k: int, options: SearchOptions, most: int
) -> tuple[list[_Rankings], int]:
    """The first ``most`` queries whose top k reranking changes, and how many it left unchanged on the way."""
    without_index = plain_searcher(searcher.store)
    settings = options.query_settings(searcher.index.query_settings)
    differing = []
    unchanged = 0
    for query in queries:
        own = options.for_query(query.text, query.row)
        reranked = searcher.search(query.vector, k, settings=settings, **own).ids.tolist()
        plain = without_index.search(query.vector, k, **changed(own, options.plain)).ids.tolist()
        if plain == reranked:
            unchanged += 1
        else:
            differing.append(_Rankings(query, plain, reranked))
        if len(differing) == most:
            break
    return differing, unchanged


def _in_random_order(
    contents: Contents, store: Store, given: Queries | None, embed: Embed | None, most: int, seed: int
) -> Iterator[_Query]:
    """A text is embedded, and a row is read, only when its turn comes."""
    if len(contents) == 0:
        raise InputError("The index has no rows, so there is nothing to compare.")
    if given is None:
        ids = contents.ids_of(contents.live_rows())
        for id_ in ids[_sample(map(str, ids), most, seed)].tolist():
            row = store.view().fetch(as_ids([id_]), vectors=True)
            if row.vectors is not None and len(row.ids) and row.vectors[0].any():
                yield _Query(str(id_), row.vectors[0], None, id_, _digest(str(id_), None, row.vectors[0]))
        return
    digests = [
        _digest(
            id_ if given.has_ids else None,
            given.texts[i] if given.texts else None,
            None if given.vectors is None else given.vectors[i],
        )
        for i, id_ in enumerate(given.ids)
    ]
    order = _sample(digests, most, seed)
    collection = contents.collection
    for start, stop in row_blocks(len(order), 50):
        part = with_vectors(given.take(order[start:stop]), store, embed)
        assert part.vectors is not None
        rows = copied_rows(collection, part.ids, collection.space.prepare_queries(part.vectors))
        for i, row in enumerate(rows.tolist()):
            yield _Query(
                part.ids[i],
                part.vectors[i],
                part.texts[i] if part.texts else None,
                None if row < 0 else collection.id_of(row),
                digests[order[start + i]],
            )


def _sample(names: Iterable[str], most: int, seed: int) -> Array:
    """The positions of ``most`` names, ordered by a seeded hash. Unlike a shuffle's, that order outlasts new names."""
    hashes = (xxh3_64_intdigest(name.encode(errors="replace"), seed) for name in names)
    return np.argsort(np.fromiter(hashes, np.uint64), kind="stable")[:most]


def _digest(id_: str | None, text: str | None, vector: Array | None) -> str:
    """What the browser knows a query or a row by. An id alone could name something else on another page."""
    values = b"" if vector is None else np.asarray(vector, np.float32).tobytes()
    return xxh3_64_hexdigest(json.dumps([id_, text]).encode() + values)


def _row_digests(store: Store, ids: list[int | str]) -> dict[int | str, str]:
    if not ids:
        return {}
    rows = store.view().fetch(as_ids(ids), vectors=True)
    vectors = {} if rows.vectors is None else dict(zip(rows.ids.tolist(), rows.vectors, strict=True))
    return {id_: _digest(str(id_), None, vectors.get(id_)) for id_ in ids}

"""A Chroma collection as a store."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import chromadb
import httpx
import numpy as np
from chromadb.errors import ChromaError, InvalidArgumentError

from lpmt_adapters.chroma.filters import ChromaFilter, compile_conditions
from lpmt_adapters.support.columns import require_columns
from lpmt_adapters.support.exact import exact_search
from lpmt_plugin import InputError, LPMTError, StoreUnavailableError
from lpmt_plugin.extension import Array, as_matrix, check_dimension, loose_table, row_blocks
from lpmt_plugin.store import (
    Condition,
    Matches,
    Rows,
    Store,
    StoreOptions,
    StoreView,
    checked_metric,
    default_convention,
    matches_of,
)

_METRICS = {"cosine": "cosine", "ip": "dot", "l2": "l2"}
_PAGE = 4096


class ChromaStore(Store):
    """Wraps one collection. A filter is Chroma's ``where``, or a ``ChromaFilter``.

    The columns are the keys of the metadata, ``#metadata`` for all of them as JSON, and ``#document``. Unless a key
    has that name, ``document`` is the text too. Chroma has no cheap sign of a write, so every query checks its rows.
    """

    def __init__(self, collection: Any, metric: str | None = None) -> None:
        if not isinstance(collection, chromadb.Collection):
            raise InputError(
                f"Expected a collection of a synchronous Chroma client; got {type(collection).__name__}."
            )
        with _own_errors():
            first = collection.get(limit=1, include=["embeddings"])["embeddings"]
        if first is None or len(first) == 0:
            raise InputError(
                f"The collection {collection.name} is empty, so its dimension is unknown. Add rows first."
            )
        self.collection, self.dimension = collection, check_dimension(len(first[0]))
        described = collection.configuration_json
        self._may_have_another_model = (described.get("embedding_function") or {}).get("name") == "default"
        self.metric = checked_metric(metric, _METRICS[(described.get("hnsw") or described["spann"])["space"]])
        self.convention, self.options = (
            default_convention(self.metric),
            {"table": collection.name, "metric": self.metric},
        )

    def view(self) -> StoreView:
        return _View(self)

    def embed(self, text: str) -> Any:
        try:
            if self._may_have_another_model:
                self._check_the_default_model()
            return self.collection._embed(input=[text], is_query=True)[0]
        except ValueError as error:
            raise InputError(f"Chroma cannot embed the text: {error}") from error

    def _check_the_default_model(self) -> None:
        """A collection has Chroma's default model unless it was given another, even if its vectors were given too."""
        row: Any = self.collection.get(limit=1, include=["documents", "embeddings"])
        made = self.collection._embed(input=row["documents"]) if any(row["documents"]) else np.empty((1, 0))
        if np.shape(made) != np.shape(row["embeddings"]) or not np.allclose(
            made, row["embeddings"], atol=0.02
        ):
            raise ValueError(
                "its default embedding function did not make these rows. Give the query as a vector."
            )
        self._may_have_another_model = False


class _View(StoreView):
    """Chroma has no snapshots, so each call reads the collection as it is then."""

    def __init__(self, store: ChromaStore) -> None:
        self._store, self._collection = store, store.collection

    def count(self) -> int:
        with _own_errors():
            return self._collection.count()

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        # Pages by offset would skip rows if one was deleted meanwhile, so the ids are listed first.
        with _own_errors():
            ids = np.array(self._collection.get(include=[])["ids"], object)
        seen = {"id", "document", "#document", "#metadata"}
        for start, stop in row_blocks(len(ids), _PAGE):
            found = self._get(ids[start:stop].tolist(), ChromaFilter(), columns, vectors=True)
            seen.update(key for metadata in found["metadatas"] for key in metadata or ())
            yield self._rows(found, columns, vectors=True)
        require_columns(columns, sorted(seen), f"the collection {self._collection.name}")

    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        if (where := ChromaFilter.of(where)).ids is not None:
            allowed = self.fetch(np.array(sorted(where.ids), object), where, vectors=True)
            return matches_of(self, exact_search([allowed], query, k, self._store.metric), columns, vectors)
        wanted: Any = ["distances", *_included(columns, vectors)]
        with _own_errors():
            count = k + len(where.excluded_ids)
            found: Any = self._collection.query(
                [query.tolist()], n_results=count, include=wanted, **where.arguments()
            )
        found = {name: found[name][0] for name in ("ids", *wanted)}
        kept = np.flatnonzero([where.allows(id_) for id_ in found["ids"]])[:k]
        return Matches(self._rows(found, columns, vectors).take(kept), np.array(found["distances"])[kept])

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        where = ChromaFilter.of(where)
        allowed = [id_ for id_ in dict.fromkeys(ids.tolist()) if isinstance(id_, str) and where.allows(id_)]
        found = self._get(allowed, where, ["document"] if columns is None else columns, vectors)
        if columns is None:
            columns = list(
                dict.fromkeys(["document", *(key for each in found["metadatas"] for key in each or ())])
            )
        return self._rows(found, columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> ChromaFilter:
        return compile_conditions(conditions)

    def _get(
        self, ids: list[str], where: ChromaFilter, columns: Sequence[str], vectors: bool
    ) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {name: [] for name in ("ids", "documents", "metadatas", "embeddings")}
        wanted = _included(columns, vectors)
        for start, stop in row_blocks(len(ids), _PAGE):
            with _own_errors():
                page: Any = self._collection.get(ids[start:stop], include=wanted, **where.arguments())
            for name in ("ids", *wanted):
                found[name].extend(page[name])
        return found

    def _rows(self, found: dict[str, Any], columns: Sequence[str], vectors: bool) -> Rows:
        def cells(name: str) -> list[Any]:
            if name in ("id", "#document"):
                return found["ids" if name == "id" else "documents"]
            keyed = [each or {} for each in found["metadatas"]]
            defaults = found["documents"] if name == "document" else [None] * len(keyed)
            return list(
                map(json.dumps, keyed)
                if name == "#metadata"
                else map(dict.get, keyed, repeat(name), defaults)
            )

        matrix = as_matrix(found["embeddings"], self._store.dimension)[0] if vectors else None
        table = loose_table({name: cells(name) for name in columns}) if columns else None
        return Rows(np.array(found["ids"], object), matrix, None, table)


def _included(columns: Sequence[str], vectors: bool) -> Any:
    has_text, has_keys = bool({"document", "#document"} & {*columns}), bool({*columns} - {"id", "#document"})
    return ["embeddings"] * vectors + ["documents"] * has_text + ["metadatas"] * has_keys


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except (InvalidArgumentError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Chroma refused the query or its filter: {error}") from error
    except Exception as error:
        # Over HTTP, the client raises a bare Exception for an answer that it does not know.
        if not (isinstance(error, ChromaError | httpx.HTTPError) or type(error) is Exception):
            raise
        raise StoreUnavailableError(f"Chroma did not answer: {error}") from error


def open_store(address: str, options: StoreOptions) -> Store:
    """Open a folder, ``chroma://host:8000`` or ``chroma+https://host``. A token comes from CHROMA_API_KEY."""
    settings, token = chromadb.Settings(anonymized_telemetry=False), os.environ.get("CHROMA_API_KEY")
    if "://" not in address and not (Path(address) / "chroma.sqlite3").is_file():
        raise InputError(f"There is no Chroma folder at {address}. Check the path.")
    if "://" in address and not re.fullmatch(r"chroma(\+https?)?://[^@/]+/?", address):
        raise InputError("Write a Chroma server's address as chroma://HOST:PORT or chroma+https://HOST.")
    try:
        with _own_errors():
            if "://" in address:
                url = httpx.URL(re.sub(r"^chroma\+", "", re.sub("^chroma:", "http:", address)))
                secure, headers = url.scheme == "https", {"x-chroma-token": token} if token else None
                client = chromadb.HttpClient(
                    url.host, url.port or (443 if secure else 8000), secure, headers, settings
                )
            else:
                client = chromadb.PersistentClient(address, settings)
            names = [each.name for each in client.list_collections()]
    except (LPMTError, httpx.InvalidURL) as error:
        raise StoreUnavailableError(f"Cannot open Chroma at {address}: {error.__cause__ or error}") from error
    if (name := options.table or (names[0] if len(names) == 1 else None)) not in names:
        raise InputError(
            f"Name a Chroma collection with --table. Those that exist: {', '.join(names) or 'none'}."
        )
    with _own_errors():
        collection = client.get_collection(name, embedding_function=None)
    return ChromaStore(collection, options.metric)

"""A Chroma collection as a store."""

import os
import re
from copy import copy
from pathlib import Path
from typing import Any

import chromadb
import httpx

from lpmt_adapters.chroma.calls import NamedCollection, claim_the_embedded_engine, own_errors, space_of
from lpmt_adapters.chroma.embedding import check_default_model
from lpmt_adapters.chroma.versions import EmbeddedWrites
from lpmt_adapters.chroma.view import ChromaView
from lpmt_plugin import InputError, LPMTError, StoreUnavailableError
from lpmt_plugin.extension import check_dimension
from lpmt_plugin.store import Store, StoreOptions, StoreView, checked_metric, default_convention

_METRICS = {"cosine": "cosine", "ip": "dot", "l2": "l2"}


class ChromaStore(Store):
    """Wraps one collection, and any that later takes its name. A filter is Chroma's ``where``, or a ``ChromaFilter``.

    The columns are the keys of the metadata, ``#metadata`` for all of them as JSON, ``#id`` and ``#document``. Unless a
    key has the name, ``id`` and ``document`` are the last two. A Chroma server gives no sign of a write, so there every
    query checks its rows.
    """

    def __init__(self, collection: Any, metric: str | None = None) -> None:
        if not isinstance(collection, chromadb.Collection):
            raise InputError(
                f"Expected a collection of a synchronous Chroma client; got {type(collection).__name__}."
            )
        self._named = NamedCollection(collection)
        first = self._named.call("get", limit=1, include=["embeddings"])["embeddings"]
        if first is None or len(first) == 0:
            raise InputError(
                f"The collection {collection.name} is empty, so its dimension is unknown. Add rows first."
            )
        self.dimension = check_dimension(len(first[0]))
        self.metric = checked_metric(metric, _METRICS[space_of(collection)])
        self.convention = default_convention(self.metric)
        self.options = {"table": collection.name, "metric": self.metric}
        self._writes = EmbeddedWrites.of(collection)
        self._view = ChromaView(self._named, self.dimension, self.metric)
        self._checked_id: object = None
        """That of the collection whose embedding function is known to be safe to call."""

    @property
    def collection(self) -> Any:
        return self._named.latest

    def view(self) -> StoreView:
        view = copy(self._view)
        if self._writes is not None:
            view.version = self._writes.version()
            view.durable = self._writes.is_durable
        return view

    def embed(self, text: str) -> Any:
        collection = self.collection
        try:
            if self._checked_id != collection.id:
                check_default_model(self._named)
                self._checked_id = collection.id
            return collection._embed(input=[text], is_query=True)[0]
        except ValueError as error:
            raise InputError(f"Chroma cannot embed the text: {error}") from error


def open_store(address: str, options: StoreOptions) -> Store:
    """Open a folder, ``chroma://host:8000`` or ``chroma+https://host``. A token comes from CHROMA_API_KEY."""
    settings, token = chromadb.Settings(anonymized_telemetry=False), os.environ.get("CHROMA_API_KEY")
    if "://" not in address and not (Path(address) / "chroma.sqlite3").is_file():
        raise InputError(f"There is no Chroma folder at {address}. Check the path.")
    if "://" in address and not re.fullmatch(r"chroma(\+https?)?://[^@/]+/?", address):
        raise InputError("Write a Chroma server's address as chroma://HOST:PORT or chroma+https://HOST.")
    try:
        with own_errors():
            if "://" in address:
                url = httpx.URL(re.sub(r"^chroma\+", "", re.sub("^chroma:", "http:", address)))
                secure, headers = url.scheme == "https", {"x-chroma-token": token} if token else None
                client = chromadb.HttpClient(
                    url.host, url.port or (443 if secure else 8000), secure, headers, settings
                )
            else:
                claim_the_embedded_engine()
                client = chromadb.PersistentClient(address, settings)
            names = [each.name for each in client.list_collections()]
    except (LPMTError, httpx.InvalidURL) as error:
        raise StoreUnavailableError(f"Cannot open Chroma at {address}: {error.__cause__ or error}") from error
    if (name := options.table or (names[0] if len(names) == 1 else None)) not in names:
        raise InputError(
            f"Name a Chroma collection with --table. Those that exist: {', '.join(names) or 'none'}."
        )
    with own_errors():
        collection = client.get_collection(name, embedding_function=None)
    return ChromaStore(collection, options.metric)

"""Answers requests from a store and an index, or from an index alone."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from lpmt_plugin._util.tables import take
from lpmt_plugin.errors import InputError
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.vectors import as_vector
from lpmt_plugin.searcher import Searcher
from lpmt_plugin.server.schemas import LIMITS, RankingOptions, RerankOptions, RerankQuery, SearchOptions
from lpmt_plugin.settings import QuerySettings, updated
from lpmt_plugin.storage import format as index_format
from lpmt_plugin.storage.watching import GenerationWatcher
from lpmt_plugin.store import Condition, Store, VectorStore


def _settings(index: Index, options: RankingOptions) -> QuerySettings | None:
    return options.goal and updated(index.query_settings, {"goal": options.goal})


class Service:
    """Every method blocks, and is safe to call from many threads."""

    def __init__(self, store: Store | VectorStore | None, path: Path) -> None:
        self._searcher = None if store is None else Searcher(store, path)
        # Reranking follows the index by itself, so that it goes on while the store is down.
        self._watcher = GenerationWatcher(path, Index)

    def warm(self) -> None:
        """Run every kernel that a request can reach, so that none is compiled while a client waits."""
        index = self._watcher.current()
        if len(index) == 0:
            return
        contents = index._contents
        rows = contents.live_rows()[:8]
        ids, vectors = (
            contents.ids_of(rows),
            contents.collection.space.restore(take(contents.vectors, contents.nodes_of(rows))),
        )
        for given, expand, explain in product(
            (None, np.roll(vectors, 1, axis=1)), (False, True), (False, True)
        ):
            index.rerank(
                vectors[0],
                ids,
                expand=expand,
                candidate_vectors=given,
                settings=QuerySettings(),
                explain=explain,
            )
        if self._searcher is not None:
            self._searcher.search(vectors[0], exclude=ids[:1])

    def search(self, vectors: list[list[float]], options: SearchOptions) -> list[list[dict[str, Any]]]:
        if (searcher := self._searcher) is None:
            raise InputError("This server was started without a store, so it cannot search. Use /v1/rerank.")
        conditions = [Condition(each.column, each.operator, each.value) for each in options.filter]
        queries = [as_vector(vector, searcher.store.dimension)[0] for vector in vectors]
        found = searcher.search_batch(
            queries,
            options.k,
            searcher.store.compile_filter(conditions) if conditions else None,
            columns=options.columns,
            exclude=options.exclude or None,
            offset=options.offset,
            settings=_settings(searcher.index, options),
            explain=options.explain,
            group_by=options.group_by,
            group_size=options.group_size,
            threads=1,
        )
        return [hits.to_list() for hits in found]

    def rerank(self, queries: list[RerankQuery], options: RerankOptions) -> list[list[dict[str, Any]]]:
        index = self._watcher.current()
        shared: dict[str, Any] = options.model_dump(include={"k", "expand", "explain"}) | {
            "settings": _settings(index, options)
        }
        return [
            index.rerank(
                each.vector, each.candidate_ids, candidate_vectors=each.candidate_vectors, **shared
            ).to_list()
            for each in queries
        ]

    def check_store(self) -> None:
        """Raises ``StoreUnavailableError`` if the store does not answer."""
        if self._searcher is not None and self._searcher.store.token() is None:
            self._searcher.store.count()

    def info(self) -> dict[str, Any]:
        self._watcher.current()
        return {
            **index_format.summary(self._watcher.manifest),
            "can_search": self._searcher is not None,
            "limits": LIMITS,
        }

"""The public names for writing an adapter or a hook, beside those of ``lpmt_plugin.store``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lpmt_plugin._util.arrays import Array, evenly_spaced, row_blocks, smallest
from lpmt_plugin._util.limits import MAX_K, checked_count
from lpmt_plugin.ann.hnsw import HnswCopy, ProximityGraph, record_type
from lpmt_plugin.errors import needs_extra
from lpmt_plugin.index import Index
from lpmt_plugin.inputs.columns import arrow_numbers, loose_table, take_rows
from lpmt_plugin.inputs.ids import (
    NO_IDS,
    as_ids,
    canonical_uuids,
    ids_for,
    ids_of_type,
    join_ids,
    positions_in,
)
from lpmt_plugin.inputs.query_files import load_npy
from lpmt_plugin.inputs.tables import missing_column, read_parquet
from lpmt_plugin.inputs.vectors import arrow_width, as_matrix, as_queries, as_vector, check_dimension
from lpmt_plugin.model.id_table import IdTable, sort_ids
from lpmt_plugin.query.collapsing import GroupBy, Grouping
from lpmt_plugin.settings import QuerySettings, check_kinds
from lpmt_plugin.storage.locations import StrPath, index_folder
from lpmt_plugin.storage.watching import GenerationWatcher
from lpmt_plugin.store import Rows

__all__ = [
    "MAX_K",
    "NO_IDS",
    "Array",
    "GroupBy",
    "Grouping",
    "HnswCopy",
    "IdTable",
    "ProximityGraph",
    "ResultOrder",
    "StrPath",
    "arrow_numbers",
    "arrow_width",
    "as_ids",
    "as_matrix",
    "as_queries",
    "as_vector",
    "canonical_uuids",
    "check_dimension",
    "checked_count",
    "evenly_spaced",
    "ids_for",
    "ids_of_type",
    "join_ids",
    "load_npy",
    "loose_table",
    "missing_column",
    "needs_extra",
    "positions_in",
    "read_parquet",
    "record_type",
    "row_blocks",
    "smallest",
    "sort_ids",
    "take_rows",
]


class ResultOrder:
    """Reorders the result list of a store's own search, as a hook must. It is safe to share between threads.

    Args:
        index: an ``Index``, or its folder, whose new generations are then taken up as they appear.
    """

    def __init__(self, index: Index | StrPath) -> None:
        given = self._given = index if isinstance(index, Index) else index_folder(index).absolute()
        self._current = (
            (lambda: given) if isinstance(given, Index) else GenerationWatcher(given, Index).current
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultOrder, (self._given,)

    @property
    def index(self) -> Index:
        return self._current()

    @property
    def store_options(self) -> Mapping[str, str]:
        """The options of the store that was indexed, such as its id column."""
        return self._current()._contents.source.options

    def __call__(
        self, query: Array, results: Rows, settings: QuerySettings | None = None, k: int | None = None
    ) -> tuple[Array, Array]:
        """The positions of the best k of ``results``, or of all, and their ascending scores.

        ``results`` are in the store's order, with or without vectors. A row that the index does not know keeps its
        place. Rows that repeat an id stay together, and a row whose vector cannot be searched goes last.
        """
        check_kinds(None, settings)
        index = self._current()
        hits = index._rank(index._walker.prepare(query[None])[0], results, k, settings)
        ranks = positions_in(hits.ids, results.ids)
        ranks[ranks < 0] = len(hits)
        order = ranks.argsort(kind="stable")[:k]
        return order, np.append(hits.distances, np.float32(np.inf))[ranks[order]]

"""The public names for writing an adapter or a hook, beside those of ``lpmt_plugin.store``."""

from lpmt_plugin.ann.hnsw import HnswCopy, ProximityGraph, record_type
from lpmt_plugin.build.job import ReindexReport
from lpmt_plugin.contents.id_table import IdTable, sort_ids
from lpmt_plugin.errors import ForeignIndexError, NoIndexError, needs_extra
from lpmt_plugin.index_files.addresses import StrPath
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
from lpmt_plugin.inputs.matrix_files import read_matrix
from lpmt_plugin.inputs.parquet import find_shards, read_parquet
from lpmt_plugin.inputs.tables import missing_column
from lpmt_plugin.inputs.vectors import arrow_width, as_matrix, as_queries, as_vector, check_dimension
from lpmt_plugin.kernels.arrays import Array, evenly_spaced, row_blocks, smallest
from lpmt_plugin.limits import MAX_K, checked_count
from lpmt_plugin.query.grouping import DerivedKey, GroupBy, Grouping
from lpmt_plugin.result_order import ResultOrder
from lpmt_plugin.runtime.forking import DELAY_FORKS, ForkDelay, ForkSafeLock, ProcessBound, after_fork

__all__ = [
    "DELAY_FORKS",
    "MAX_K",
    "NO_IDS",
    "Array",
    "DerivedKey",
    "ForeignIndexError",
    "ForkDelay",
    "ForkSafeLock",
    "GroupBy",
    "Grouping",
    "HnswCopy",
    "IdTable",
    "NoIndexError",
    "ProcessBound",
    "ProximityGraph",
    "ReindexReport",
    "ResultOrder",
    "StrPath",
    "after_fork",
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
    "find_shards",
    "ids_for",
    "ids_of_type",
    "join_ids",
    "loose_table",
    "missing_column",
    "needs_extra",
    "positions_in",
    "read_matrix",
    "read_parquet",
    "record_type",
    "row_blocks",
    "smallest",
    "sort_ids",
    "take_rows",
]

"""The helpers that several adapters use, beside ``lpmt_plugin.store``. adapters/README.md describes them."""

from lpmt_plugin.build.job import ReindexReport
from lpmt_plugin.contents.id_table import sort_ids
from lpmt_plugin.errors import needs_extra
from lpmt_plugin.index_files.addresses import StrPath
from lpmt_plugin.inputs.columns import loose_table
from lpmt_plugin.inputs.ids import as_ids, canonical_uuids, ids_for, ids_of_type
from lpmt_plugin.inputs.matrix_files import read_matrix
from lpmt_plugin.inputs.tables import missing_column
from lpmt_plugin.inputs.vectors import as_matrix, as_queries, check_dimension
from lpmt_plugin.kernels.arrays import Array, row_blocks
from lpmt_plugin.limits import MAX_K, checked_count
from lpmt_plugin.query.grouping import GroupBy
from lpmt_plugin.result_order import ResultOrder, Results
from lpmt_plugin.runtime.forking import ForkSafeLock, ProcessBound, after_fork

__all__ = [
    "MAX_K",
    "Array",
    "ForkSafeLock",
    "GroupBy",
    "ProcessBound",
    "ReindexReport",
    "ResultOrder",
    "Results",
    "StrPath",
    "after_fork",
    "as_ids",
    "as_matrix",
    "as_queries",
    "canonical_uuids",
    "check_dimension",
    "checked_count",
    "ids_for",
    "ids_of_type",
    "loose_table",
    "missing_column",
    "needs_extra",
    "read_matrix",
    "row_blocks",
    "sort_ids",
]

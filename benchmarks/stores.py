"""Real stores, as the benchmarks and the tests make them."""

from pathlib import Path
from typing import Any

import hnswlib
import lancedb
import numpy as np
import pyarrow as pa

from lpmt_plugin.kernels.arrays import Array


def hnsw_index(
    vectors: Array, ids: Array | None = None, space: str = "cosine", spare: int = 1000, threads: int = -1
) -> hnswlib.Index:
    """The baseline: M = 16, ef_construction = 200, ef = 64, built on every core by default."""
    index = hnswlib.Index(space, vectors.shape[1])
    index.init_index(len(vectors) + spare, M=16, ef_construction=200)
    if len(vectors):
        index.add_items(vectors, ids, threads)
    index.set_ef(64)
    return index


def arrow_rows(vectors: Array, ids: Any = None, **columns: Any) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(np.ravel(vectors), vectors.shape[1])
    return pa.table({"id": np.arange(len(vectors)) if ids is None else ids, "vector": column, **columns})


def lance_table(folder: Path, vectors: Array, ids: Any = None, **columns: Any) -> Any:
    """The table ``folder/rows.lance``."""
    return lancedb.connect(folder).create_table("rows", arrow_rows(vectors, ids, **columns), mode="overwrite")


def add_indexes(table: Any) -> None:
    """IVF_HNSW_SQ on the vectors, and a B-tree on the ids."""
    table.create_index("vector", config=lancedb.index.HnswSq(distance_type="cosine"))
    table.create_index("id", config=lancedb.index.BTree())

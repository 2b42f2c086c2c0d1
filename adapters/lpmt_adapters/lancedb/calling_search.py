"""What the hook must know about the search that called it.

LanceDB does not tell a reranker the limit, offset, table or BM25 scores, so they are read from the call stack.
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import lancedb
import pyarrow as pa
from lancedb.background_loop import LOOP
from lancedb.query import AsyncQueryBase, LanceQueryBuilder

from lpmt_adapters.lancedb.failures import own_errors
from lpmt_adapters.lancedb.filters import id_test
from lpmt_adapters.lancedb.fragments import TableVersion
from lpmt_adapters.lancedb.handles import follows_latest
from lpmt_adapters.lancedb.layout import ROW_ID
from lpmt_adapters.support.columns import Field, arrow_fields, arrow_vector_column, require_columns
from lpmt_plugin import InputError
from lpmt_plugin.extension import Array, as_ids, as_matrix
from lpmt_plugin.store import Rows

_FRAMEWORK_STORES = ("langchain_community.vectorstores.lancedb", "llama_index.vector_stores.lancedb.base")

_last_versions: WeakKeyDictionary[lancedb.AsyncTable, TableVersion] = WeakKeyDictionary()
"""The version that each table had when it was last asked. Asking adds a sixth to a query."""


class CallingSearch(NamedTuple):
    """The defaults stand for a direct call, with rows that were found earlier."""

    table: lancedb.AsyncTable | None = None
    limit: int | None = None
    offset: int = 0
    only_advances: bool = False
    """Whether the table is known to be on its main branch, and not checked out at an earlier version."""
    text_scores: Mapping[int, float] | None = None
    """In a hybrid search, the BM25 score of each match by its row id. LanceDB hands a reranker only rescaled ones."""

    @staticmethod
    def find() -> "CallingSearch":
        hybrid = None
        for frame in _frames_of("lancedb.query"):
            names = frame.f_locals
            if frame.f_code.co_name == "_combine_hybrid_results":
                hybrid = CallingSearch(limit=names["limit"], offset=names["offset"] or 0)
                if (scores := names["original_scores"]) is not None:
                    row_ids = names["original_score_row_ids"].to_pylist()
                    hybrid = hybrid._replace(text_scores=dict(zip(row_ids, scores.to_pylist(), strict=True)))
            elif isinstance(builder := names.get("self"), LanceQueryBuilder | AsyncQueryBase):
                # A synchronous table wraps an asynchronous one.
                table: Any = getattr(builder._table, "_table", builder._table)
                only_advances = follows_latest(builder._table)
                if hybrid is not None:
                    return hybrid._replace(table=table, only_advances=only_advances)
                query = builder.to_query_object()
                return CallingSearch(table, query.limit, query.offset or 0, only_advances)
        return hybrid or CallingSearch()

    def has_version(self, version: str | None) -> bool:
        """Whether the table is at this version, as ``LanceDBStore`` names it. Only a local table has one."""
        if self.table is None or version is None:
            return False
        try:
            last = _last_versions.get(self.table)
            if last is None or not (self.only_advances and _is_newest(last)):
                with own_errors():
                    address, number = LOOP.run(_address_and_version(self.table))
                last = _last_versions[self.table] = TableVersion.read(Path(address) / "_versions", number)
        except OSError:
            return False
        return last.version == version

    def fetch(self, ids: Array, id_column: str, vector_column: str, dimension: int) -> Rows:
        """Every row that has one of ``ids``, with the vector that it has now."""
        if self.table is None:
            raise InputError(
                f"These results have no column {vector_column!r}, so a row that has changed since the index was "
                "built could not be noticed. Select that column, or pass the reranker to the search's rerank()."
            )
        with own_errors():
            found, vectors = LOOP.run(_ids_and_vectors(self.table, ids, id_column, vector_column))
        return Rows(as_ids(found), *as_matrix(vectors, dimension, "candidate vectors"))


def refuse_framework_store() -> None:
    """Raise if the caller is the constructor of LangChain's or LlamaIndex's LanceDB store."""
    if any(frame.f_code.co_name == "__init__" for frame in _frames_of(*_FRAMEWORK_STORES)):
        raise InputError(
            "A LangChain or LlamaIndex store never calls its reranker= for a vector query, so LPMTReranker would do "
            "nothing there. Leave it out, and wrap the store: LPMTRetriever.from_vectorstore(store, path)."
        )


def _frames_of(*modules: str) -> Iterator[FrameType]:
    """The running calls that belong to these modules, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back


async def _ids_and_vectors(
    table: lancedb.AsyncTable, ids: Array, id_column: str, vector_column: str
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    schema = await table.schema()
    holder = f"the table {table.name}"
    fields = {ROW_ID: Field((ROW_ID,), pa.uint64()), **arrow_fields(schema)}
    require_columns([id_column], fields, holder)
    # The default name stands for the table's only column of vectors, whatever that is called.
    vector_column = arrow_vector_column(None if vector_column == "vector" else vector_column, schema, holder)
    query = table.query().where(id_test(fields[id_column], ids.tolist(), as_expression=False))
    found = await query.select([id_column, vector_column]).to_arrow()
    return found[id_column], found[vector_column]


async def _address_and_version(table: lancedb.AsyncTable) -> tuple[str, int]:
    return await table.uri(), await table.version()


def _is_newest(version: TableVersion) -> bool:
    """A version's file is gone after a clean-up, and has other content if the table was made again."""
    path = version.path
    return not version.next_path.exists() and path.exists() and path.read_bytes() == version.content

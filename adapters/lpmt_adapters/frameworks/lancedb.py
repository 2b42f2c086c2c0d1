"""What the frameworks' LanceDB stores have in common. Both keep the user's keys in the struct ``metadata``."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lpmt_adapters.frameworks.backend import Backend, Restrictions, T
from lpmt_plugin import InputError
from lpmt_plugin.extension import GroupBy
from lpmt_plugin.store import Condition, Store

if TYPE_CHECKING:
    from lpmt_adapters.support.columns import Field


def fields_of(store: Any) -> "Mapping[str, Field]":
    """The columns that a ``LanceDBStore`` has now, with the fields of its structs."""
    return store.view().handle.fields


def metadata_column(store: Store, key: str) -> str:
    """The key of the metadata, or else the table's own column of that name."""
    fields = fields_of(store)
    nested = f"metadata.{key}"
    return key if nested not in fields and (key in fields or "metadata" not in fields) else nested


class LanceDBBackend(Backend[T]):
    def __init__(self, vectorstore: Any, text_column: str, **store_options: str | None) -> None:
        super().__init__(vectorstore)
        self.text_column = text_column
        self._store_options = store_options

    @abstractmethod
    def table(self) -> Any:
        """The framework's table; None if it has made none yet."""

    @abstractmethod
    def tests(self, store: Store, given: Restrictions) -> Sequence[Any]:
        """LanceDB's filters for all that is given but the ids."""

    def open(self) -> Store | None:
        from lpmt_adapters.lancedb import LanceDBStore

        if (table := self.table()) is None:
            return None
        has_metadata = "metadata" in table.schema.names
        self.columns = (self.text_column, "metadata") if has_metadata else (self.text_column,)
        return LanceDBStore(table, **self._store_options)

    def where(self, store: Store, given: Restrictions) -> Any:
        from lpmt_adapters.lancedb.filters import sql_of

        given.refuse_where_document()
        tests = list(self.tests(store, given))
        if given.ids is not None:
            tests.append(store.compile_filter([Condition(store.options["id_column"], "in", list(given.ids))]))
        # The line break ends a comment in the user's SQL.
        return tests[0] if len(tests) == 1 else " AND ".join(f"({sql_of(test)}\n)" for test in tests)

    def metadata_value(self, store: Store, key: str) -> GroupBy:
        return metadata_column(store, key)

    def options(self, store: Store, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("query_type") == "hybrid" and self.vectorstore._reranker is not None:
            raise InputError(
                "LPMTRetriever orders a hybrid search itself, and cannot use the store's reranker. "
                "Make the store without one."
            )
        return given

"""What a retriever must know about one kind of a framework's vector store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from lpmt_plugin import Hit, InputError
from lpmt_plugin.extension import GroupBy
from lpmt_plugin.store import Store

T = TypeVar("T")


class Restrictions(NamedTuple):
    """The arguments by which frameworks limit a search. A row must pass them all."""

    filter: Any = None
    where_document: Any = None
    ids: Sequence[Any] | None = None
    document_ids: Sequence[str] | None = None
    """LlamaIndex's source documents."""

    @property
    def allow_everything(self) -> bool:
        """An empty filter allows every row, and an empty list of ids allows none."""
        is_empty = self.filter is None or (isinstance(self.filter, str | dict) and not self.filter)
        return is_empty and not self.where_document and self.ids is None and self.document_ids is None

    def refuse_where_document(self) -> None:
        if self.where_document:
            raise InputError("Only Chroma takes where_document. Filter on the metadata instead.")


class Backend(ABC, Generic[T]):
    """One kind of a framework's vector store, whose results are of type ``T``."""

    columns: tuple[str, ...] = ()
    """Those that ``result`` needs."""

    text_column: str
    """The one that holds the rows' texts."""

    is_unlocked = False
    """Whether the framework's writes could crash a read on another thread, as with FAISS."""

    def __init__(self, vectorstore: Any) -> None:
        self.vectorstore = vectorstore

    @abstractmethod
    def open(self) -> Store | None:
        """The store as it is now; None if it has no rows yet."""

    @abstractmethod
    def where(self, store: Store, given: Restrictions) -> Any:
        """The store's filter for the framework's."""

    def metadata_value(self, store: Store, key: str) -> GroupBy:
        """What gives a row's value for a key of its metadata."""
        return key

    @abstractmethod
    def result(self, hit: Hit) -> T: ...

    def query(self, vector: Any) -> Any:
        """What the framework would search with, given the model's vector."""
        return vector

    def options(self, store: Store, given: dict[str, Any]) -> dict[str, Any]:
        """A searcher's options, given those of the call and those that were set on the framework's store."""
        return given


def pick_backend(vectorstore: object, package: str, backends: Mapping[str, Callable[..., T]]) -> T:
    """By the names of the object's classes, so that no store's package need be installed but its own."""
    for kind in type(vectorstore).__mro__:
        if kind.__module__.startswith(package) and kind.__name__ in backends:
            return backends[kind.__name__](vectorstore)
    raise InputError(
        f"LPMTRetriever cannot wrap {type(vectorstore).__name__}. It supports LanceDB, Chroma and FAISS. For another "
        "store, build an Index of its vectors, and rerank its results with LPMTCompressor or LPMTPostprocessor."
    )

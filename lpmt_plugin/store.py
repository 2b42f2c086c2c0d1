"""What the core asks of a vector store. ``adapters/README.md`` explains how to add one."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, get_args, runtime_checkable

from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Metric: TypeAlias = Literal["cosine", "l2", "dot"]
Convention: TypeAlias = Literal["squared", "euclidean", "one_minus_dot", "dot", "negative_dot"]
"""How a store reports a distance: d², d, 1 − a·b, a·b or −a·b."""

BATCH_ROWS = 8192
"""The size of a batch in a scan."""

Operator: TypeAlias = Literal["=", "!=", "<", "<=", ">", ">=", "in"]


def checked_metric(metric: Any, own: str | None = None) -> Metric:
    """``metric``, or the store's ``own`` if that is None. One that contradicts the store's is refused."""
    metric = own if metric is None else metric
    if metric not in get_args(Metric):
        raise InputError(f"The metric must be 'cosine', 'l2' or 'dot'; got {metric!r}.")
    if own is not None and metric != own:
        raise InputError(
            f"The metric {metric!r} contradicts the store's own index, which uses {own!r}. Leave it out."
        )
    return metric


def default_convention(metric: Metric) -> Convention:
    """That of LanceDB and hnswlib."""
    return "squared" if metric == "l2" else "one_minus_dot"


class Rows(NamedTuple):
    """Some rows of a store. All fields are aligned."""

    ids: Array
    """int64, uint64, or an object array of ``str``."""
    vectors: Array | None = None
    """(m, d) of any real type. A null vector is a row of zeros."""
    nulls: Array | None = None
    """Which vectors are null; None if none is."""
    columns: "pa.Table | None" = None


class Condition(NamedTuple):
    """One test in a filter that is safe to take from a client. Its value is always data, never code."""

    column: str
    operator: Operator
    value: Any


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    """What the command line can say about a store beside its address. None leaves the choice to the adapter."""

    id_column: str | None = None
    vector_column: str | None = None
    metric: str | None = None
    table: str | None = None
    vectors: str | None = None


@runtime_checkable
class VectorStore(Protocol):
    """A collection that proposes candidates and vouches for rows. Its methods may be called from many threads."""

    @property
    def metric(self) -> Metric: ...

    @property
    def dimension(self) -> int: ...

    @property
    def convention(self) -> Convention: ...

    @property
    def options(self) -> Mapping[str, str]:
        """The ``StoreOptions`` that reopen this store. The index records them, so they hold no secret."""

    def count(self) -> int:
        """About how many rows there are."""

    def token(self) -> Hashable | None:
        """A cheap value that changes with every write. None, if there is none, has every query check its rows."""

    def fingerprint(self) -> str | None:
        """Text that is equal, in any process, only for the same contents. It may be slow, or None."""

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        """One consistent snapshot in batches, with vectors: in the table's order, or else by ascending id."""

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array] | Array:
        """For each of ``queries`` (m, d), the ids of its k nearest rows that pass ``where``; all if fewer."""

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        """Those of ``ids`` that exist and pass ``where``, in any order. ``columns=None`` means all columns."""

    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        """The store's own ``where`` for rows that meet all the conditions."""


@runtime_checkable
class WritesVectorColumns(Protocol):
    """A store that can hold the learned vectors in a column of its own."""

    def check_vector_column(self, name: str, model: str) -> None:
        """Refuse a column that exists, unless it was written for this very model."""

    def write_vector_column(self, name: str, model: str, vectors_of: Callable[[Array], Rows]) -> None:
        """Fill the column from ``vectors_of(ids)``, which gives a vector or a null for each id."""


def check_store(store: object) -> None:
    """Refuse a bare table or index where an adapter is needed."""
    if not (hasattr(store, "scan") and hasattr(store, "fingerprint")):
        raise InputError(
            f"Expected a store, but got {type(store).__name__}. Wrap it in an adapter first, "
            "such as LanceDBStore(table) or HnswlibStore(index)."
        )

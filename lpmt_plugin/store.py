"""What the core asks of a vector store. ``adapters/README.md`` explains how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, get_args, runtime_checkable

import numpy as np

from lpmt_plugin.errors import InputError, NoKeywordsError
from lpmt_plugin.filters import LIST_TESTS as LIST_TESTS
from lpmt_plugin.filters import NULL_TESTS as NULL_TESTS
from lpmt_plugin.filters import (
    OPERATORS,
    Condition,
    Filter,
    Group,
    Junction,
    Operator,
    as_filter,
    conditions_in,
    joined,
)
from lpmt_plugin.inputs.ids import join_ids, positions_in
from lpmt_plugin.kernels.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

    from lpmt_plugin.ann.hnsw import ProximityGraph

Metric: TypeAlias = Literal["cosine", "l2", "dot"]
Convention: TypeAlias = Literal["squared", "euclidean", "one_minus_dot", "dot", "negative_dot"]
"""How a store reports a distance: d², d, 1 − a·b, a·b or −a·b."""

BATCH_ROWS = 8192
"""The size of a batch in a scan."""

TEXT_SCORE = "_score"

_PORT = (
    "port it: subclass lpmt_plugin.Store, and have its view() return a StoreView with your count, scan, search, fetch "
    "and compile_filter. The changelog for 0.2.0 has a before and after."
)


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
    """The convention that LanceDB and hnswlib use for a metric."""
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
    unwritten: Array | None = None
    """From a view that is ``vouching``: the rows whose vectors are left out, as nulls, since they are as they were."""

    def take(self, positions: Array) -> "Rows":
        """The rows at the given positions, in that order."""
        vectors = None if self.vectors is None else self.vectors[positions]
        nulls = None if self.nulls is None else self.nulls[positions]
        columns = None if self.columns is None else self.columns.take(positions)
        unwritten = None if self.unwritten is None else self.unwritten[positions]
        return Rows(self.ids[positions], vectors, nulls, columns, unwritten)


class Matches(NamedTuple):
    """The result of a search, nearest first."""

    rows: Rows
    distances: Array | None = None
    """In the store's convention; None if it does not report them."""


class Changes(NamedTuple):
    """What was written since some version. Naming a row that did not change is harmless."""

    written: Iterable[Rows]
    """The rows that were added or changed, with their vectors, in batches."""
    removed: Array | None = None
    """The ids that were deleted. An id that is also in ``written`` exists."""
    remaining: Array | None = None
    """Every id that exists now, from a store that cannot list what was deleted."""


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    """What the command line can say about a store beside its address. None leaves the choice to the adapter."""

    id_column: str | None = None
    vector_column: str | None = None
    metric: str | None = None
    table: str | None = None
    vectors: str | None = None


class StoreView(ABC):
    """A store's rows at one version, for a whole query or job. Its methods may be called from many threads.

    A store with no snapshots may show rows that are newer than ``version``, but never older ones.
    """

    version: str | None = None
    """Changes with every write. None means that writes cannot be seen, so every query checks its rows."""

    durable: bool = True
    """Whether equal versions prove equal rows in any process. If not, a job or a new searcher scans the rows."""

    has_text_options: bool = False
    """Whether ``with_options`` was given an option that only the store's own full-text search can honour."""

    operators: Collection[Operator] = frozenset(OPERATORS) - {"not in", "not contains"}
    """Those that ``compile_filter`` may be given. Set it to ``OPERATORS`` once that knows the other two."""

    @abstractmethod
    def count(self) -> int:
        """About how many rows there are."""

    @abstractmethod
    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        """Every row with its vector, in batches: in the table's order, or else by ascending id."""

    @abstractmethod
    def search(
        self, query: Array, k: int, where: Any = None, columns: Sequence[str] = (), vectors: bool = False
    ) -> Matches:
        """The store's own search for the k rows nearest to ``query`` (d,) that pass ``where``.

        It may miss rows and come back short, but the same call on the same rows must give the same answer.
        """

    @abstractmethod
    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        """Those of ``ids`` that exist and pass ``where``, in any order. ``columns=None`` means all columns."""

    @abstractmethod
    def compile_filter(self, conditions: Sequence[Condition]) -> Any:
        """The store's own ``where`` for rows that meet all the conditions. A null meets only ``is null``."""

    def join_filters(self, junction: Junction, filters: Sequence[Any]) -> Any:
        """The store's own ``where`` for rows that pass all ("and") or any ("or") of some compiled filters."""
        raise InputError("This store's adapter cannot filter with 'or', since it has no join_filters().")

    def passing_ids(self, where: Any = None) -> Array:
        """The id of every row that passes ``where``, in any order. It completes a search that came back short.

        This default reads the whole store, so override it with the store's own way of listing ids.
        """
        batches = (batch.ids for batch in self.scan())
        return join_ids([ids if where is None else self.fetch(ids, where).ids for ids in batches])

    def is_selective(self, where: Any) -> bool:
        """Whether few rows pass ``where``, and ``search`` finds the nearest of those reliably.

        A query then starts with a search. Otherwise it first fetches the index's best rows, to see whether they pass.
        """
        return False

    def few_passing(self, where: Any, columns: Sequence[str] = (), vectors: bool = False) -> Rows | None:
        """Every row that passes ``where``, if one cheap call shows that there are few. A query then needs no other."""
        return None

    def vouching(self, since: str) -> "StoreView | None":
        """A like view that leaves out the vectors of the rows that were not written after the version ``since``."""
        return None

    def lists_quickly(self, where: Any) -> bool:
        """Whether this view is a snapshot whose ``passing_ids`` costs less than fetching a few hundred rows.

        A search with several signals then asks only that.
        """
        return False

    def has_column(self, name: str) -> bool:
        """Whether any row has this key. Only a store with no schema, which accepts any name, needs to look."""
        return True

    def search_text(self, text: Any, k: int, where: Any = None, columns: Sequence[str] = ()) -> Rows:
        """The k best full-text matches that pass ``where``, best first and with their vectors.

        It serves an index that has no keywords. ``text`` is a string, or a query object of the store's own. If the
        store reports BM25 scores, add them as one more column, ``TEXT_SCORE``.
        """
        raise NoKeywordsError(
            "A hybrid search needs keywords, but the index has none and this store has no full-text search. "
            "Reindex with text= (--text-column), and give the query's text as a string."
        )

    def with_options(self, options: Mapping[str, Any]) -> "StoreView":
        """The same view, whose searches use these of the store's own options."""
        raise InputError(
            f"There is no argument {next(iter(options))!r}, and this store has no search options."
        )

    def changes(self, since: str) -> Changes | None:
        """What was written after the version ``since``. None has the caller find that out by a scan."""
        return None

    def id_filter(self, where: Any) -> Callable[[Array], Array] | None:
        """A function from existing ids to the mask of those that pass, if that needs no call to the store."""
        return None

    def proximity_graph(self) -> "tuple[Array, ProximityGraph] | None":
        """The id of each vertex of the store's own search graph, and that graph. It spares building one."""
        return None


def own_filter(view: StoreView, where: Any) -> Any:
    """``where`` in the store's own form, which it has already unless it is made of conditions."""
    if (given := as_filter(where)) is None:
        return where
    if isinstance(given, Group) and (given.junction == "or" or given.nesting > 1):
        return view.join_filters(given.junction, [own_filter(view, part) for part in given.parts])
    conditions = [each.checked() for each in conditions_in(given)]
    if unknown := [sign for _, sign, _ in conditions if sign not in view.operators]:
        raise InputError(
            f"This store's adapter cannot filter with {unknown[0]!r}, which is not in its operators."
        )
    return view.compile_filter(conditions)


def matches_of(
    view: StoreView, ids: Array, columns: Sequence[str], vectors: bool, distances: Array | None = None
) -> Matches:
    """The result of a search that found only ``ids``, with whatever else was asked for."""
    if not (columns or vectors):
        return Matches(Rows(ids), distances)
    found = view.fetch(ids, None, columns, vectors)
    positions = positions_in(found.ids, ids)
    exists = positions >= 0
    return Matches(found.take(positions[exists]), None if distances is None else distances[exists])


class Store(ABC):
    """The base of an adapter. Set the attributes and implement ``view``; the other methods are shortcuts to it."""

    metric: Metric
    dimension: int
    convention: Convention
    options: Mapping[str, str]
    """The ``StoreOptions`` that reopen this store. The index records them, so they hold no secret."""

    uuid_ids: bool = False
    """Whether string ids are UUIDs, so that any spelling of one names the same row."""

    @abstractmethod
    def view(self) -> StoreView:
        """The latest version. Every query calls this, so it must be cheap."""

    def embed(self, text: str) -> Any:
        """The query vector for a text, from the store's own embedding function."""
        raise InputError(
            "The query is a text, but this store has no embedding function. Give the model that made the rows, "
            "with Searcher(embed=...) or --model, or give a vector."
        )

    def close(self) -> None:  # noqa: B027 - most stores hold nothing to release
        """Release any connections."""

    def count(self) -> int:
        return self.view().count()

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        return self.view().scan(columns)

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array] | Array:
        """For each of ``queries`` (m, d), the ids that the store's own search gives."""
        view = self.view()
        return [view.search(query, k, where).rows.ids for query in np.asarray(queries)]

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        return self.view().fetch(ids, where, columns, vectors)

    def compile_filter(self, conditions: Filter | Sequence[Filter]) -> Any:
        listed = [conditions] if isinstance(conditions, Filter) else list(conditions)
        return own_filter(self.view(), joined("and", listed)) if listed else self.view().compile_filter([])


@runtime_checkable
class WritesVectorColumns(Protocol):
    """A store that can hold the learned vectors in a column of its own."""

    def vector_columns_of(self, model: str) -> list[str]:
        """The columns that were written for this model."""

    def check_vector_column(self, name: str, model: str) -> None:
        """Refuse a column that exists, unless it was written for this very model."""

    def write_vector_column(self, name: str, model: str, vectors_of: Callable[[Array], Rows]) -> None:
        """Fill the column from ``vectors_of(ids)``, which gives a vector or a null for each id."""


def check_store(store: object) -> None:
    """Refuse anything but a ``Store`` whose rows are all read through its ``view``."""
    if not isinstance(store, Store):
        raise InputError(
            f"Expected a store, but got {type(store).__name__}. Wrap it in an adapter first, such as "
            f"LanceDBStore(table) or HnswlibStore(index). If it is an adapter of your own, {_PORT}"
        )
    # Nothing calls such an override, so one that hides rows would silently stop hiding them.
    subclasses = takewhile(lambda kind: "view" not in vars(kind), type(store).__mro__)
    if unused := [name for kind in subclasses for name in ("scan", "search", "fetch") if name in vars(kind)]:
        raise InputError(
            f"{type(store).__name__} overrides {unused[0]}(), but rows are only read through view(), so {_PORT}"
        )

"""A Qdrant collection as a ``VectorStore``. It is tested in the client's local mode only."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lpmt_adapters.support.columns import loose_table, pick_vector_column, require_columns
from lpmt_plugin._util.arrays import Array
from lpmt_plugin.errors import InputError, LPMTError, StoreUnavailableError, needs_extra
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.vectors import as_matrix, check_dimension
from lpmt_plugin.store import Condition, Convention, Rows, StoreOptions, VectorStore, checked_metric

with needs_extra("qdrant"):
    from qdrant_client import QdrantClient, models
    from qdrant_client.http.exceptions import ApiException

_METRICS = {"Cosine": "cosine", "Dot": "dot", "Euclid": "l2"}
_BOUNDS = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_PAGE = 2048


@contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except LPMTError:
        raise
    except (ApiException, OSError, RuntimeError, ValueError) as error:
        # The client's own text may quote the address.
        reason = re.sub(r"://\S*@", "://", " ".join(str(error).split()))
        if getattr(error, "status_code", None) in (400, 422):
            raise InputError(f"Qdrant refused the query or its filter: {reason}") from None
        raise StoreUnavailableError(f"Qdrant did not answer: {reason}") from None


class QdrantStore:
    """Wraps one collection. A filter is a ``qdrant_client.models.Filter``, and columns are payload keys.

    Qdrant has no cheap sign of a write, so every query checks its rows. It has no snapshot to read either: a row
    that is written during ``reindex`` may be missed, and then counts as new.

    Args:
        vector_name: which of a collection's named vectors to use, if it has several.
    """

    def __init__(
        self, client: QdrantClient, collection: str, vector_name: str | None = None, metric: str | None = None
    ) -> None:
        if not isinstance(client, QdrantClient):
            raise InputError(f"Expected a QdrantClient; got {type(client).__name__}.")
        self.client, self.collection, self._holder = client, collection, f"the collection {collection}"
        with _own_errors():
            if not client.collection_exists(collection):
                names = ", ".join(each.name for each in client.get_collections().collections) or "none"
                raise InputError(f"There is no Qdrant collection {collection!r}. Those that exist: {names}.")
            described: Any = client.get_collection(collection).config.params.vectors
        self.vector_name = None
        if isinstance(described, dict):
            self.vector_name = pick_vector_column(vector_name, list(described), described, self._holder)
            described = described[self.vector_name]
        if described.multivector_config is not None or described.distance.value not in _METRICS:
            raise InputError(
                "A multivector or Manhattan collection cannot be reranked. "
                "Use one vector a point, under Cosine, Dot or Euclid."
            )
        self.metric, self.dimension = (
            checked_metric(metric, _METRICS[described.distance.value]),
            check_dimension(described.size),
        )
        self.convention: Convention = "euclidean" if self.metric == "l2" else "dot"
        named = {"vector_column": self.vector_name} if self.vector_name else {}
        self.options: Mapping[str, str] = {"table": collection, "metric": self.metric, **named}

    def close(self) -> None:
        self.client.close()

    def count(self) -> int:
        with _own_errors():
            return self.client.count(self.collection).count

    def token(self) -> None:
        return None

    def fingerprint(self) -> None:
        return None

    def scan(self, columns: Sequence[str] = ()) -> Iterator[Rows]:
        offset, keys = None, set[str]()
        while True:
            with _own_errors():
                wanted = self._wanted(None if columns else (), vectors=True)
                points, offset = self.client.scroll(self.collection, limit=_PAGE, offset=offset, **wanted)
            keys.update(key for point in points for key in point.payload or ())
            yield self._rows(points, columns, vectors=True)
            if offset is None:
                return require_columns(columns, sorted(keys), self._holder)

    def search(self, queries: Array, k: int, where: Any = None) -> Sequence[Array]:
        options: dict[str, Any] = {"using": self.vector_name, "query_filter": _checked(where), "limit": k}
        with _own_errors():
            found = [
                self.client.query_points(self.collection, query, with_payload=False, **options)
                for query in queries.tolist()
            ]
        return [as_ids([point.id for point in each.points]) for each in found]

    def fetch(
        self, ids: Array, where: Any = None, columns: Sequence[str] | None = (), vectors: bool = False
    ) -> Rows:
        possible, wanted = _possible_ids(ids.tolist()), self._wanted(columns, vectors)
        with _own_errors():
            if _checked(where) is None or not possible:
                points = self.client.retrieve(self.collection, possible, **wanted)
            else:
                both = models.Filter(must=[models.HasIdCondition(has_id=possible), where])
                points = self.client.scroll(self.collection, both, limit=len(possible), **wanted)[0]
        if columns is None:
            columns = list(dict.fromkeys(key for point in points for key in point.payload or ()))
        return self._rows(points, columns, vectors)

    def compile_filter(self, conditions: Sequence[Condition]) -> models.Filter:
        """``id`` is the point's id, and any other column a payload key."""
        try:
            return models.Filter(must=[_condition(*each) for each in conditions])
        except ValueError as error:
            raise InputError(
                "Qdrant cannot use this filter. It orders numbers and dates only, 'in' takes all integers or all "
                "strings, and an id takes '=', '!=' or 'in'."
            ) from error

    def _wanted(self, columns: Sequence[str] | None, vectors: bool) -> dict[str, Any]:
        return {
            "with_payload": True if columns is None else list(columns) or False,
            "with_vectors": [self.vector_name] if vectors and self.vector_name else vectors,
        }

    def _rows(self, points: list[Any], columns: Sequence[str], vectors: bool) -> Rows:
        cells = {name: [(point.payload or {}).get(name) for point in points] for name in columns}
        matrix = nulls = None
        if vectors:
            held = [
                point.vector.get(self.vector_name or "") if isinstance(point.vector, dict) else point.vector
                for point in points
            ]
            matrix, nulls = as_matrix(held, self.dimension)
        return Rows(
            as_ids([point.id for point in points]), matrix, nulls, loose_table(cells) if columns else None
        )


def _checked(where: Any) -> models.Filter | None:
    if where is not None and not isinstance(where, models.Filter):
        raise InputError(f"A Qdrant filter is a qdrant_client.models.Filter; got {type(where).__name__}.")
    return where


def _possible_ids(ids: Sequence[Any]) -> list[Any]:
    return [
        id_
        for id_ in ids
        if (_UUID.fullmatch(id_) if isinstance(id_, str) else type(id_) is int and 0 <= id_ < 2**64)
    ]


def _condition(column: str, sign: str, value: Any) -> Any:
    if sign == "!=":
        return models.Filter(must_not=[_condition(column, "=", value)])
    if column == "id" and sign not in _BOUNDS:
        return models.HasIdCondition(has_id=_possible_ids(value if sign == "in" else [value]))
    if column == "id" or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", column):
        raise InputError(
            f"Qdrant cannot apply {sign!r} to {column!r}. Name a payload key, or test 'id' for equality."
        )
    if sign in _BOUNDS:
        kind = models.DatetimeRange if isinstance(value, str) else models.Range
        return models.FieldCondition(key=column, range=kind(**{_BOUNDS[sign]: value}))
    if isinstance(value, float):
        return models.FieldCondition(key=column, range=models.Range(gte=value, lte=value))
    return models.FieldCondition(
        key=column, match=models.MatchAny(any=value) if sign == "in" else models.MatchValue(value=value)
    )


def open_store(address: str, options: StoreOptions) -> VectorStore:
    """Open a local folder, ``qdrant://host:6333`` or ``qdrant+https://host``. A key comes from QDRANT_API_KEY."""
    if options.table is None:
        raise InputError("Name the Qdrant collection with --table.")
    if "://" not in address and not (Path(address) / "meta.json").is_file():
        raise InputError(f"There is no local Qdrant folder at {address}. Check the path.")
    with _own_errors():
        if "://" in address:
            url = re.sub(r"^qdrant\+", "", re.sub("^qdrant:", "http:", address))
            client = QdrantClient(
                url=url, api_key=os.environ.get("QDRANT_API_KEY"), check_compatibility=False
            )
        else:
            client = QdrantClient(path=address)
    try:
        return QdrantStore(client, options.table, options.vector_column, options.metric)
    except LPMTError:
        client.close()
        raise

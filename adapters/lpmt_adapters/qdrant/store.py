"""A Qdrant collection as a store."""

import os
import re
from pathlib import Path
from typing import Any

from qdrant_client import QdrantClient

from lpmt_adapters.qdrant.calls import call, check_client
from lpmt_adapters.qdrant.view import QdrantView
from lpmt_adapters.support.columns import pick_vector_column
from lpmt_plugin import InputError, LPMTError
from lpmt_plugin.extension import check_dimension
from lpmt_plugin.store import Store, StoreOptions, StoreView, checked_metric

_METRICS = {"Cosine": "cosine", "Dot": "dot", "Euclid": "l2"}


class QdrantStore(Store):
    """Wraps one collection. A filter is a ``qdrant_client.models.Filter``, and columns are payload keys or
    dotted paths into the payload.

    Qdrant has no cheap sign of a write, so every query checks its rows. It has no snapshot to read either: a row
    that is written during ``reindex`` may be missed, and then counts as new.

    Args:
        vector_name: which of a collection's named vectors to use, if it has several. The unnamed one is "".
    """

    uuid_ids = True

    def __init__(
        self, client: QdrantClient, collection: str, vector_name: str | None = None, metric: str | None = None
    ) -> None:
        if not isinstance(client, QdrantClient):
            raise InputError(f"Expected a QdrantClient; got {type(client).__name__}.")
        check_client(client)
        self.client = client
        self.collection = collection
        holder = f"the collection {collection}"
        if not call(client.collection_exists, collection):
            names = ", ".join(each.name for each in call(client.get_collections).collections) or "none"
            raise InputError(f"There is no Qdrant collection {collection!r}. Those that exist: {names}.")
        config = call(client.get_collection, collection).config
        described: Any = config.params.vectors
        self.vector_name = None
        if isinstance(described, dict):
            self.vector_name = pick_vector_column(vector_name, list(described), described, holder)
            described = described[self.vector_name]
        elif vector_name:
            raise InputError(f"There is no vector {vector_name!r} in {holder}, whose one vector has no name.")
        if described.multivector_config is not None or described.distance.value not in _METRICS:
            raise InputError(
                "A multivector or Manhattan collection cannot be reranked. "
                "Use one vector a point, under Cosine, Dot or Euclid."
            )
        self.metric = checked_metric(metric, _METRICS[described.distance.value])
        self.dimension = check_dimension(described.size)
        self.convention = "euclidean" if self.metric == "l2" else "dot"
        named = {} if self.vector_name is None else {"vector_column": self.vector_name}
        self.options = {"table": collection, "metric": self.metric, **named}
        self._view = QdrantView(
            client, collection, self.vector_name, self.dimension, config.strict_mode_config
        )

    def view(self) -> StoreView:
        check_client(self.client)
        return self._view

    def close(self) -> None:
        self.client.close()


def open_store(address: str, options: StoreOptions) -> Store:
    """Open a local folder, ``qdrant://host:6333`` or ``qdrant+https://host``. A key comes from QDRANT_API_KEY."""
    if options.table is None:
        raise InputError("Name the Qdrant collection with --table.")
    if "://" not in address and not (Path(address) / "meta.json").is_file():
        raise InputError(f"There is no local Qdrant folder at {address}. Check the path.")
    if "://" in address:
        url = re.sub(r"^qdrant\+", "", re.sub("^qdrant:", "http:", address))
        client = call(
            QdrantClient, url=url, api_key=os.environ.get("QDRANT_API_KEY"), check_compatibility=False
        )
    else:
        client = call(QdrantClient, path=address)
    try:
        return QdrantStore(client, options.table, options.vector_column, options.metric)
    except LPMTError:
        client.close()
        raise

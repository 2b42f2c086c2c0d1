"""Calls a Chroma collection, and turns its failures into this package's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import chromadb
import httpx
from chromadb.errors import ChromaError, InternalError, InvalidArgumentError, NotFoundError

from lpmt_adapters.support.connections import reconnect_after_forks
from lpmt_plugin import InputError, LPMTError, StoreUnavailableError
from lpmt_plugin.extension import ProcessBound

_MOST_RETRIES = 4
_EMBEDDED_ENGINE = ProcessBound()


class NamedCollection:
    """The collection that has a name now. Chroma's own handle fails for good once its collection is made again."""

    def __init__(self, collection: chromadb.Collection) -> None:
        self.latest = collection

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """The result of one of the collection's reading methods."""
        if (session := getattr(self.latest._client, "_session", None)) is None:
            claim_the_embedded_engine()
        else:
            reconnect_after_forks(session)
        with own_errors():
            for _ in range(_MOST_RETRIES):
                try:
                    return getattr(self.latest, method)(*arguments, **options)
                except NotFoundError:
                    self.latest = _opened_again(self.latest)
                except InternalError:
                    continue  # Chroma fails a read now and then if one of its rows is deleted meanwhile
            return getattr(self.latest, method)(*arguments, **options)


def claim_the_embedded_engine() -> None:
    """In a forked child every call to it waits for ever, even through a new client."""
    if not _EMBEDDED_ENGINE.claim():
        raise StoreUnavailableError(
            "Chroma's embedded client does not work in a process that was forked after it was opened. Open it "
            "after the fork, start the process with 'spawn', or use a Chroma server."
        )


def _opened_again(old: chromadb.Collection) -> chromadb.Collection:
    # A collection offers no public way back to its client.
    model = old._client.get_collection(old.name, old.tenant, old.database)
    new = chromadb.Collection(old._client, model, old._embedding_function)
    if space_of(new) != space_of(old):
        raise StoreUnavailableError(
            f"The collection {old.name} was made again with the space {space_of(new)}, in place of {space_of(old)}. "
            "Open the store again, and reindex with rebuild=True (--rebuild)."
        )
    return new


def space_of(collection: chromadb.Collection) -> str:
    described = collection.configuration_json
    return (described.get("hnsw") or described["spann"])["space"]


@contextmanager
def own_errors() -> Iterator[None]:
    try:
        yield
    except LPMTError:
        raise
    except (InvalidArgumentError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Chroma refused the query or its filter: {error}") from error
    except Exception as error:
        # Over HTTP, the client raises a bare Exception for an answer that it does not know.
        if not (isinstance(error, ChromaError | httpx.HTTPError) or type(error) is Exception):
            raise
        raise StoreUnavailableError(f"Chroma did not answer: {error}") from error

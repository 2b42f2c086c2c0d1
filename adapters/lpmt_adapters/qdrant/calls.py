"""Calls the Qdrant client, and turns its failures into this package's errors by their type."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import grpc
from qdrant_client.common.client_exceptions import QdrantException, ResourceExhaustedResponse
from qdrant_client.http.exceptions import ApiException
from qdrant_client.qdrant_remote import QdrantRemote

from lpmt_adapters.support.connections import reconnect_after_forks
from lpmt_plugin import InputError, StoreUnavailableError
from lpmt_plugin.extension import ProcessBound

_GRPC = ProcessBound()

T = TypeVar("T")

MOST_RETRIES, MOST_WAIT_SECONDS = 3, 5
"""A call that Qdrant asks to be made later is repeated within these limits."""


def check_client(client: Any) -> None:
    """Refuse a client that a fork has broken, and prepare one that can survive the next. A local one is unaffected."""
    if not isinstance(remote := client._client, QdrantRemote):
        return
    if remote._prefer_grpc and not _GRPC.claim():
        raise StoreUnavailableError(
            "Qdrant's gRPC client is not safe in a process that was forked after it was opened. Open it after the "
            "fork, start the process with 'spawn', or leave prefer_grpc off."
        )
    reconnect_after_forks(remote.openapi_client.client._client)


def call(method: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """The result of ``method(*arguments, **options)``."""
    waits: list[float] = []
    while True:
        try:
            return method(*arguments, **options)
        except ResourceExhaustedResponse as error:
            waits.append(max(error.retry_after_s, 0))
            if len(waits) > MOST_RETRIES or sum(waits) > MOST_WAIT_SECONDS:
                raise StoreUnavailableError(
                    f"Qdrant's rate limit is used up. Try again in {waits[-1]:g} s."
                ) from None
            time.sleep(waits[-1])
        except (ApiException, QdrantException, grpc.RpcError, OSError, RuntimeError, ValueError) as error:
            # The client's own text may quote the address.
            reason = re.sub(r"://\S*@", "://", " ".join(str(error).split()))
            is_invalid = isinstance(error, grpc.Call) and error.code() == grpc.StatusCode.INVALID_ARGUMENT
            if is_invalid or getattr(error, "status_code", None) in (400, 422):
                raise InputError(f"Qdrant refused the query or its filter: {reason}") from None
            raise StoreUnavailableError(f"Qdrant did not answer: {reason}") from None

"""What a fork does to Qdrant's clients. The local one is plain Python, and is not affected."""

from typing import Any

from qdrant_client.qdrant_remote import QdrantRemote

from lpmt_adapters.support.connections import reconnect_after_forks
from lpmt_plugin import StoreUnavailableError
from lpmt_plugin.extension import ProcessBound

_GRPC = ProcessBound()


def check_client(client: Any) -> None:
    """Refuse a client that a fork has broken, and prepare one that can survive the next."""
    if not isinstance(remote := client._client, QdrantRemote):
        return
    if remote._prefer_grpc and not _GRPC.claim():
        raise StoreUnavailableError(
            "Qdrant's gRPC client is not safe in a process that was forked after it was opened. Open it after the "
            "fork, start the process with 'spawn', or leave prefer_grpc off."
        )
    reconnect_after_forks(remote.openapi_client.client._client)

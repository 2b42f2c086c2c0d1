"""What a fork does to Chroma's two clients."""

from typing import Any

from lpmt_adapters.support.connections import reconnect_after_forks
from lpmt_plugin import StoreUnavailableError
from lpmt_plugin.extension import ProcessBound

_EMBEDDED_ENGINE = ProcessBound()


def claim_the_embedded_engine() -> None:
    """In a forked child every call to it waits for ever, even through a new client."""
    if not _EMBEDDED_ENGINE.claim():
        raise StoreUnavailableError(
            "Chroma's embedded client does not work in a process that was forked after it was opened. Open it "
            "after the fork, start the process with 'spawn', or use a Chroma server."
        )


def check_client(collection: Any) -> None:
    """Refuse a client that a fork has broken, and prepare one that can survive the next."""
    if (session := getattr(collection._client, "_session", None)) is None:
        claim_the_embedded_engine()
    else:
        reconnect_after_forks(session)

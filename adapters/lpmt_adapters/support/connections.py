"""Keeps a forked child off its parent's HTTP connections, where each would read the other's answers."""

from types import MethodType
from typing import Any

from lpmt_plugin.extension import after_fork


def reconnect_after_forks(client: Any) -> None:
    """Have an ``httpx.Client`` make new connections in each forked child. The parent's stay open."""
    after_fork(MethodType(_empty_pools, client))


def _empty_pools(client: Any) -> None:
    """httpx has no call for this, and its ``close`` takes a lock that a thread of the parent may have held."""
    for transport in (client._transport, *client._mounts.values()):
        if (pool := getattr(transport, "_pool", None)) is not None:
            pool._connections = []
            pool._requests = []
            pool._optional_thread_lock = type(pool._optional_thread_lock)()

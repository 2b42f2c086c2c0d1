"""Turns a store's address into a store, through the adapters registered under ``lpmt.stores``."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import entry_points
from pathlib import Path, PurePath

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.parquet import find_shards
from lpmt_plugin.store import Store, StoreOptions, check_store


@contextmanager
def opened(address: str, options: StoreOptions) -> Iterator[Store]:
    """The adapter is picked by ``name://…``, by ``name:PATH``, or else by the suffix ``.name``.

    A folder with no such suffix is taken for the shards of one Parquet table, if it holds any.
    """
    adapters = entry_points(group="lpmt.stores")
    name = PurePath(address).suffix.removeprefix(".").lower()
    if (prefix := re.match(r"(\w+)(\+\w+)?:(//)?", address)) and prefix[1] in adapters.names:
        name, address = prefix[1], address if prefix[3] else address[prefix.end() :]
    if name not in adapters.names and os.path.isdir(address) and find_shards(Path(address)):  # noqa: PTH112 - any text
        name = "parquet"
    if name not in adapters.names:
        # Anything but a plain path may hold a password.
        shown = "that address" if re.search("[:=@]", address) else address
        raise InputError(
            f"Cannot tell what kind of store {shown} is. Name a LanceDB table by its folder, as in "
            f"db/products.lance. The known suffixes and prefixes, as in hnswlib:PATH, are: "
            f"{', '.join(sorted(adapters.names))}."
        )
    store = adapters[name].load()(address, options)
    check_store(store)
    with closing(store):
        yield store

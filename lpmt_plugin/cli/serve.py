"""``lpmt serve``."""

import os
from contextlib import nullcontext
from typing import Annotated

from typer import Context, Option

from lpmt_plugin.cli import options
from lpmt_plugin.errors import needs_extra


def serve(
    context: Context,
    index: options.IndexPath,
    store: options.OptionalStore = None,
    host: Annotated[
        str, Option(help="Any address but loopback needs a token in LPMT_TOKEN, or --no-auth.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    no_auth: Annotated[bool, Option("--no-auth", help="Allow other machines in without a token.")] = False,
    id_column: options.IdColumn = None,
    vector_column: options.VectorColumn = None,
    metric: options.Metric = None,
    table: options.Table = None,
    vectors: options.Vectors = None,
) -> None:
    """Serve search and reranking over HTTP. Without a store, only reranking."""
    with needs_extra("server"):
        from lpmt_plugin.server import running
        from lpmt_plugin.server.app import create_app
        from lpmt_plugin.server.service import Service

    token = os.environ.get("LPMT_TOKEN", "").strip() or None
    address = running.resolve(host, port, may_be_public=no_auth or token is not None)
    with nullcontext() if store is None else options.open_store(context, store, index) as opened:
        service = Service(opened, index)
        service.warm()
        running.run(create_app(service, token), address)

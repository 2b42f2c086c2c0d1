"""``lpmt serve``."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from lpmt_plugin.cli import options
from lpmt_plugin.errors import InputError, needs_extra
from lpmt_plugin.models import cross_encoder
from lpmt_plugin.runtime.executor import usable_cores


def serve(
    index: options.IndexPath,
    store: options.OptionalStore = None,
    host: Annotated[
        str, Option(help="Any address but loopback needs a token in LPMT_TOKEN, or --no-auth.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    no_auth: Annotated[bool, Option("--no-auth", help="Allow other machines in without a token.")] = False,
    workers: Annotated[
        int, Option(min=0, max=1024, help="Processes to serve in; 0 for one on every core.")
    ] = 1,
    timeout: Annotated[float, Option(min=0.01, max=3600, help="The seconds that a request may take.")] = 10,
    access_log: Annotated[bool, Option(help="Print a line of JSON for each request.")] = True,
    missing_ok: Annotated[
        bool, Option("--missing-ok", help="Serve plain search until there is an index.")
    ] = False,
    log_to: Annotated[
        Path | None, Option(help="A folder in which to log queries and clicks, for `lpmt learn`.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="The only columns that clients may read, filter, group or boost by.")
    ] = None,
    scorer: Annotated[str | None, Option(help="A cross-encoder, for queries that have a text.")] = None,
    scorer_budget: Annotated[
        int | None, Option(min=1, max=200, help="The rows that it reads; 20 by default.")
    ] = None,
    scorer_text: Annotated[
        str | None, Option(help="The columns that it reads; the index's text columns by default.")
    ] = None,
    *,
    model_flags: options.ModelFlags,
    store_flags: options.StoreFlags,
) -> None:
    """Serve search and reranking over HTTP. Without a store, only reranking."""
    with needs_extra("server"):
        from lpmt_plugin.server import running
        from lpmt_plugin.server.arguments import Offer
        from lpmt_plugin.server.query_log import QueryLog
        from lpmt_plugin.server.service import Service

    if scorer is None and (scorer_budget or scorer_text):
        raise InputError("--scorer-budget and --scorer-text need --scorer.")
    token = os.environ.get("LPMT_TOKEN", "").strip() or None
    address = running.resolve(host, port, may_be_public=no_auth or token is not None)
    open_store = None if store is None else partial(store_flags.open, store, index)
    log = None if log_to is None else QueryLog(log_to)
    offer = Offer(
        None if columns is None else options.parse_names(columns),
        None if scorer is None else cross_encoder(scorer),
        scorer_budget,
        options.parse_names(scorer_text),
    )
    open_service = partial(
        Service, open_store, index, missing_ok=missing_ok, offer=offer, **model_flags.arguments()
    )
    running.Server(open_service, token, timeout, access_log, log).run(address, workers or usable_cores())

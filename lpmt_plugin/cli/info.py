"""``lpmt info``."""

from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from typer import Option

from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_fields, print_json
from lpmt_plugin.errors import InputError
from lpmt_plugin.index_files.addresses import index_location


def info(
    store: options.OptionalStore = None,
    index: options.OptionalIndexPath = None,
    verify: Annotated[
        bool,
        Option(help="Wait until every byte is checked against its checksum, however large the index is."),
    ] = True,
    as_json: options.Json = False,
    *,
    store_flags: options.StoreFlags,
) -> None:
    """Describe an index and, given its store, how far behind the store it is. A lone argument is the index."""
    from lpmt_plugin.build.identity import count_changes
    from lpmt_plugin.index_files import format as index_format

    if index is None:
        # What is not a folder is not quoted, since it may be an address with a password.
        if store is None or not (Path(store).is_dir() or store.startswith(("s3://", "gs://", "az://"))):
            raise InputError(
                "Name the index, by a folder that exists, as in: lpmt info db/products.lance --index products.lpmt"
            )
        index = store
        store = None
    contents, manifest = index_format.load(index_location(index), verify)
    fields = {**index_format.summary(manifest), "verified": verify}
    if store is not None:
        with store_flags.open(store, index) as opened:
            fields["behind"] = count_changes(contents, opened)._asdict()
    if as_json:
        print_json(fields)
    else:
        delta = fields["delta"]
        if better := fields.pop("better_ranking"):
            fields["ranking"] += (
                f" (`lpmt reindex --rebuild` brings the {better} ranking, which is better on most collections)"
            )
        fields["delta"] = (
            f"{delta['rows']:,} rows added, {delta['deleted']:,} deleted, {decimal(delta['bytes'])}"
        )
        columns = fields["text_columns"]
        fields["text_columns"] = (
            "none" if columns is None else ", ".join(columns) or "none; texts were given by id"
        )
        fields["bytes"] = decimal(fields["bytes"])
        print_fields({"size" if name == "bytes" else name: value for name, value in fields.items()})

"""Arguments that several commands share. A dataclass is a group of them, which ``with_groups`` spells out."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lpmt_plugin.errors import (
    IndexDeniedError,
    InputError,
)
from lpmt_plugin.index_files.addresses import index_location
from lpmt_plugin.index_files.manifest import Manifest
from lpmt_plugin.models import embedding_model
from lpmt_plugin.registry import opened
from lpmt_plugin.settings import BuildSettings, QuerySettings, updated
from lpmt_plugin.store import Store as StoreBase
from lpmt_plugin.store import StoreOptions

_STORE_HELP = (
    "A LanceDB table's folder (db/products.lance); an hnswlib (.hnsw, .bin), FAISS (.faiss, .index), .npy, .fvecs, "
    ".hdf5 or .parquet file; a folder of Parquet files; postgresql://…; qdrant:FOLDER; or chroma:FOLDER."
)


def _store_option(text: str) -> Any:
    return Option(help=text, rich_help_panel="Store (the index remembers these)", show_default=False)


Store = Annotated[str, Argument(help=_STORE_HELP, show_default=False)]
OptionalStore = Annotated[str | None, Argument(help=_STORE_HELP, show_default=False)]
_INDEX = Option(
    "--index", help="The index's folder, or its s3://, gs:// or az:// address.", show_default=False
)
IndexPath = Annotated[str, _INDEX]
OptionalIndexPath = Annotated[str | None, _INDEX]
Queries = Annotated[
    Path | None,
    Option(help="A file of queries: .npy, .fvecs, .hdf5, CSV, Parquet, JSON Lines, or a text a line."),
]
Columns = Annotated[str | None, Option(help="The columns to show for each row, such as title,text.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. Repeatable.")
]
Goal = Annotated[
    str | None,
    Option(metavar="balanced|answer|similar", help="Whether a query has one right row, many, or either."),
]
Threads = Annotated[int | None, Option(help="Every core by default.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class StoreFlags:
    id_column: Annotated[str | None, _store_option("The column of ids; 'id' by default.")] = None
    vector_column: Annotated[str | None, _store_option("The column of vectors, if there are several.")] = None
    metric: Annotated[str | None, _store_option("cosine, l2 or dot; the store's own by default.")] = None
    table: Annotated[
        str | None, _store_option("The PostgreSQL table, or the Qdrant or Chroma collection.")
    ] = None
    vectors: Annotated[
        str | None, _store_option("A .npy file of the original vectors, for a compressed FAISS index.")
    ] = None

    def open(self, address: str, index: str | None) -> AbstractContextManager[StoreBase]:
        """Open the store with these options; for those left out, with what the index remembers."""
        remembered = manifest["source"]["options"] if (manifest := _manifest(index)) else {}
        given = {name: value or remembered.get(name) for name, value in asdict(self).items()}
        return opened(address, StoreOptions(**given))


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[
        str | None,
        Option(
            help="The model that made the stored vectors, for queries that are texts: a name or a folder."
        ),
    ] = None
    check_model: Annotated[bool, Option(help="Refuse a model that does not match the stored vectors.")] = True

    def arguments(self) -> dict[str, Any]:
        """``embed`` and ``check_embed``, as ``Searcher`` takes them. The model is loaded now."""
        return {
            "embed": None if self.model is None else embedding_model(self.model),
            "check_embed": self.check_model,
        }


@dataclass(frozen=True)
class LabelFlags:
    labels: Annotated[
        str | None, Option(help="A column of tags, or a CSV, Parquet or JSON Lines file keyed by id.")
    ] = None
    label_separator: Annotated[
        str | None, Option(help="What divides the tags in a string, if that is unclear.")
    ] = None
    keep_minus_one: Annotated[
        bool, Option("--keep-minus-one", help="A label of -1 is a class. By default it means no label.")
    ] = False


@dataclass(frozen=True)
class CardFlags:
    """What a page shows of each row."""

    columns: Columns = None
    image_columns: Annotated[
        str | None, Option(help="Columns that hold images, or the paths of image files.")
    ] = None
    row_file: Annotated[
        Path | None, Option(help="A table keyed by id that holds those columns, for a store that has none.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        return {
            "columns": parse_names(self.columns) or None,
            "image_columns": parse_names(self.image_columns),
            "row_file": self.row_file,
        }


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it, which has no way to share options: with each group's fields in its place."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    parameters = [
        part.replace(kind=Parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for part in (signature(each.annotation).parameters.values() if name in groups else [each])
    ]

    @wraps(command)
    def spelled_out(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    spelled_out.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    spelled_out.__annotations__ = {each.name: each.annotation for each in parameters}
    return spelled_out


def _manifest(index: str | None) -> Manifest:
    """It is empty for a missing or damaged index, which the command itself reports."""
    with suppress(IndexDeniedError):  # a denial is how S3 may answer for a missing index
        if index is not None:
            return index_location(index).readable_manifest()
    return {}


def parse_value(text: str) -> Any:
    """JSON if it is that, and otherwise the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def parse_names(text: str | None) -> list[str]:
    """Names that are separated by commas."""
    return [name.strip() for name in text.split(",")] if text else []


def check_page_path(path: Path) -> None:
    """Refuse a path before the work is done, and never overwrite a file of another kind."""
    if path.suffix.lower() not in (".html", ".htm") or not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write the page to {path}. Name an .html file in a folder that exists.")


def parse_changes(changes: list[str] | None, *kinds: type) -> dict[str, Any]:
    """The values of ``--set``, which must name fields of the given settings."""
    known = [field.name for kind in kinds for field in fields(kind)]
    pairs = [change.partition("=") for change in changes or []]
    values = {name.strip().replace("-", "_"): parse_value(value) for name, _, value in pairs}
    if unknown := [name for name in values if name not in known]:
        raise InputError(
            f"This command has no setting {unknown[0]!r}. Use --set NAME=VALUE with: {', '.join(known)}."
        )
    return values


def own_values(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Those of the values that belong to one kind of settings."""
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def changed_query_settings(index: str | None, values: dict[str, Any]) -> QuerySettings | None:
    """The index's query settings with those of the values that belong to them; None if none does."""
    changes = own_values(QuerySettings, values)
    return updated(stored_settings(index)[1], changes) if changes else None


def stored_settings(index: str | None) -> tuple[BuildSettings, QuerySettings]:
    """Those of the index, or the defaults if there is none to read."""
    if manifest := _manifest(index):
        return BuildSettings(**manifest["build_settings"]), QuerySettings(**manifest["query_settings"])
    return BuildSettings(), QuerySettings()

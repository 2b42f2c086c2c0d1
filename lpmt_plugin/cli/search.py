"""``lpmt search``."""

import re
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Context, Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_json, print_table, printable
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import parse_ids
from lpmt_plugin.inputs.query_files import parse_vector, read_queries
from lpmt_plugin.settings import QuerySettings, updated
from lpmt_plugin.store import Condition, Operator

_REASONS = {"match": "close match", "chain": "through a chain", "distance": "by distance alone"}


def search(
    context: Context,
    store: options.Store,
    index: options.IndexPath,
    vector: Annotated[str | None, Option(help="The query, as numbers such as 0.1,0.2,0.3.")] = None,
    queries: Annotated[
        Path | None, Option(help="A .npy, CSV, Parquet or JSON Lines file of queries.")
    ] = None,
    id_: Annotated[str | None, Option("--id", help="Search with the vector of this stored row.")] = None,
    k: Annotated[int, Option("-k", "--k", help="How many rows to return.")] = 10,
    offset: Annotated[int, Option(help="How many of the best rows to skip.")] = 0,
    where: Annotated[str | None, Option(help="An SQL filter, for LanceDB and PostgreSQL.")] = None,
    filters: Annotated[
        list[str] | None, Option("--filter", help="A test for any store, such as 'price<20'. Repeatable.")
    ] = None,
    columns: Annotated[str | None, Option(help="The rows' own columns to show, such as title,price.")] = None,
    exclude: Annotated[list[str] | None, Option(help="An id never to return. Repeatable.")] = None,
    group_by: Annotated[str | None, Option(help="A column, such as a chunk's document.")] = None,
    group_size: Annotated[int, Option(help="The most rows to return for each value of --group-by.")] = 1,
    explain: Annotated[
        bool, Option("--explain", help="Show why each row is there, its plain rank and its chain of hops.")
    ] = False,
    goal: options.Goal = None,
    changes: options.Changes = None,
    as_json: options.Json = False,
    id_column: options.IdColumn = None,
    vector_column: options.VectorColumn = None,
    metric: options.Metric = None,
    table: options.Table = None,
    vectors: options.Vectors = None,
) -> None:
    """Search a store, with reranking."""
    if [vector, queries, id_].count(None) != 2:
        raise InputError("Give the query in exactly one way: --vector, --queries or --id.")
    if where and filters:
        raise InputError("Give either --where or --filter, not both.")
    values = options.parse_changes(changes, goal, QuerySettings)
    with options.open_store(context, store, index) as opened:
        searcher = lpmt_plugin.Searcher(opened, index)
        text_ids = searcher.index.id_type == "utf8"
        shared: dict[str, Any] = {
            "k": k,
            "where": opened.compile_filter([_condition(each) for each in filters]) if filters else where,
            "columns": [name.strip() for name in columns.split(",")] if columns else [],
            "exclude": exclude and parse_ids(exclude, text_ids),
            "offset": offset,
            "settings": updated(searcher.index.query_settings, values or None),
            "explain": explain,
            "group_by": group_by,
            "group_size": group_size,
        }
        if queries is not None:
            names, matrix = read_queries(queries, opened.dimension)
            found = list(zip(names, searcher.search_batch(matrix, **shared), strict=True))
        elif vector is not None:
            found = [("0", searcher.search(parse_vector(vector, "--vector"), **shared))]
        else:
            found = [(str(id_), searcher.search_by_id(parse_ids([id_], text_ids).tolist()[0], **shared))]
        results = [(name, hits.to_list()) for name, hits in found]
    if as_json:
        print_json([{"query": name, "results": rows} for name, rows in results])
        return
    for name, rows in results:
        print(f"Query {printable(name)}" + ("" if rows else ": no rows"))
        if rows:
            cells = [_cells(rank, row) for rank, row in enumerate(rows, start=offset + 1)]
            print_table([title for title, _ in cells[0]], [[cell for _, cell in row] for row in cells])


def _condition(text: str) -> Condition:
    if null_test := re.fullmatch(r"\s*([^<>=!]+?)\s+is\s+(not\s+)?null\s*", text, re.IGNORECASE):
        return Condition(null_test[1], "is not null" if null_test[2] else "is null")
    if match := re.fullmatch(r"\s*([^<>=!]+?)\s*(<=|>=|!=|<>|==?|<|>|\bin\b|\bcontains\b)\s*(.+)", text):
        quoted, sign = (
            re.fullmatch(r"'([^']*)'\s*", match[3]),
            match[2].replace("==", "=").replace("<>", "!="),
        )
        value = quoted[1] if quoted else options.parse_value(match[3].strip())
        if (condition := Condition(match[1], cast(Operator, sign), value)).is_well_formed():
            return condition
    raise InputError(
        f"Cannot read the filter {text!r}. Write it as price<20, colour=red, 'id in [1, 2]', 'tags contains red' "
        "or 'note is null'."
    )


def _cells(rank: int, row: dict[str, Any]) -> list[tuple[str, object]]:
    cells = [
        ("rank", rank),
        ("id", row["id"]),
        ("score", f"{row['distance']:.4f}"),
        ("plain distance", f"{row['plain_distance']:.5g}"),
    ]
    cells += row.get("columns", {}).items()
    if reason := row.get("explanation"):
        chain = "".join(
            f" → {'(hidden)' if hop['id'] is None else hop['id']} ({hop['cost']:.2f})"
            for hop in reason["hops"]
        )
        cells += [
            ("plain rank", reason["plain_rank"]),
            ("reason", _REASONS[reason["reason"]]),
            ("chain (cost of each hop)", f"query{chain}" if chain else ""),
        ]
    return cells

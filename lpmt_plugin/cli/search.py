"""``lpmt search``."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import lpmt_plugin
from lpmt_plugin.cli import options
from lpmt_plugin.cli.output import print_json, print_table, printable, spelled_shares
from lpmt_plugin.cli.search_flags import SearchFlags
from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.ids import parse_ids
from lpmt_plugin.inputs.vector_columns import parse_vector
from lpmt_plugin.settings import QuerySettings

_REASONS = {"match": "close match", "chain": "through a chain", "distance": "by distance alone"}


def search(
    store: options.Store,
    index: options.IndexPath,
    vector: Annotated[str | None, Option(help="The query, as numbers such as 0.1,0.2,0.3.")] = None,
    text: Annotated[
        str | None, Option(help="The query as text. Beside --vector or --id, the words to look for.")
    ] = None,
    queries: options.Queries = None,
    id_: Annotated[str | None, Option("--id", help="Search with the vector of this stored row.")] = None,
    k: Annotated[int, Option("-k", "--k", help="How many rows to return.")] = 10,
    offset: Annotated[int, Option(help="How many of the best rows to skip.")] = 0,
    columns: options.Columns = None,
    exclude: Annotated[list[str] | None, Option(help="An id never to return. Repeatable.")] = None,
    like: Annotated[list[str] | None, Option(help="The id of a row that is right. Repeatable.")] = None,
    unlike: Annotated[list[str] | None, Option(help="The id of a row that is wrong. Repeatable.")] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show why each row is there, its plain rank, its chain and its words.")
    ] = False,
    why: Annotated[
        str | None, Option(metavar="ID", help="Only say where this row is, or why it is absent.")
    ] = None,
    changes: options.Changes = None,
    as_json: options.Json = False,
    *,
    model_flags: options.ModelFlags,
    search_flags: SearchFlags,
    store_flags: options.StoreFlags,
) -> None:
    """Search a store, with reranking."""
    from lpmt_plugin.evaluation.query_vectors import read_queries

    ways = [way for way in (vector, queries, id_) if way is not None]
    if len(ways) > 1 or (text is not None and queries is not None) or not (ways or like or text is not None):
        raise InputError("Give the query in exactly one way: --vector, --text, --queries, --id or --like.")
    if why is not None and (queries is not None or id_ is not None):
        raise InputError("--why needs one query, from --vector, --text or --like.")
    settings = options.changed_query_settings(index, options.parse_changes(changes, QuerySettings))
    shared = search_flags.arguments()
    with store_flags.open(store, index) as opened:
        model = model_flags.arguments()
        searcher = lpmt_plugin.Searcher(opened, index, settings=settings, expect_writes=False, **model)

        def stored(ids: list[str] | None) -> Any:
            return parse_ids(ids, searcher.index.id_type == "utf8").tolist() if ids else None

        shared.update(k=k, offset=offset, explain=explain, columns=options.parse_names(columns))
        shared.update(exclude=stored(exclude), like=stored(like), unlike=stored(unlike))
        query = text if vector is None else parse_vector(vector, "--vector")
        words = text if ways else None
        if why is not None:
            placement = searcher.explain(query, stored([why])[0], text=words, **shared)
            if as_json:
                print_json(asdict(placement))
            else:
                print(printable(placement))
            return
        if queries is not None:
            given = read_queries(queries, opened, embed=model["embed"])
            uses_words = searcher.index.has_text or "query_type" in shared or "scorer" in shared
            batch = searcher.search_batch(given.vectors, text=given.texts if uses_words else None, **shared)
            found = list(zip(given.ids, batch, strict=True))
        elif id_ is not None:
            found = [(id_, searcher.search_by_id(stored([id_])[0], text=words, **shared))]
        else:
            found = [("0", searcher.search(query, text=words, **shared))]
    if as_json:
        print_json(
            [{"query": name, "is_far": hits.is_far, "results": hits.to_list()} for name, hits in found]
        )
        return
    for name, hits in found:
        remark = ": no rows" if len(hits) == 0 else ", which is far from every row" if hits.is_far else ""
        print(f"Query {printable(name)}{remark}")
        if cells := [_cells(rank, row) for rank, row in enumerate(hits.to_list(), start=offset + 1)]:
            print_table([title for title, _ in cells[0]], [[cell for _, cell in row] for row in cells])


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
            ("reason", _REASONS.get(reason["reason"], reason["reason"])),
            ("chain (cost of each hop)", f"query{chain}" if chain else ""),
        ]
        if "shares" in reason:
            cells += [("shares", spelled_shares(reason["shares"])), ("terms", " ".join(reason["terms"]))]
    return cells

"""The same options through every entry point, against ``Searcher.search``."""

from types import SimpleNamespace

import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.hnswlib import HnswlibStore, RerankedIndex
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import InputError, QuerySettings, Searcher, reindex
from tests.adapters.frameworks import LangChain, LlamaIndex, Row
from tests.server.clients import client_of
from tests.support import hnsw_index
from tests.texts import QUERY, TEXTS, embedded

pytestmark = pytest.mark.usefixtures("patient_queries")

COUNT = 100
VECTOR = embedded(QUERY)
ROWS = [Row(f"{number:02}", TEXTS[number], {"shelf": number % 7}) for number in range(COUNT)]
OPTIONS = [
    {"goal": "answer"},
    {"goal": "similar", "offset": 3},
    {"settings": QuerySettings(plain_weight=1)},
    {"exclude": list(range(0, COUNT, 2)), "group_by": "shelf", "group_size": 2, "offset": 1},
]


@pytest.fixture(scope="module")
def entries(tmp_path_factory, data):
    """Each entry point as a function from options to its rows' ids and explanations."""
    folder = tmp_path_factory.mktemp("entries")
    vectors = data.vectors[:COUNT]
    table = lance_table(folder, vectors, shelf=[row.metadata["shelf"] for row in ROWS])
    reindex(store := LanceDBStore(table, metric="l2"), path := folder / "index")
    reindex(hnsw := HnswlibStore(hnsw_index(vectors, space="l2")), folder / "hnsw")

    def lance(hook):
        rows = table.search(VECTOR).limit(COUNT).rerank(*hook).to_list()
        return [(row["id"], row.get("_explanation")) for row in rows]

    def labels(made, asked):
        for options in (made, asked):
            if "group_by" in options:
                options["group_by"] = lambda id_: id_ % 7  # hnswlib has no columns
        found = RerankedIndex(hnsw, folder / "hnsw", **made).knn_query(VECTOR, **asked)[0][0]
        return [(label, None) for label in found.tolist()]

    def framework_entries(framework):
        framework.add(held := framework.empty_store("faiss", folder), ROWS)

        def retriever(**options):
            made = framework.Retriever.from_vectorstore(held, folder / framework.__name__, **named(options))
            return pairs(framework.retrieve(made, QUERY))

        def reranker(**options):
            return pairs(framework.rerank(path, ROWS, QUERY, **options))

        return {f"{framework.__name__} retriever": retriever, f"{framework.__name__} reranker": reranker}

    def named(options):
        return options | {"exclude": [ROWS[id_].id for id_ in options.get("exclude", ())]}

    def pairs(rows):
        return [(int(row.id), row.metadata.get("_explanation")) for row in rows]

    def post(route, settings=None, **body):
        if settings is not None:
            body["settings"] = {"plain_weight": settings.plain_weight}
        answer = client.post(route, json={"vector": VECTOR, **body}).json()
        if "detail" in answer:
            raise InputError(answer["detail"])
        return [(row["id"], row.get("explanation")) for row in answer["results"]]

    with client_of(folder / "rows.lance", "--index", path, "--metric", "l2") as client:
        calls = {
            "LPMTReranker": lambda **options: lance(LPMTReranker(path, **options).bind(VECTOR)),
            "bind": lambda **options: lance(LPMTReranker(path, top_k=1).bind(VECTOR, **options)),
            "RerankedIndex": lambda **options: labels(options, {}),
            "knn_query": lambda **options: labels({"k": 1}, options),
            **framework_entries(LangChain),
            **framework_entries(LlamaIndex),
            "/v1/search": lambda **options: post("/v1/search", **options),
            "/v1/rerank": lambda **options: post("/v1/rerank", candidate_ids=list(range(COUNT)), **options),
        }
        yield SimpleNamespace(calls=calls, searcher=Searcher(store, path), client=client)


@pytest.mark.parametrize("options", OPTIONS)
def test_an_option_gives_the_same_rows_everywhere(entries, options):
    expected = entries.searcher.search(VECTOR, 10, **options).ids.tolist()
    assert expected != entries.searcher.search(VECTOR, 10).ids.tolist()
    found = {name: [id_ for id_, _ in call(k=10, **options)] for name, call in entries.calls.items()}
    assert found == dict.fromkeys(found, expected)


def test_explanations_are_the_same_everywhere_or_refused(entries):
    def summary(why):
        return why["rank"], why["plain_rank"], why["reason"], [int(hop["id"]) for hop in why["hops"]]

    options = {"k": 5, "offset": 2, "explain": True}
    expected = [summary(row["explanation"]) for row in entries.searcher.search(VECTOR, **options).to_list()]
    for name, call in entries.calls.items():
        if name in ("RerankedIndex", "knn_query"):
            with pytest.raises(InputError, match="only labels and distances"):
                call(**options)
        else:
            assert [summary(why) for _, why in call(**options)] == expected, name


def test_a_hooks_explanation_names_no_row_that_its_search_left_out(entries):
    hook = LPMTReranker(entries.searcher.index, explain=True, exclude=iter([0]))
    for _ in range(2):
        search = entries.searcher.store.table.search(VECTOR).where("id % 2 = 0").limit(COUNT)
        rows = search.rerank(*hook.bind(VECTOR)).to_list()
        assert len(rows) == COUNT // 2 - 1
    named = {hop["id"] for row in rows for hop in row["_explanation"]["hops"]}
    assert None in named
    assert all(id_ % 2 == 0 for id_ in named - {None})


def test_where_and_columns_work_with_a_store_and_are_refused_without(entries, tmp_path):
    expected = entries.searcher.search(VECTOR, 5, "shelf = 3", columns=["shelf"])
    wheres = {
        "knn_query": lambda id_: id_ % 7 == 3,
        "LangChain retriever": {"shelf": 3},
        "/v1/rerank": {"column": "shelf", "operator": "=", "value": 3},
    }
    for name, where in wheres.items():
        assert [id_ for id_, _ in entries.calls[name](k=5, where=where)] == expected.ids.tolist(), name
    body = {"vector": VECTOR, "candidate_ids": [3, 4], "columns": ["shelf"]}
    reranked = entries.client.post("/v1/rerank", json=body).json()["results"]
    assert {row["id"]: row["columns"] for row in reranked} == {3: {"shelf": 3}, 4: {"shelf": 4}}
    for framework in (LangChain, LlamaIndex):
        folder = tmp_path / framework.__name__
        framework.add(held := framework.empty_store("lancedb", folder), ROWS)
        made = framework.Retriever.from_vectorstore(
            held, folder / "index", 5, where="metadata.shelf = 3", columns="id"
        )
        assert [int(row.metadata["id"]) for row in framework.retrieve(made, QUERY)] == expected.ids.tolist()
    for name in ("LPMTReranker", "bind", "LangChain reranker", "LlamaIndex reranker"):
        with pytest.raises(InputError, match="to that search"):
            entries.calls[name](where="shelf = 3")


def test_an_unknown_option_is_refused_everywhere(entries):
    for call in entries.calls.values():
        with pytest.raises(InputError, match="gaol"):
            call(k=3, gaol="answer")

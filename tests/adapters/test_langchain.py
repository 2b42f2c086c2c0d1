"""LangChain's own vector stores, written and filtered through LangChain."""

import asyncio

import numpy as np
import pytest
from langchain_chroma import Chroma
from langchain_community.vectorstores import LanceDB
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore

from lpmt_adapters.langchain import LPMTCompressor, LPMTRetriever
from lpmt_plugin import Index, InputError, QuerySettings
from tests.adapters.frameworks import LangChain
from tests.adapters.frameworks import LangChainModel as LookedUp
from tests.texts import LATER, QUERY, TEXTS, embedded


def documents(texts, first=0):
    rows = enumerate(texts, first)
    return [
        Document(text, id=f"d{row}", metadata={"shelf": f"it's {row % 3}", "row": row}) for row, text in rows
    ]


@pytest.fixture(params=["lancedb", "chroma", "faiss"])
def store(request, tmp_path):
    (store := LangChain.empty_store(request.param, tmp_path)).add_documents(documents(TEXTS))
    return store


def rows(found):
    return [document.metadata["row"] for document in found]


def test_it_returns_the_stores_documents_in_the_reranked_order(store, data, tmp_path):
    retriever = LPMTRetriever.from_vectorstore(store, tmp_path / "index", k=20)
    found, plain = retriever.invoke(QUERY), rows(store.similarity_search(QUERY, 20))
    expected = Index.build(data.vectors, metric="l2").rerank(embedded(QUERY), range(600), 20)
    assert rows(found) == expected.ids.tolist() != plain
    assert asyncio.run(retriever.ainvoke(QUERY)) == found == retriever.batch([QUERY] * 3)[2]
    scores = [document.metadata.pop("relevance_score") for document in found]
    np.testing.assert_allclose(scores, 1 / (1 + expected.distances), rtol=1e-4)
    assert found == [documents(TEXTS)[row] for row in expected.ids]
    assert "relevance_score" not in store.similarity_search(TEXTS[rows(found)[0]], 1)[0].metadata
    assert rows(retriever.invoke(QUERY, settings=QuerySettings(plain_weight=1))) == plain
    assert retriever.invoke(QUERY, goal="answer") == retriever.invoke(
        QUERY, settings=QuerySettings(goal="answer")
    )
    with pytest.raises(InputError, match="Give only one"):
        retriever.invoke(QUERY, where={"row": 1}, filter={"row": 2})
    assert sorted(row % 3 for row in rows(retriever.invoke(QUERY, group_by="shelf"))) == [0, 1, 2]


def test_it_takes_the_stores_own_filters(store, tmp_path):
    retriever = LPMTRetriever.from_vectorstore(
        store, tmp_path / "index", search_kwargs={"k": 30, "filter": {"shelf": "it's 1"}}
    )
    assert [row % 3 for row in rows(retriever.invoke(QUERY))] == [1] * 30
    few = "metadata.row < 7" if isinstance(store, LanceDB) else {"row": {"$lt": 7}}
    assert sorted(rows(asyncio.run(retriever.ainvoke(QUERY, filter=few)))) == list(range(7))
    if isinstance(store, Chroma):
        assert sorted(rows(retriever.invoke(QUERY, where_document={"$contains": "n59"}))) == [592, 595, 598]
    else:
        with pytest.raises(InputError, match="Only Chroma"):
            retriever.invoke(QUERY, where_document={"$contains": "n59"})


def test_writes_through_langchain_are_seen(store, tmp_path):
    retriever = LPMTRetriever.from_vectorstore(store, path := tmp_path / "index", k=10)
    gone = {0, *rows(retriever.invoke(QUERY))}
    store.delete([f"d{row}" for row in gone])
    assert len(set(rows(retriever.invoke(QUERY))) - gone) == 10
    store.add_documents(documents(LATER[: len(gone)], 600))

    def check(retriever):
        asked = [row for row in range(590, 600 + len(gone)) if row not in gone]
        assert [retriever.invoke((TEXTS + LATER)[row])[0].id for row in asked] == [f"d{row}" for row in asked]

    check(retriever)
    report = retriever.reindex()
    assert (report.added, report.changed, report.deleted) == (len(gone), 0, len(gone))
    check(retriever)
    check(LPMTRetriever.from_vectorstore(store, path))


@pytest.mark.parametrize("kind", ["lancedb", "chroma", "faiss"])
def test_a_store_that_is_filled_later(kind, tmp_path):
    retriever = LPMTRetriever.from_vectorstore(
        store := LangChain.empty_store(kind, tmp_path), tmp_path / "index"
    )
    assert retriever.invoke(QUERY) == []
    for first, last in ((0, 2), (2, 300)):
        store.add_documents(documents(TEXTS[first:last], first))
        assert rows(retriever.invoke(TEXTS[last - 1]))[0] == last - 1
    assert retriever.reindex().rows == 300


def test_a_table_that_langchain_overwrites_is_indexed_anew(tmp_path):
    (store := LangChain.empty_store("lancedb", tmp_path, mode="overwrite")).add_documents(documents(TEXTS))
    retriever = LPMTRetriever.from_vectorstore(store, tmp_path / "index", k=100)
    store.add_documents(documents(LATER, 600))
    assert sorted(rows(retriever.invoke(QUERY))) == list(range(600, 624))
    with pytest.raises(InputError, match="another collection"):
        LPMTRetriever.from_vectorstore(store, tmp_path / "index")
    assert retriever.reindex().rows == 24


def test_faiss_normalises_the_query_if_langchain_does(tmp_path):
    (store := LangChain.empty_store("faiss", tmp_path, normalize_L2=True)).add_documents(documents(TEXTS))
    retriever = LPMTRetriever.from_vectorstore(store, tmp_path / "index")
    assert retriever.invoke(TEXTS[9])[0].metadata["relevance_score"] > 0.99


def test_another_store_is_refused_and_its_results_can_be_compressed(data, tmp_path):
    store = InMemoryVectorStore.from_documents(documents(TEXTS), LookedUp())
    with pytest.raises(InputError, match=r"cannot wrap InMemoryVectorStore.*LPMTCompressor"):
        LPMTRetriever.from_vectorstore(store, tmp_path)
    (index := Index.build(data.vectors, [f"d{row}" for row in range(600)])).save(tmp_path)
    found = store.similarity_search(QUERY, 40)
    expected = [int(id_[1:]) for id_ in index.rerank(embedded(QUERY), [each.id for each in found]).ids]
    compressor, nameless = (
        LPMTCompressor(tmp_path, LookedUp()),
        [each.model_copy(update={"id": None}) for each in found],
    )
    assert rows(compressor.compress_documents(found, QUERY)) == expected != rows(found)
    assert rows(asyncio.run(compressor.acompress_documents(nameless, QUERY))) == expected
    by_key = LPMTCompressor(index=Index.build(data.vectors), embeddings=LookedUp(), id_key="row", top_n=5)
    assert rows(by_key.compress_documents(found, QUERY)) == expected[:5]

    mixed = compressor.compress_documents([*found[:3], *documents(LATER[:1], 600), *found[3:]], QUERY)
    scores = [each.metadata["relevance_score"] for each in mixed]
    assert (rows(mixed), scores) == ([*expected[:3], 600, *expected[3:]], sorted(scores, reverse=True))
    with pytest.warns(UserWarning, match="holds none"):
        assert compressor.compress_documents(documents(LATER[:3], 600), QUERY) == documents(LATER[:3], 600)

"""LlamaIndex's own vector stores, written and filtered through LlamaIndex."""

import asyncio

import numpy as np
import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import NodeRelationship, QueryBundle, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores.chroma import ChromaVectorStore
from llama_index.vector_stores.faiss import FaissVectorStore
from llama_index.vector_stores.lancedb import LanceDBVectorStore

from lpmt_adapters.llama_index import LPMTPostprocessor, LPMTRetriever
from lpmt_plugin import Index, InputError
from tests.adapters.frameworks import LlamaIndex
from tests.adapters.frameworks import LlamaIndexModel as LookedUp
from tests.texts import LATER, QUERY, TEXTS, embedded


def nodes(texts, first=0):
    return [
        TextNode(
            id_=f"d{row}",
            text=text,
            metadata={"shelf": f"it's {row % 3}", "row": row},
            relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"source{row}")},
        )
        for row, text in enumerate(texts, first)
    ]


@pytest.fixture(params=["lancedb", "chroma", "faiss", "faiss with a map"])
def built(request, tmp_path):
    (built := LlamaIndex.empty_store(request.param, tmp_path)).insert_nodes(nodes(TEXTS))
    return built


def rows(found):
    return [each.metadata["row"] for each in found]


def test_it_returns_the_stores_nodes_in_the_reranked_order(built, data, tmp_path):
    retriever = LPMTRetriever.from_vectorstore(built, path := tmp_path / "index", k=20)
    found, expected = (
        retriever.retrieve(QUERY),
        Index.build(data.vectors, metric="l2").rerank(embedded(QUERY), range(600), 20),
    )
    assert (
        rows(found) == expected.ids.tolist() != rows(built.as_retriever(similarity_top_k=20).retrieve(QUERY))
    )
    assert [each.node for each in found] == [nodes(TEXTS)[row] for row in expected.ids]
    np.testing.assert_allclose([each.score for each in found], 1 / (1 + expected.distances), rtol=1e-4)
    assert asyncio.run(retriever.aretrieve(QUERY)) == found
    if isinstance(built.vector_store, FaissVectorStore):
        with pytest.raises(InputError, match="Pass the VectorStoreIndex"):
            LPMTRetriever.from_vectorstore(built.vector_store, path)
    else:
        alone = LPMTRetriever.from_vectorstore(built.vector_store, path, similarity_top_k=20)
        assert alone.retrieve(QueryBundle("", embedding=embedded(QUERY))) == found


def test_it_takes_metadata_filters(built, tmp_path):
    def test(key, operator, value):
        return MetadataFilter(key=key, operator=operator, value=value)

    def joined(condition, *filters):
        return MetadataFilters(filters=list(filters), condition=condition)

    cases = [
        (joined("and", test("shelf", "==", "it's 1"), test("row", "<", 9)), [1, 4, 7]),
        (
            joined(
                "or",
                test("row", "in", [5, 500]),
                joined("and", test("row", "<=", 2), test("shelf", "!=", "it's 1")),
            ),
            [0, 2, 5, 500],
        ),
        (joined("and", test("row", ">", 595), test("row", "nin", [597])), [596, 598, 599]),
        (joined("and", test("shelf", "==", "x' OR '1'='1")), []),
    ]
    if not isinstance(built.vector_store, ChromaVectorStore):  # it has none of these
        cases.append((joined("or", test("shelf", "is_empty", None), test("row", "==", 8)), [8]))
        cases.append((joined("not", test("row", ">", 5), test("shelf", "text_match", "'s 2")), [0, 1, 3, 4]))
    for filters, expected in cases:
        retriever = LPMTRetriever.from_vectorstore(built, tmp_path / "index", 10, filters=filters)
        assert sorted(rows(retriever.retrieve(QUERY))) == expected
    grouped = LPMTRetriever.from_vectorstore(built, tmp_path / "index", 3, group_by="shelf")
    assert sorted(row % 3 for row in rows(grouped.retrieve(QUERY))) == [0, 1, 2]


def test_writes_through_llama_index_are_seen(built, tmp_path):
    retriever = LPMTRetriever.from_vectorstore(built, tmp_path / "index", k=10)
    gone = [] if type(built.vector_store) is FaissVectorStore else rows(retriever.retrieve(QUERY))[:4]
    if isinstance(built.vector_store, LanceDBVectorStore):
        # LlamaIndex puts ids in double quotes, which this LanceDB reads as the names of columns.
        built.vector_store.table.delete(f"metadata.row IN {tuple(gone)}")
    elif gone:
        built.delete_nodes([f"d{row}" for row in gone[:2]])
        for row in gone[2:]:
            built.delete_ref_doc(f"source{row}", delete_from_docstore=True)
    assert len(set(rows(retriever.retrieve(QUERY))) - set(gone)) == 10
    built.insert_nodes(nodes(LATER[:4], 600))
    asked = [row for row in range(590, 604) if row not in gone]
    assert [rows(retriever.retrieve((TEXTS + LATER)[row]))[0] for row in asked] == asked
    report = retriever.reindex()
    assert (report.added, report.changed, report.deleted) == (4, 0, len(gone))


def test_another_store_is_refused_and_its_results_can_be_postprocessed(data, tmp_path):
    built = VectorStoreIndex(nodes(TEXTS), embed_model=LookedUp())
    with pytest.raises(InputError, match=r"cannot wrap SimpleVectorStore.*LPMTPostprocessor"):
        LPMTRetriever.from_vectorstore(built, tmp_path)
    found, index = built.as_retriever(similarity_top_k=40).retrieve(QUERY), Index.build(data.vectors)
    expected = index.rerank(embedded(QUERY), rows(found), 7)
    for id_key in ("row", None):  # without the key, no node's id is the index's
        postprocessor = LPMTPostprocessor(index, LookedUp(), top_n=7, id_key=id_key)
        reranked = postprocessor.postprocess_nodes(found, query_str=QUERY)
        assert rows(reranked) == expected.ids.tolist() != rows(found)[:7]
        assert asyncio.run(postprocessor.apostprocess_nodes(found, query_str=QUERY)) == reranked
    with pytest.raises(InputError, match="needs the query"):
        postprocessor.postprocess_nodes(found)

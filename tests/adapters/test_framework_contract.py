"""What holds for the retrievers and the rerankers of every framework, on each of its stores."""

import asyncio
import copy
import json
import pickle
import warnings
from functools import cache
from types import SimpleNamespace

import faiss
import lancedb
import numpy as np
import pytest
from langchain_classic.retrievers import MultiQueryRetriever
from langchain_core.language_models import FakeListLLM
from llama_index.core import SummaryIndex, VectorStoreIndex
from llama_index.core.schema import IndexNode, TextNode
from scipy.spatial.distance import pdist

from lpmt_adapters.lancedb import LPMTReranker
from lpmt_plugin import Decay, Index, InputError, QuerySettings
from tests.adapters.frameworks import LangChain, LlamaIndex, LlamaIndexModel, Row
from tests.texts import LATER, QUERY, TEXTS, embedded

pytestmark = pytest.mark.usefixtures("patient_queries")

PLAIN = QuerySettings(plain_weight=1)
KINDS = ["lancedb", "chroma", "faiss"]
SHARED_NAMES = ["id", "text", "document", "vector", "doc_id"]
"""Keys of the metadata that one of the stores also uses for something of its own."""

ROWS = [
    Row(
        f"d{number}",
        text,
        {
            "shelf": "abc"[number % 3],
            **({"year": 2020 + number % 5} if number % 7 != 1 else {}),
            **dict.fromkeys(SHARED_NAMES, f"kind {number % 4}"),
        },
        source=f"book {number % 5}" if number % 20 else None,
    )
    for number, text in enumerate(TEXTS[:100])
]

every_framework = pytest.mark.parametrize("framework", [LangChain, LlamaIndex])
every_kind = pytest.mark.parametrize("kind", KINDS)


def filled(framework, kind, folder, rows=ROWS, **options):
    """A store of the rows, with a function that makes our retriever for it."""
    store = framework.empty_store(kind, folder, **options)
    framework.add(store, rows)

    def ours(**options):
        return framework.Retriever.from_vectorstore(store, folder / "index", **options)

    def retrieve(query=QUERY, **options):
        return framework.retrieve(ours(**options), query)

    return SimpleNamespace(store=store, ours=ours, retrieve=retrieve)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Gives ``filled`` stores, which no test may write to."""
    return cache(lambda framework, kind: filled(framework, kind, tmp_path_factory.mktemp("store")))


def contents(rows):
    return [(row.text, row.metadata, row.source) for row in rows]


def ids(rows):
    return [row.id for row in rows]


@every_kind
def test_with_reranking_off_it_gives_the_documents_of_langchains_own_retriever(shared, kind):
    made = shared(LangChain, kind)
    eighth, ninth = (score for _, score in made.store.similarity_search_with_score(QUERY, 9)[7:])
    radius = float(eighth + ninth) / 2
    threshold = made.store._select_relevance_score_fn()(radius)
    # LangChain's own filters fill a page only with these.
    fully = {"lancedb": {"prefilter": True}, "chroma": {}, "faiss": {"fetch_k": 100}}[kind]
    calls = [
        {},
        {"search_type": "similarity", "search_kwargs": {"k": 7}, "tags": ["mine"]},
        {"search_kwargs": {"k": 500, "filter": None}},
        {"search_kwargs": {"filter": {"metadata.shelf" if kind == "lancedb" else "shelf": "b"}, **fully}},
        {"search_kwargs": {"filter": {"id": "d7" if kind == "lancedb" else "kind 1"}, **fully}},
        {
            "search_type": "similarity_score_threshold",
            "search_kwargs": {"k": 20, "score_threshold": threshold},
        },
    ]
    own_to_the_kind = {
        "lancedb": [
            {"filter": "metadata.year > 2022", **fully},
            {"filter": {"metadata.text": "kind 3"}, **fully},
        ],
        "chroma": [
            {"filter": {"year": {"$gt": 2022}}},
            {"filter": {"document": "kind 2"}, "where_document": {"$contains": "n1"}},
            {"ids": ["d3", "d40"]},
            {"ids": "d3"},
        ],
        "faiss": [
            {"filter": {"$or": [{"year": [2021, 2022]}, {"$not": {"year": {"$neq": None}}}]}, **fully},
            {"filter": lambda metadata: metadata["shelf"] == "c", **fully},
            {"k": 20, "score_threshold": radius},
            {"search_type": "similarity", "lambda_mult": 0.3},
        ],
    }
    for call in calls + [{"search_kwargs": each} for each in own_to_the_kind[kind]]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Relevance scores must be between")
            expected = contents(LangChain.retrieve(made.store.as_retriever(**call), QUERY))
        ours = made.ours(settings=PLAIN, **call)
        assert contents(LangChain.retrieve(ours, QUERY)) == expected != [], call
        assert contents(LangChain.rows(asyncio.run(ours.ainvoke(QUERY)))) == expected, call


@every_kind
def test_with_reranking_off_it_gives_the_nodes_of_llama_indexs_own_retriever(shared, kind):
    made = shared(LlamaIndex, kind)
    calls = [{}, {"similarity_top_k": 7, "vector_store_query_mode": "default", "alpha": None}]
    if kind != "faiss":  # LlamaIndex has no filters for it
        calls += [
            {"similarity_top_k": 500},
            {"similarity_top_k": 9, **LlamaIndex.at_least(kind, "year", 2023)},
        ]
        calls += [{"vector_store_kwargs": {"where": {"id": "kind 1"} if kind == "chroma" else "id = 'd7'"}}]
    for call in calls:
        expected = LlamaIndex.retrieve(made.store.as_retriever(**call), QUERY)
        ours = made.ours(settings=PLAIN, **call)
        for found in (ours.retrieve(QUERY), asyncio.run(ours.aretrieve(QUERY))):
            assert ids(LlamaIndex.rows(found)) == ids(expected) != [], call
            assert contents(LlamaIndex.rows(found)) == contents(expected), call


@every_kind
@pytest.mark.filterwarnings("ignore:Relevance scores must be between")
def test_a_result_carries_the_similarity_that_the_frameworks_own_search_gives(shared, kind):
    made = shared(LangChain, kind)
    expected = [score for _, score in made.store.similarity_search_with_relevance_scores(QUERY, 5)]
    assert [row.similarity for row in made.retrieve(k=5, settings=PLAIN)] == pytest.approx(expected, rel=1e-4)
    # LlamaIndex's FAISS store gives distances.
    own = shared(LlamaIndex, "chroma" if kind == "faiss" else kind).store.as_retriever(similarity_top_k=5)
    found = shared(LlamaIndex, kind).retrieve(k=5, settings=PLAIN)
    assert [row.similarity for row in found] == pytest.approx(
        [each.score for each in own.retrieve(QUERY)], 1e-4, 0
    )


@every_kind
@every_framework
class TestEveryRetriever:
    def test_k_can_be_set_later(self, shared, framework, kind):
        retriever = shared(framework, kind).ours(k=3)
        framework.set_k(retriever, 11)
        assert len(framework.retrieve(retriever, QUERY)) == 11

    def test_maximal_marginal_relevance_is_diversity(self, shared, framework, kind):
        retrieve = shared(framework, kind).retrieve
        diverse = retrieve(k=5, **framework.mmr(0.25))
        assert diverse == retrieve(k=5, diversity=0.75)
        usual = retrieve(k=5)
        assert ids(retrieve(k=5, **framework.mmr(1))) == ids(usual)
        spreads = [pdist([embedded(row.text) for row in rows]).mean() for rows in (diverse, usual)]
        assert spreads[0] > spreads[1]

    def test_a_threshold_keeps_exactly_the_rows_that_reach_it(self, shared, framework, kind):
        retrieve = shared(framework, kind).retrieve
        plain = retrieve(k=9, settings=PLAIN)
        threshold = framework.threshold((plain[7].similarity + plain[8].similarity) / 2)
        assert (
            set(ids(retrieve(k=8, **threshold)))
            == set(ids(retrieve(k=50, **threshold)))
            == set(ids(plain[:8]))
        )
        shelves = [row.metadata["shelf"] for row in retrieve(k=8, group_by="shelf", **threshold)]
        assert sorted(shelves) == sorted({row.metadata["shelf"] for row in plain[:8]})
        assert retrieve(TEXTS[0], **framework.threshold(1.01)) == []

    def test_a_scorer_reads_the_texts_and_a_boost_reads_the_metadata(self, shared, framework, kind):
        retrieve = shared(framework, kind).retrieve
        fifth = retrieve(k=5)[4]
        scored = retrieve(
            k=2, scorer=lambda query, texts: [query == QUERY and text == fifth.text for text in texts]
        )
        assert fifth.id in ids(scored)
        assert len({row.metadata.get("year") for row in retrieve(k=5)} - {None}) > 1
        boosted = retrieve(k=5, boost=Decay("year", 0.05, origin=2020))
        assert [row.metadata["year"] for row in boosted] == [2020] * 5

    def test_a_row_that_lacks_the_key_fails_a_filter(self, shared, framework, kind):
        found = shared(framework, kind).retrieve(k=100, **framework.at_least(kind, "year", 2023))
        assert set(ids(found)) == {row.id for row in ROWS if row.metadata.get("year", 0) >= 2023}

    def test_group_by_names_the_users_key_even_if_the_store_uses_that_name(self, shared, framework, kind):
        for key in SHARED_NAMES:
            found = shared(framework, kind).retrieve(k=10, group_by=key)
            assert sorted(row.metadata[key] for row in found) == [f"kind {number}" for number in range(4)], (
                key
            )

    @pytest.mark.filterwarnings("error:No row has a value")
    @pytest.mark.parametrize(
        ("option", "named"),
        [({"group_by": "shelve"}, "shelve"), ({"alpha": 0.5}, "alpha"), ({"reranker": len}, "reranker")],
    )
    def test_an_option_that_can_do_nothing_is_named(self, shared, framework, kind, option, named):
        with pytest.raises((InputError, UserWarning), match=named):
            shared(framework, kind).retrieve(**option)


@every_framework
def test_a_copy_of_a_retriever_follows_its_own_copy_of_the_store(framework, tmp_path):
    made = filled(framework, "faiss", tmp_path)
    retriever = made.ours(k=5)
    expected = framework.retrieve(retriever, LATER[0])
    copies = [copy.deepcopy(retriever), pickle.loads(pickle.dumps(retriever))]
    framework.add(made.store, [Row("new", LATER[0], {})])
    assert framework.retrieve(retriever, LATER[0])[0].id == "new"
    assert [framework.retrieve(each, LATER[0]) for each in copies] == [expected] * 2


@every_framework
def test_an_id_that_is_appended_again_never_gives_the_other_rows_text(framework, tmp_path):
    made = filled(framework, "lancedb", tmp_path)
    retriever = made.ours(k=1)
    framework.add(made.store, [ROWS[3]._replace(text=LATER[0])])
    for text in (LATER[0], TEXTS[3]):
        assert [(row.id, row.text) for row in framework.retrieve(retriever, text)] == [("d3", text)]
    with pytest.raises(InputError, match="d3"):
        retriever.reindex()


@every_kind
@every_framework
def test_one_argument_gives_a_hybrid_search_that_follows_writes(framework, kind, tmp_path):
    made = filled(framework, kind, tmp_path, [*ROWS[:-1], ROWS[-1]._replace(text="rare words n99")])
    assert "d99" not in ids(made.retrieve(f"rare {QUERY}", k=4))
    hybrid = made.ours(k=4, query_type="hybrid")
    assert "d99" in ids(framework.retrieve(hybrid, f'"rare {QUERY}"'))
    assert "d99" in ids(made.retrieve(QUERY, k=4, query_type="hybrid", text="rare"))
    assert "d99" not in ids(made.retrieve(f"rare {QUERY}", k=4))
    framework.add(made.store, [ROWS[-1]._replace(id="new", text="part ZX4050 n199")])
    assert "new" in ids(framework.retrieve(hybrid, f"ZX4050 {QUERY}"))
    assert "new" not in ids(framework.retrieve(hybrid, QUERY))
    assert hybrid.reindex().text_rows == 101


@every_framework
def test_a_search_by_vectors_takes_a_text_of_any_length(shared, framework, index):
    query = QUERY + " and so on" * 20_000
    retrieve = shared(framework, "faiss").retrieve
    assert retrieve(query) == retrieve(QUERY)
    rows = [row._replace(id=str(number)) for number, row in enumerate(ROWS[:5])]
    assert framework.rerank(index, rows, query) == framework.rerank(index, rows, QUERY)


def test_one_call_can_ask_for_a_hybrid_search(tmp_path):
    made = filled(LangChain, "faiss", tmp_path)
    for retriever in [made.ours(k=3), made.ours(k=3)]:  # the second finds the texts that the first has added
        before = retriever.invoke(f"{QUERY} n99")
        assert "d99" in set(ids(retriever.invoke(QUERY, query_type="hybrid", text="n99"))) - set(ids(before))
        assert retriever.invoke(f"{QUERY} n99") == before


@every_framework
def test_a_hybrid_search_refuses_another_model(framework, tmp_path, monkeypatch):
    made = filled(framework, "faiss", tmp_path)
    monkeypatch.setattr("tests.adapters.frameworks.embedded", lambda text: embedded(text)[::-1])
    with pytest.raises(InputError, match="does not match the stored vectors"):
        made.ours(query_type="hybrid")
    assert made.retrieve(query_type="hybrid", check_embed=False)


def test_the_model_is_checked_on_what_llama_index_embeds(tmp_path):
    """The model reads the first number in a text, which here is the metadata's."""
    index = LlamaIndex.empty_store("faiss", tmp_path)
    index.insert_nodes([TextNode(text=TEXTS[200 + row], metadata={"title": TEXTS[row]}) for row in range(50)])
    retriever = LlamaIndex.Retriever.from_vectorstore(
        index, tmp_path / "index", vector_store_query_mode="hybrid"
    )
    assert retriever.retrieve("n207")[0].text == TEXTS[207]


@every_framework
def test_a_stores_reranker_is_refused_where_it_would_do_nothing(framework, index, tmp_path):
    with pytest.raises(InputError, match=r"never calls its reranker=.*LPMTRetriever"):
        framework.empty_store("lancedb", tmp_path, reranker=LPMTReranker(index))
    made = filled(framework, "lancedb", tmp_path, reranker=lancedb.rerankers.RRFReranker(K=1))
    with pytest.raises(InputError, match="cannot use the store's reranker"):
        made.retrieve(query_type="hybrid")


@every_framework
class TestEveryReranker:
    @pytest.fixture(scope="class")
    def named_index(self, data):
        return Index.build(data.vectors[:100], ids(ROWS), metric="l2")

    @staticmethod
    def nearest(rows):
        return sorted(rows, key=lambda row: np.linalg.norm(np.subtract(embedded(row.text), embedded(QUERY))))

    @pytest.mark.parametrize("place", [0, 12, 30])
    @pytest.mark.parametrize("text", [QUERY, LATER[0], "", "garbled"])
    def test_a_changed_or_new_candidate_keeps_its_place(self, framework, named_index, place, text):
        *others, farthest = self.nearest(ROWS)
        expected = named_index.rerank(embedded(QUERY), ids(others[:30])).ids.tolist()
        assert expected != ids(others[:30])
        for id_ in (farthest.id, "new"):
            candidates = [*others[:place], Row(id_, text, {}), *others[place:30]]
            found = framework.rerank(named_index, candidates, QUERY)
            assert ids(found) == [*expected[:place], id_, *expected[place:]]
            assert (np.diff([row.score for row in found]) <= 0).all()
            assert found[0].score < 1
            assert framework.rerank(named_index, candidates, QUERY, top_n=13) == found[:13]

    def test_an_index_that_was_not_made_from_the_texts(self, framework, named_index):
        candidates = [row._replace(text=LATER[0]) for row in self.nearest(ROWS)[:30]]
        expected = named_index.rerank(embedded(QUERY), ids(candidates)).ids.tolist()
        assert ids(framework.rerank(named_index, candidates, QUERY)) == expected
        with pytest.warns(UserWarning, match="trust_ids"):
            assert ids(framework.rerank(named_index, candidates[::-1], QUERY)) == ids(candidates[::-1])
        unreadable = [row._replace(text="the model raises for this") for row in candidates[::-1]]
        assert ids(framework.rerank(named_index, unreadable, QUERY, trust_ids=True)) == expected

    def test_the_querys_words_count_if_the_index_has_text(self, framework, named_index, data):
        *candidates, last = self.nearest(ROWS)[:30]
        candidates.append(last._replace(text=f"{last.text} ZX4050"))
        texts = {row.id: row.text for row in candidates}
        index = Index.build(data.vectors[:100], ids(ROWS), metric="l2", text=texts)
        query = f"{QUERY} ZX4050"
        assert last.id in ids(framework.rerank(index, candidates, query, top_n=3))
        by_vectors = framework.rerank(index, candidates, query, top_n=3, query_type="vector")
        assert by_vectors == framework.rerank(named_index, candidates, query, top_n=3)
        assert last.id not in ids(by_vectors)
        with pytest.raises(InputError, match="keywords"):
            framework.rerank(named_index, candidates, query, query_type="hybrid")

    def test_a_scorer_reads_the_candidates_texts(self, framework, named_index):
        candidates = self.nearest(ROWS)[:30]
        fifth = framework.rerank(named_index, candidates, QUERY)[4]

        def scorer(query, texts):
            return [query == QUERY and text == fifth.text for text in texts]

        assert fifth.id in ids(framework.rerank(named_index, candidates, QUERY, top_n=2, scorer=scorer))

    def test_an_unknown_option_is_refused(self, framework, named_index):
        with pytest.raises((TypeError, ValueError), match="top_k"):
            framework.rerank(named_index, ROWS, QUERY, top_k=3)


class TestLangChainAlone:
    def test_scores_do_not_keep_repeats_in_a_multi_query_retriever(self, shared):
        retriever = shared(LangChain, "faiss").ours(k=40)
        found = MultiQueryRetriever.from_llm(retriever, FakeListLLM(responses=["\n".join(LATER[:4])])).invoke(
            QUERY
        )
        assert sorted(ids(found)) == sorted(
            {each.id for text in LATER[:4] for each in retriever.invoke(text)}
        )
        metadata = found[0].metadata
        assert 0 < metadata["relevance_score"] <= 1
        assert json.loads(json.dumps(metadata)) == metadata == pickle.loads(pickle.dumps(metadata))
        assert metadata != {**metadata, "shelf": "another"}

    def test_a_chroma_collection_that_is_reset_is_followed(self, tmp_path):
        made = filled(LangChain, "chroma", tmp_path)
        retriever = made.ours(k=100)
        made.store.reset_collection()
        assert retriever.invoke(QUERY) == []
        LangChain.add(
            made.store, [row._replace(text=TEXTS[200 + number]) for number, row in enumerate(ROWS[:30])]
        )
        assert sorted(each.page_content for each in retriever.invoke(QUERY)) == TEXTS[200:230]

    def test_the_users_own_relevance_score_is_kept(self, tmp_path):
        rows = [row._replace(metadata={"relevance_score": 7}) for row in ROWS]
        metadata = filled(LangChain, "faiss", tmp_path, rows).ours().invoke(TEXTS[3])[0].metadata
        one = pytest.approx(1, abs=1e-4)
        assert dict(metadata) == {"relevance_score": 7, "lpmt_relevance_score": one, "similarity": one}

    @pytest.mark.parametrize("kind", ["faiss", "lancedb"])
    def test_ids_may_be_numbers(self, kind, tmp_path):
        made = filled(LangChain, kind, tmp_path, [row._replace(id=number) for number, row in enumerate(ROWS)])
        expected = contents(LangChain.retrieve(made.store.as_retriever(search_kwargs={"k": 5}), TEXTS[9]))
        assert contents(made.retrieve(TEXTS[9], k=5, settings=PLAIN)) == expected
        assert contents(made.retrieve(TEXTS[9], k=4, settings=PLAIN, exclude=[9])) == expected[1:]

    def test_a_threshold_keeps_every_row_that_passes_while_reranking(self, shared):
        made = shared(LangChain, "faiss")
        plain = made.store.similarity_search_with_score(QUERY, 9)
        assert set(ids(made.retrieve(k=8))) != {each.id for each, _ in plain[:8]}
        found = made.retrieve(k=8, score_threshold=float(plain[7][1] + plain[8][1]) / 2)
        assert set(ids(found)) == {each.id for each, _ in plain[:8]}

    def test_a_threshold_on_inner_products(self, tmp_path, monkeypatch):
        monkeypatch.setattr("tests.adapters.frameworks.embedded", lambda text: _unit(embedded(text)))
        options = {"index": faiss.IndexFlatIP(16), "distance_strategy": "MAX_INNER_PRODUCT"}
        made = filled(LangChain, "faiss", tmp_path, **options)
        expected = made.store.similarity_search(QUERY, 100, score_threshold=0.4)
        assert 0 < len(expected) < 50
        for options in ({"score_threshold": 0.4}, LangChain.threshold(0.4)):
            assert sorted(ids(made.retrieve(k=100, **options))) == sorted(ids(expected))

    def test_lancedbs_metric_is_used_or_refused(self, shared, tmp_path):
        store = shared(LangChain, "lancedb").store
        cosine = {"k": 20, "metrics": "cosine"}
        ours = LangChain.Retriever.from_vectorstore(store, tmp_path, settings=PLAIN, search_kwargs=cosine)
        expected = LangChain.retrieve(store.as_retriever(search_kwargs=cosine), QUERY)
        assert contents(LangChain.retrieve(ours, QUERY)) == contents(expected)
        with pytest.raises(InputError, match="built for the metric cosine"):
            ours.invoke(QUERY, metrics="l2")


def _unit(vector):
    return (np.array(vector) / np.linalg.norm(vector)).tolist()


@every_kind
class TestLlamaIndexAlone:
    def test_group_by_the_source_document(self, shared, kind):
        sources = [row.source for row in shared(LlamaIndex, kind).retrieve(k=50, group_by="ref_doc_id")]
        # A node with no source document is in no group.
        assert sorted(map(str, sources)) == ["None"] * 5 + [f"book {number}" for number in range(5)]

    def test_node_ids_and_doc_ids_limit_the_search(self, shared, kind):
        retrieve = shared(LlamaIndex, kind).retrieve
        assert set(ids(retrieve(k=50, doc_ids=["book 1"]))) == set(ids(ROWS[1::5]))
        assert ids(retrieve(k=50, doc_ids=["book 1"], node_ids=["d5", "d6"])) == ["d6"]
        assert retrieve(doc_ids=[]) == retrieve(node_ids=[]) == []

    def test_an_index_of_objects_gives_their_contents(self, kind, tmp_path):
        def retriever(text):
            return SummaryIndex([TextNode(text=f"the content of {text}")]).as_retriever()

        objects = [IndexNode(index_id=text, text=text, obj=retriever(text)) for text in TEXTS[:10]]
        storage = LlamaIndex.empty_store(kind, tmp_path).storage_context
        index = VectorStoreIndex(objects=objects, storage_context=storage, embed_model=LlamaIndexModel())
        ours = LlamaIndex.Retriever.from_vectorstore(index, tmp_path / "index", settings=PLAIN)
        expected = LlamaIndex.retrieve(index.as_retriever(), TEXTS[3])
        assert ids(LlamaIndex.retrieve(ours, TEXTS[3])) == ids(expected)
        assert expected[0].text == f"the content of {TEXTS[3]}"


def test_overfetch_factor_gives_as_many_nodes_as_llama_indexs_own_retriever(tmp_path):
    made = filled(LlamaIndex, "lancedb", tmp_path, overfetch_factor=3)
    expected = LlamaIndex.retrieve(made.store.as_retriever(similarity_top_k=4), QUERY)
    assert len(expected) == 12
    assert ids(made.retrieve(k=4, settings=PLAIN)) == ids(expected)

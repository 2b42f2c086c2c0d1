"""Keywords in the one pipeline: the formula, codes, every option, explanations and the query model."""

import pickle
from collections import Counter

import lancedb
import numpy as np
import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_adapters.lancedb.view import LanceDBView
from lpmt_plugin import BuildSettings, Index, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.query.signals.weights import WEIGHTS
from tests.keywords.corpus import PLAIN_TEXTS, QUERIES, SHELVES, TEXTS, VECTORS, hashing_model, word
from tests.support import cosine_order

QUERY = QUERIES[0]
TEXT = f"{word(0)} {word(43)} {word(47)} {word(90)}"


@pytest.fixture(scope="module")
def searcher():
    return Searcher(ArrayStore(VECTORS), Index.build(VECTORS, text=TEXTS))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = lance_table(tmp_path_factory.mktemp("db"), VECTORS, text=TEXTS, shelf=SHELVES)
    table.create_index("text", config=lancedb.index.FTS())
    return table


@pytest.fixture(scope="module")
def on_table(table, tmp_path_factory):
    store = LanceDBStore(table, metric="cosine")
    reindex(store, path := tmp_path_factory.mktemp("index"), text="text")
    return Searcher(store, path)


def test_the_first_page_follows_the_documented_formula(searcher):
    counts = np.array([[Counter(text.split())[term] for term in TEXT.split()] for text in TEXTS])
    lengths = np.array([len(text.split()) for text in TEXTS])
    idf = np.log(1 + (600 - (counts > 0).sum(0) + 0.5) / ((counts > 0).sum(0) + 0.5))
    bm25 = counts / (counts + 1.2 * (0.25 + 0.75 * lengths / lengths.mean())[:, None]) @ idf
    coverage = (counts > 0) @ idf
    matches = np.argsort(-bm25, kind="stable")[:40]
    best, tenth = bm25[matches[[0, 9]]]
    odds = (best / 8) ** WEIGHTS.by_best_score * (lengths.mean() / 30) ** WEIGHTS.by_length
    odds *= np.exp(WEIGHTS.by_lead * (2 / 3 - tenth / best))
    total = odds * WEIGHTS.bm25 * bm25 / best
    total += 2 * odds / (1 + odds) * WEIGHTS.coverage * coverage / coverage[matches].max()

    by_vectors = searcher.search(QUERY, 40)
    ranks = np.full(600, 40)
    ranks[by_vectors.ids] = np.arange(40)
    total += WEIGHTS.rank / (1 + ranks / 15)
    total[by_vectors.ids] += WEIGHTS.merit * np.exp(-by_vectors.distances)
    contents = searcher.index.contents
    nodes = contents.collection.members.row_nodes
    of_nodes = np.square(contents.graph.vectors - QUERY / np.linalg.norm(QUERY)).sum(axis=1)
    sample = np.sort(of_nodes[::4])
    total -= of_nodes[nodes] / ((sample[-16] - sample[15]) / 2.56)

    states = np.zeros((600, 600))
    np.add.at(states, (np.arange(600)[:, None], contents.graph.state_nodes), contents.graph.state_mass)
    states = states[nodes]
    pool = np.union1d(by_vectors.ids, matches)
    seeds = pool[np.argsort(-total[pool])[:10]]
    mixture = np.exp(total[seeds]) / np.exp(total[seeds]).sum() @ states[seeds]
    total += WEIGHTS.feedback * np.sqrt(states * mixture).sum(axis=1)
    pool = np.union1d(pool, np.flatnonzero(np.isin(nodes, np.argsort(-mixture)[:10])))

    hits = searcher.search(QUERY, 40, text=TEXT)
    assert hits.ids.tolist() == pool[np.argsort(-total[pool])[:40]].tolist()
    np.testing.assert_allclose(hits.distances, np.log(np.exp(total[pool]).sum()) - total[hits.ids], atol=1e-3)


def test_the_graph_brings_neighbours_of_a_keyword_match(searcher):
    by_vectors = searcher.search(QUERY, 60).ids
    match = by_vectors[-1]
    hits = searcher.search(QUERY, 40, text=f"ZX{4000 + match}", settings=QuerySettings(keyword_weight=0.8))
    brought = set(hits.ids[1:]) - set(by_vectors[:40])
    assert hits.ids[0] == match
    assert len(brought) >= 3
    assert brought <= set(cosine_order(VECTORS, VECTORS[match])[:60])


@pytest.mark.parametrize("goal", ["balanced", "answer", "similar"])
@pytest.mark.parametrize("spelling", ["ZX{}", "zx-{}"])
def test_a_rare_code_comes_first_alone_and_near_the_top_in_a_sentence(searcher, goal, spelling):
    for row, query in zip(range(0, 600, 25), QUERIES, strict=True):
        code = spelling.format(4000 + row)
        assert searcher.search(query, text=code, goal=goal).ids[0] == row
        assert row in searcher.search(query, 3, text=f"{PLAIN_TEXTS[row - 1]} {code}?", goal=goal).ids


def test_short_codes_and_several_in_one_query():
    far = cosine_order(VECTORS, QUERY)[-5:]
    codes = dict(zip(far.tolist(), ["E47", "NO_ROUTE", "QWXZ", "2.0.1", "2.0.1"], strict=True))
    index = Index.build(
        VECTORS, text=[f"{text} {codes.get(row, '')}" for row, text in enumerate(PLAIN_TEXTS)]
    )
    searcher = Searcher(ArrayStore(VECTORS), index)
    assert set(searcher.search(QUERY, 3, text=f"{TEXT} e47 no_route QWXZ 2.0.1").ids) == set(far[:3])
    assert set(searcher.search(QUERY, 3, text=f"{TEXT} 2.0.1").ids) > set(far[3:])


@pytest.mark.parametrize(
    "settings", [BuildSettings(codec="int8"), BuildSettings(ranking="walk")], ids=["int8", "walk"]
)
def test_other_kinds_of_index(searcher, settings):
    other = Searcher(ArrayStore(VECTORS), Index.build(VECTORS, text=TEXTS, settings=settings))
    assert len(set(other.search(QUERY, text=TEXT).ids) & set(searcher.search(QUERY, text=TEXT).ids)) >= 6


@pytest.mark.parametrize("rows", [0, 1, 2, 5])
def test_tiny_collections(rows):
    tiny = Searcher(ArrayStore(VECTORS[:rows]), Index.build(VECTORS[:rows], text=TEXTS[:rows]))
    hits = tiny.search(QUERY, text=f"ZX{4000 + rows - 1}", explain=True)
    assert (len(hits), hits.ids[:1].tolist()) == (rows, [rows - 1][:rows])
    assert np.isfinite(hits.distances).all()


def test_what_turns_keywords_on_and_off(searcher):
    with_model = Searcher(
        searcher.store, searcher.index, embed=lambda texts: [QUERY] * len(texts), check_embed=False
    )
    hybrid, by_vectors = searcher.search(QUERY, text=TEXT), searcher.search(QUERY)
    assert with_model.search(TEXT) == with_model.search(TEXT, query_type="hybrid") == hybrid != by_vectors
    assert with_model.search(TEXT, query_type="vector") == by_vectors
    assert with_model.search(TEXT, settings=QuerySettings(keyword_weight=0)) == by_vectors
    both = [hybrid, searcher.search(QUERY, text="ZX4007")]
    assert with_model.search_batch([TEXT, "ZX4007"]) == both
    assert searcher.search_batch([QUERY, QUERY], text=[TEXT, "ZX4007"]) == both
    assert searcher.search_batch([QUERY, QUERY], text=[TEXT, None])[1].ids.tolist() == by_vectors.ids.tolist()
    with pytest.raises(InputError, match="2 texts for 1 queries"):
        searcher.search_batch([QUERY], text=[TEXT, TEXT])
    without = Searcher(searcher.store, Index.build(VECTORS))
    for search in (without.search, lambda query, text: without.rerank(query, [1, 2], text=text)):
        with pytest.raises(InputError, match="Reindex with text="):
            search(QUERY, text=TEXT)


def test_until_the_first_job_a_hybrid_search_may_keep_the_stores_order(tmp_path):
    waiting = Searcher(ArrayStore(VECTORS), tmp_path / "index", missing_ok=True)
    assert waiting.search(QUERY, text=TEXT).ids.tolist() == cosine_order(VECTORS, QUERY)[:10].tolist()


def test_a_rerank_weighs_the_text_and_keeps_to_its_candidates(searcher):
    candidates = cosine_order(VECTORS, QUERY)[:100]
    hits = searcher.index.rerank(QUERY, candidates, text=f"ZX{4000 + candidates[-1]}")
    assert (hits.ids[0], sorted(hits.ids)) == (candidates[-1], sorted(candidates))
    assert sorted(searcher.rerank(QUERY, candidates[:5], text=TEXT).ids) == sorted(candidates[:5])


@pytest.mark.parametrize("route", ["listed", "checked", "behind", "full-text index"])
@pytest.mark.parametrize("shelves", [None, 25, 3, 1, 0])
def test_pages_join_up_under_filters_exclusions_and_groups(on_table, monkeypatch, route, shelves):
    options = {"text": TEXT, "exclude": [0, 1, 50], "columns": ["text"]}
    if route == "checked":
        monkeypatch.setattr(LanceDBView, "lists_quickly", lambda *_: False)
    elif route == "behind":
        monkeypatch.setattr(
            "lpmt_plugin.build.catching_up.LiveIndex.at", lambda own, *_: own.state._replace(version=None)
        )
    elif route == "full-text index":
        options["fts_columns"] = "text"
    where = None if shelves is None else f"shelf < {shelves}"
    passing = set(np.flatnonzero((50 if shelves is None else shelves) > SHELVES).tolist()) - {0, 1, 50}

    whole = on_table.search(QUERY, 600, where, **options)
    assert (len(whole), set(whole.ids)) == (len(passing), passing)
    assert (np.diff(whole.distances) >= 0).all()
    assert [hit.columns["text"] for hit in whole] == [TEXTS[id_] for id_ in whole.ids]
    for offset, k in ((0, 7), (35, 10), (150, 20)):
        assert on_table.search(QUERY, k, where, offset=offset, **options) == whole[offset : offset + k]
    firsts = np.sort(np.unique(SHELVES[whole.ids], return_index=True)[1])
    assert on_table.search(QUERY, 12, where, group_by="shelf", **options) == whole[firsts[:12]]


def test_a_code_obeys_the_filter_and_the_exclusions(on_table):
    assert on_table.search(QUERY, 1, "shelf = 7", text="ZX4507").ids.tolist() == [507]
    assert 507 not in on_table.search(QUERY, 600, "shelf != 7", text="ZX4507").ids
    assert 507 not in on_table.search(QUERY, 600, text="ZX4507", exclude=[507]).ids


def test_a_filtered_query_asks_lancedb_for_the_passing_ids_and_the_page(on_table, monkeypatch):
    calls = []
    for name in ("search", "fetch", "passing_ids"):
        own = getattr(LanceDBView, name)
        monkeypatch.setattr(
            LanceDBView, name, lambda *given, own=own: calls.append(own.__name__) or own(*given)
        )
    on_table.search(QUERY, 10, "shelf < 25", text=TEXT, columns=["text"])
    assert calls == ["passing_ids", "fetch"]


def test_an_explanation_gives_shares_and_terms(searcher):
    farthest = cosine_order(VECTORS, QUERY)[-1]
    text = f"{TEXT.upper()} or ZX{4000 + farthest}"
    hits = searcher.search(QUERY, 50, text=text, explain=True)
    for each in hits.explanations:
        assert each.terms == tuple(w for w in text.split() if w.lower() in TEXTS[each.id].lower().split())
        assert (sum(each.shares.values()), min(each.shares.values()) >= 0) == (pytest.approx(1), True)
        assert each.terms or each.shares["keywords"] == 0
    code = hits.explanations[hits.ids.tolist().index(farthest)]
    assert (code.reason, code.shares["vectors"], code.plain_rank) == ("keywords", 0, 600)
    assert set(hits.to_list()[0]["explanation"]["shares"]) == {"vectors", "keywords", "feedback"}
    assert "shares" not in searcher.search(QUERY, explain=True).to_list()[0]["explanation"]


def test_the_hook_ranks_as_a_searcher_does_with_the_tables_full_text_index(table, index):
    searcher = Searcher(LanceDBStore(table, metric="cosine"), index)
    for query, text in ((QUERY, TEXT), (QUERIES[1], "ZX4321"), (QUERIES[2], PLAIN_TEXTS[9])):
        expected = searcher.search(query, 5, text=text, explain=True)
        search = table.search(query_type="hybrid").vector(query).text(text).distance_type("cosine").limit(200)
        rows = search.rerank(*LPMTReranker(index, explain=True).bind(query, top_k=5)).to_list()
        assert [row["id"] for row in rows] == expected.ids.tolist()
        assert rows[0]["_explanation"]["shares"] == pytest.approx(expected.explanations[0].shares, abs=0.1)


@pytest.mark.parametrize(
    "text", ["body", ["title", "body"], dict(enumerate(TEXTS))], ids=["column", "two", "by id"]
)
def test_a_query_model_that_did_not_make_the_vectors_is_refused(tmp_path, text):
    model = hashing_model()
    store = ArrayStore(model(TEXTS), columns={"body": TEXTS, "title": TEXTS[::-1]})
    reindex(store, tmp_path, text=text)
    assert Searcher(store, tmp_path, embed=lambda texts: iter(model(texts))).search(TEXTS[9]).ids[0] == 9
    with pytest.raises(InputError, match="does not match the stored vectors"):
        Searcher(store, tmp_path, embed=hashing_model(seed=1))
    assert len(Searcher(store, tmp_path, embed=hashing_model(seed=1), check_embed=False).search("a")) == 10
    for wrong, message in (
        (lambda texts: model(texts)[:, :8], "dimension 8"),
        (lambda texts: model(texts)[:1], "1 vectors for 8 texts"),
        (lambda texts: model(texts)[0], "vectors from embed"),
        ("all-MiniLM-L6-v2", "must be a function"),
    ):
        with pytest.raises(InputError, match=message):
            Searcher(store, tmp_path, embed=wrong)


def same_vector(texts):
    return [QUERY] * len(texts)


def test_a_pickled_searcher_keeps_its_keywords_and_its_model(searcher):
    copy = pickle.loads(
        pickle.dumps(Searcher(searcher.store, searcher.index, embed=same_vector, check_embed=False))
    )
    assert copy.search(TEXT) == searcher.search(QUERY, text=TEXT)

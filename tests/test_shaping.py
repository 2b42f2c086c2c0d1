"""A scorer, examples, boosts, diversity, a cut-off and ``explain``, each alone."""

import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from inspect import signature
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from fastembed.common.model_description import ModelSource
from fastembed.rerank.cross_encoder import TextCrossEncoder
from qdrant_client import QdrantClient, models
from scipy.spatial.distance import cdist, pdist

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.hnswlib import RerankedIndex
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_adapters.qdrant import QdrantStore
from lpmt_plugin import (
    Boost,
    BuildSettings,
    Condition,
    Decay,
    Index,
    InputError,
    QuerySettings,
    Searcher,
    reindex,
)
from tests.onnx_models import write_model
from tests.support import Recorded, clusters, cosine_order, hnsw_index

VECTORS, CLASSES, QUERIES, QUERY_CLASSES = clusters()
QUERY = QUERIES[0]
NEAREST = cosine_order(VECTORS, QUERY)
DISTANCES = cdist(QUERIES, VECTORS, "cosine")
RANDOM = np.random.default_rng(0)
COLUMNS = {
    "body": [f"row {row}" for row in range(600)],
    "stars": RANDOM.uniform(1, 5, 600),
    "shelf": np.arange(600) % 7,
}
MONTH = timedelta(days=30)


@pytest.fixture(scope="module")
def searcher(index):
    return Searcher(ArrayStore(VECTORS, columns=COLUMNS), index)


@pytest.fixture(scope="module")
def usual(searcher):
    return searcher.search(QUERY, 600).ids


@pytest.fixture(scope="module")
def lance(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaping")
    table = lance_table(folder, VECTORS, **COLUMNS)
    store = LanceDBStore(table, metric="cosine")
    reindex(store, folder / "index", text="body")
    return table, Searcher(store, folder / "index")


def rows_in(texts):
    return np.array([int(text.split()[1]) for text in texts])


def by_stars(query, texts):
    return COLUMNS["stars"][rows_in(texts)]


def four_stars(query, texts):
    return by_stars(query, texts) >= 4


def scored(searcher, scorer, query=QUERY, **options):
    return searcher.search(query, text="words", scorer=scorer, scorer_text="body", **options)


@pytest.mark.parametrize("budget", [1, 2, 20, 90])
def test_a_scorer_reads_its_budget_of_rows_once_each(searcher, budget):
    read = []
    scored(
        searcher,
        lambda query, texts: read.extend(texts) or by_stars(query, texts),
        scorer_budget=budget,
        k=200,
    )
    assert len(read) == len(set(read)) == budget


def test_a_row_that_the_scorer_singles_out_comes_first(searcher):
    for query in QUERIES:
        tenth = searcher.search(query).ids[9]
        hits = scored(searcher, lambda _, texts, row=tenth: rows_in(texts) == row, query, explain=True)
        assert (hits.ids[0], hits.explanations[0].reason) == (tenth, "scorer")


def test_the_scale_of_a_scorer_does_not_matter_and_equal_scores_change_nothing(searcher, usual):
    rescaled = scored(searcher, lambda query, texts: 1e200 * four_stars(query, texts) - 1e201)
    assert rescaled.ids.tolist() == scored(searcher, four_stars).ids.tolist() != usual[:10].tolist()
    assert scored(searcher, lambda _, texts: [0.1] * len(texts)).ids.tolist() == usual[:10].tolist()


def test_the_budget_goes_to_the_neighbours_of_rows_that_score_well(searcher):
    def last_read(query, liked):
        batches = []
        scored(searcher, lambda _, texts: batches.append(rows_in(texts)) or batches[-1] == liked, query)
        return VECTORS[batches[-1]]

    gains = []
    for query in QUERIES:
        row = searcher.search(query).ids[9]
        before, after = (cdist(last_read(query, liked), VECTORS[[row]], "cosine") for liked in (None, row))
        gains.append(before.mean() - after.mean())
    assert np.mean(np.array(gains) > 0) > 0.8


def test_a_weight_runs_from_the_usual_order_to_the_scorers_own(searcher, usual):
    assert scored(searcher, by_stars, scorer_weight=0).ids.tolist() == usual[:10].tolist()
    hits = scored(searcher, by_stars, scorer_weight=1, scorer_budget=50, k=50)
    assert np.all(np.diff(COLUMNS["stars"][hits.ids]) < 0)


def test_noise_as_the_scorer_seldom_displaces_the_best_row(searcher):
    random = np.random.default_rng(0)
    pages = [scored(searcher, lambda _, texts: random.normal(size=len(texts)), query) for query in QUERIES]
    assert (
        sum(hits.ids[0] == searcher.search(query).ids[0] for hits, query in zip(pages, QUERIES, strict=True))
        >= 18
    )


def test_a_scorers_texts_come_from_the_index_columns_or_from_the_id(searcher, lance):
    expected = scored(searcher, four_stars).ids.tolist()
    assert lance[1].search(QUERY, text="words", scorer=four_stars).ids.tolist() == expected
    for source in (dict(enumerate(COLUMNS["body"])), COLUMNS["body"].__getitem__):
        hits = searcher.index.rerank(QUERY, NEAREST, 10, text="words", scorer=four_stars, scorer_text=source)
        assert hits.ids.tolist() == expected


def test_a_cross_encoder_is_called_in_its_own_way(searcher, tmp_path):
    class Predicts:
        def __call__(self, features):
            raise AssertionError("this is the model's forward pass")

        def predict(self, pairs):
            assert {query for query, _ in pairs} == {"words"}
            return by_stars("", [text for _, text in pairs])

    folder = write_model(
        tmp_path / "model", {str(row): [COLUMNS["stars"][row]] for row in range(600)}, sums=True
    )
    TextCrossEncoder.add_custom_model(folder, ModelSource(hf="local/stars"), "model.onnx")
    expected = scored(searcher, by_stars, scorer_weight=1).ids.tolist()
    for model in (Predicts(), TextCrossEncoder(folder, str(tmp_path), specific_model_path=folder)):
        assert scored(searcher, model, scorer_weight=1).ids.tolist() == expected


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (lambda query, texts: 1 / 0, "failed with ZeroDivisionError"),
        (lambda query, texts: [np.nan] * len(texts), "returned NaN"),
        (lambda query, texts: [None] * len(texts), "returned NaN"),
        (lambda query, texts: [1.0], r"returned 1 scores for \d+ texts"),
        (lambda query, texts: texts, "failed with ValueError"),
        ("a name", "scorer must be a function"),
    ],
)
def test_a_faulty_scorer_is_named(searcher, scorer, message):
    with pytest.raises(InputError, match=message):
        scored(searcher, scorer)


def test_examples_draw_the_page_to_their_class(searcher):
    between = VECTORS[CLASSES == 0].mean(axis=0) + VECTORS[CLASSES == 1].mean(axis=0)
    near = cosine_order(VECTORS, between)
    first, second = (near[CLASSES[near] == each][:2] for each in (0, 1))
    assert np.sum(CLASSES[searcher.search(between, like=first, unlike=second).ids] == 0) >= 9
    assert np.sum(CLASSES[searcher.search(between, like=second, unlike=first).ids] == 1) >= 9


def test_examples_are_ids_or_vectors_and_need_no_query(searcher):
    like = [int(np.argmax(each == CLASSES)) for each in (2, 4)]
    by_id = searcher.search(None, 20, like=like)
    assert not set(like) & set(by_id.ids)
    assert np.bincount(CLASSES[by_id.ids], minlength=6)[[2, 4]].min() >= 4
    for same in (VECTORS[like], [like[0], VECTORS[like[1]].tolist()], iter(like), pd.Series(like)):
        assert searcher.search(None, 20, like=same, exclude=like).ids.tolist() == by_id.ids.tolist()
    assert searcher.search(like=7).ids.tolist() == searcher.search(like=VECTORS[7], exclude=[7]).ids.tolist()


def test_a_boost_of_two_halves_a_rows_place(searcher, usual):
    hits = searcher.search(QUERY, 40, boost=Boost({usual[20]: 2, usual[2]: 0.1, usual[0]: 0}), explain=True)
    places = {id_: place for place, id_ in enumerate(hits.ids.tolist(), start=1)}
    # Two of the ten rows that are left before the 21st have fallen themselves.
    assert (places[usual[20]], places[usual[2]], places[usual[0]]) == (9, 28, 40)
    assert [each.id for each in hits.explanations[:9] if each.shares["boost"] > 0.3] == [usual[20]]
    assert searcher.search(QUERY, 200, boost=Boost(lambda _: 3)).ids.tolist() == usual[:200].tolist()


def test_boosts_multiply(searcher, usual):
    boosts = [Boost("stars", weight=2), Decay("shelf", 2, origin=3)]
    factors = COLUMNS["stars"] ** 2 * 0.5 ** (np.abs(COLUMNS["shelf"] - 3) / 2)
    for count in (40, 100):
        expected = usual[np.argsort(np.arange(1, count + 1) / factors[usual[:count]])][:10]
        hits = searcher.search(QUERY, boost=boosts, settings=QuerySettings(candidates=count))
        assert hits.ids.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "spelled",
    [
        lambda time: time,
        lambda time: time.date(),
        lambda time: time.replace(tzinfo=None),
        lambda time: time.astimezone(timezone(timedelta(hours=9))).isoformat(),
        lambda time: time.timestamp(),
        lambda time: np.datetime64(time.replace(tzinfo=None), "ns"),
        pd.Timestamp,
    ],
)
def test_a_decay_reads_dates_in_any_form(searcher, usual, spelled):
    ages = np.arange(600) * 7 % 97
    times = {
        row: spelled(datetime(2024, 6, 1, tzinfo=UTC) - timedelta(int(age))) for row, age in enumerate(ages)
    }
    expected = usual[np.argsort(np.arange(1, 41) * 2 ** (ages[usual[:40]] / 30))][:10]
    for origin in (None, date(2024, 6, 1)):
        assert (
            searcher.search(QUERY, boost=Decay(times, MONTH, origin=origin)).ids.tolist() == expected.tolist()
        )


@pytest.mark.parametrize("null", [None, np.nan, pd.NaT, pd.NA, "", np.datetime64("NaT", "s")])
def test_a_null_date_counts_as_the_median(searcher, usual, null):
    dates = dict.fromkeys(range(600), "2020-01-01") | {usual[5]: null, usual[8]: "2024-01-01"}
    hits = searcher.search(QUERY, 9, boost=Decay(dates, MONTH))
    assert hits.ids.tolist() == [usual[8], *usual[:8]]


def test_a_boost_and_the_pages_columns_take_one_call(index):
    store = Recorded(ArrayStore(VECTORS, columns=COLUMNS))
    searcher = Searcher(store, index)
    options = {"boost": [Boost("stars"), Decay("shelf", 2, origin=0)], "columns": ["body"]}
    store.calls.clear()
    searcher.search(QUERY, **options)
    searcher.search(QUERY, where=[Condition("shelf", "<", 6)], **options)
    searcher.rerank(QUERY, NEAREST[:30], **options)
    assert store.calls == ["fetch"] * 3


def test_diversity_spreads_the_page_and_keeps_the_best_row(searcher, usual):
    pages = [searcher.search(QUERY, diversity=diversity).ids for diversity in (0, 0.3, 0.6, 1)]
    assert pages[0].tolist() == usual[:10].tolist()
    assert {page[0] for page in pages} == {usual[0]}
    assert np.all(np.diff([pdist(VECTORS[page], "cosine").mean() for page in pages]) > 0)


def test_diversity_holds_back_copies(usual):
    vectors = np.vstack([VECTORS, np.repeat(VECTORS[usual[:1]], 9, axis=0)])
    searcher = Searcher(ArrayStore(vectors), Index.build(vectors))
    assert np.sum(searcher.search(QUERY).ids >= 600) == 9
    assert np.sum(searcher.search(QUERY, diversity=0.5).ids >= 600) == 0


@pytest.mark.parametrize("within", [0, 1, 7, 60, 300])
def test_a_cut_off_keeps_exactly_the_near_rows_in_their_order(searcher, within):
    for query, distances in zip(QUERIES, DISTANCES, strict=True):
        limit = np.sort([0, *distances])[within : within + 2].mean()
        whole = searcher.search(query, 600).ids
        expected = whole[distances[whole] <= limit].tolist()
        for k in (5, 600):
            assert searcher.search(query, k, max_distance=limit).ids.tolist() == expected[:k]


def test_the_options_on_a_store_of_similarities_with_uuids_and_no_schema(searcher):
    ids = [str(UUID(int=0xABC000 + row)) for row in range(600)]
    payloads = [{"stars": stars} for stars in COLUMNS["stars"]]
    client = QdrantClient(":memory:")
    client.create_collection("rows", models.VectorParams(size=16, distance="Cosine"))
    client.upsert("rows", models.Batch(ids=ids, vectors=VECTORS.tolist(), payloads=payloads))
    own = Searcher(QdrantStore(client, "rows"), Index.build(VECTORS, ids))
    hits = own.search(QUERY, 600, boost=Boost("stars"), max_distance=0.7)
    expected = searcher.search(QUERY, 600, boost=Boost("stars"), max_distance=0.3).ids
    assert hits.ids.tolist() == [ids[row] for row in expected] != []
    liked = own.search(QUERY, 600, like=[hits.ids[0].upper()], max_distance=0.7)
    assert set(liked.ids) == set(hits.ids[1:])
    with pytest.raises(InputError, match="No row has a value for 'starts'"):
        own.search(QUERY, boost=Boost("starts"))


def test_hits_say_when_the_query_is_far_from_every_row():
    padded = np.pad(VECTORS, ((0, 0), (0, 1)))
    searcher = Searcher(ArrayStore(padded), Index.build(padded))
    assert not any(hits.is_far for hits in searcher.search_batch(np.pad(QUERIES, ((0, 0), (0, 1)))))
    far = searcher.search(np.append(QUERY, 100))
    assert far.is_far is far[:3].is_far is pickle.loads(pickle.dumps(far)).is_far is True
    assert searcher.search(np.append(QUERY, 100), max_distance=0.1).is_far


def test_explain_says_why_a_row_is_absent(searcher, usual):
    best = int(usual[0])
    cases = {
        "returned": (best, {}),
        "other_page": (best, {"offset": 1}),
        "missing": (600, {}),
        "filtered": (best, {"where": [Condition("id", "!=", best)]}),
        "excluded": (best, {"like": [best]}),
        "too_far": (best, {"max_distance": 0.001}),
        "group_full": (usual[1], {"group_by": lambda _: "one"}),
    }
    for status, (id_, options) in cases.items():
        placement = searcher.explain(QUERY, id_, **options)
        assert (placement.status, placement.rank) == (
            status,
            1 if status in ("returned", "other_page") else None,
        )
    placement = searcher.explain(QUERY, NEAREST[29])
    assert (placement.plain_rank, placement.plain_distance) == (
        30,
        pytest.approx(np.sort(DISTANCES[0])[29], 1e-5),
    )
    assert str(placement).startswith(f"Row {NEAREST[29]} is on another page, at rank {placement.rank} ")


def test_explain_knows_a_row_that_is_far_down_or_has_no_vector():
    vectors = np.vstack([VECTORS, -VECTORS, np.zeros((1, 16))])
    with pytest.warns(UserWarning, match="1 zero"):
        searcher = Searcher(ArrayStore(vectors), Index.build(vectors))
    assert searcher.explain(QUERY, 1200).status == "no_vector"
    farthest = searcher.explain(VECTORS[0], 600)
    assert (farthest.status, farthest.plain_rank) == ("too_deep", 1200)


OPTIONS = {
    "scorer": {"scorer": four_stars, "text": "words"},
    "examples": {"like": [NEAREST[30]], "unlike": [NEAREST[0]]},
    "boost": {"boost": Boost("stars"), "settings": QuerySettings(candidates=600)},
    "diversity": {"diversity": 0.5},
    "max_distance": {"max_distance": np.sort(DISTANCES[0])[5:7].mean()},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_means_the_same_at_every_entry_point(lance, name):
    table, searcher = lance
    options = OPTIONS[name]
    hits = searcher.search(QUERY, 10, explain=True, **options)
    expected = hits.ids.tolist()
    assert expected != searcher.search(QUERY).ids.tolist()
    batched = options | ({"text": ["words"]} if "text" in options else {})
    assert searcher.search_batch([QUERY], 10, **batched)[0].ids.tolist() == expected
    assert searcher.rerank(QUERY, NEAREST, 10, **options).ids.tolist() == expected
    placement = searcher.explain(QUERY, expected[3], **options)
    assert (placement.rank, placement.explanation.shares) == (4, hits.explanations[3].shares)
    hook = LPMTReranker(searcher.index, k=10, explain=True, **options)
    found = table.search(QUERY).distance_type("cosine").limit(600).rerank(*hook.bind(QUERY)).to_arrow()
    assert found["id"].to_pylist() == expected


def test_a_batch_of_reranks_shares_its_examples_and_has_a_text_for_each_query(index):
    def scorer(query, texts):
        return [text == query for text in texts]

    wanted = index.rerank(QUERY, NEAREST, like=[3]).ids[[7, 8]].tolist()
    options = {"like": iter([3]), "scorer": scorer, "scorer_text": str, "text": list(map(str, wanted))}
    assert [hits.ids[0] for hits in index.rerank_batch([QUERY] * 2, [NEAREST] * 2, **options)] == wanted


@pytest.mark.parametrize("kind", ["no index", "two rows", "int8", "walk", "l2", "tags", "plain"])
def test_the_options_work_on_every_kind_of_index(kind):
    count = 2 if kind == "two rows" else 200
    metric = "l2" if kind == "l2" else "cosine"
    vectors = VECTORS[:count] + 1000 * (kind == "l2")
    ids = [f"row {row}" for row in range(count)]
    arguments = {
        "int8": {"settings": BuildSettings(codec="int8")},
        "walk": {"settings": BuildSettings(ranking="walk")},
        "tags": {"labels": CLASSES[:count]},
        "plain": {"query_settings": QuerySettings(plain_weight=1)},
    }.get(kind, {})
    index = None if kind == "no index" else Index.build(vectors, ids, metric, **arguments)
    searcher = Searcher(ArrayStore(vectors, ids, metric), index, missing_ok=True)
    distances = cdist(vectors[:1], vectors, "sqeuclidean" if kind == "l2" else "cosine")[0]
    limit = np.sort(distances)[-2 if count == 2 else 11 :][:2].mean() * (3 if count == 2 else 1)
    options = {"scorer": by_stars, "scorer_text": str, "text": "words", "boost": Boost(len), "diversity": 0.3}
    hits = searcher.search(None, 200, like=ids[:1], unlike=vectors[1:2] * 1.01, max_distance=limit, **options)
    assert sorted(rows_in(hits.ids)) == np.flatnonzero(distances <= limit)[1:].tolist() != []


def test_the_hnswlib_hook_takes_the_options(index, searcher):
    options = {"boost": Boost(COLUMNS["stars"].__getitem__), "diversity": 0.2, "like": iter([3])}
    hook = RerankedIndex(hnsw_index(VECTORS), index, **options)
    expected = searcher.search(QUERY, **options | {"like": [3]}).ids.tolist()
    assert hook.knn_query([QUERY, QUERY], 10)[0].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorer": by_stars, "scorer_text": "body"}, "needs the query's words"),
        ({"scorer": by_stars, "text": "words"}, "needs the rows' texts"),
        ({"scorer": by_stars, "text": "words", "scorer_text": "stars"}, "does not hold text"),
        ({"scorer": by_stars, "scorer_budget": 0}, "scorer_budget must be"),
        ({"scorer_budget": 5}, "scorer must be"),
        ({"like": [600]}, "example 600 is not"),
        ({"unlike": ["seven"]}, "ids are integers"),
        ({"like": [[1.0, 2.0]]}, "An example .* dimension 2"),
        ({"like": [None]}, "An example"),
        ({"like": range(10**12)}, "limit of 100"),
        ({"query": None, "unlike": [1]}, "query is None"),
        ({"boost": "stars"}, "boost must be"),
        ({"boost": Boost("body")}, "Boost by 'body' needs numbers"),
        ({"boost": Boost("starts")}, "starts"),
        ({"boost": Decay("body", MONTH)}, "needs dates such as"),
        ({"boost": Decay(lambda _: 1.7e12, MONTH)}, "in seconds"),
        ({"diversity": 1.5}, "diversity must be"),
        ({"max_distance": np.nan}, "max_distance must be"),
    ],
)
def test_a_bad_option_is_named(searcher, options, message):
    with pytest.raises(InputError, match=message):
        searcher.search(**{"query": QUERY} | options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((7, MONTH), "column must be"), (("a", 0), "half_life"), (("a", 5), "needs origin")],
)
def test_a_bad_decay_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Decay(*arguments)


def test_search_shows_its_options(searcher):
    assert {"query", "k", "group_by", "scorer", "max_distance"} < set(signature(searcher.search).parameters)

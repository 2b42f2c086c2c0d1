"""Collections in which every document is stored several times, each time a little differently."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import BuildSettings, Index, QuerySettings, Searcher, evaluate, reindex

DOCUMENTS, COPIES, DIMENSION = 300, 5, 128
DOCUMENT_OF = np.repeat(np.arange(DOCUMENTS), COPIES)
SPECTRUM = np.arange(1, DIMENSION + 1) ** -0.5


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def directions(count, seed, spectrum=SPECTRUM):
    return unit(np.random.default_rng(seed).normal(size=(count, DIMENSION)) * spectrum)


ORIGINALS = directions(DOCUMENTS, 0)
QUERIES = unit(ORIGINALS[:60] + 1.2 * directions(60, 1))
COLLECTIONS = {
    "revisions": unit(ORIGINALS[DOCUMENT_OF] + 0.15 * directions(len(DOCUMENT_OF), 2)),
    "noise": unit(ORIGINALS[DOCUMENT_OF] + 0.7 * directions(len(DOCUMENT_OF), 2, spectrum=1)),
}


@pytest.fixture(scope="module", params=[("revisions", "float32"), ("noise", "float32"), ("noise", "int8")])
def built(request, tmp_path_factory):
    kind, codec = request.param
    path = tmp_path_factory.mktemp("near_copies") / "index"
    reindex(ArrayStore(COLLECTIONS[kind]), path, settings={"codec": codec})
    return COLLECTIONS[kind], path, 1e-5 if codec == "float32" else 1e-2


def search(index, query, k, **options):
    return index.rerank(query, [0], k, expand=True, **options)


def test_the_copies_of_each_document_share_a_node(built):
    contents = Index.load(built[1]).contents
    assert adjusted_rand_score(DOCUMENT_OF, contents.nodes_of(np.arange(len(DOCUMENT_OF)))) > 0.97


@pytest.mark.parametrize("spectrum", [SPECTRUM, 1])
def test_distinct_rows_are_not_merged(spectrum):
    assert len(Index.build(directions(1500, 3, spectrum)).contents.graph.vectors) == 1500


def test_documents_come_as_they_would_without_their_copies():
    rows = COLLECTIONS["revisions"]
    alone = Index.build(unit(rows.reshape(DOCUMENTS, COPIES, -1).mean(axis=1)))
    searcher = Searcher(ArrayStore(rows), Index.build(rows))
    for query in QUERIES:
        settings = QuerySettings(plain_weight=1 - 0.9 / np.sqrt(COPIES))
        expected = alone.rerank(query, range(DOCUMENTS), 3, settings=settings).ids
        assert DOCUMENT_OF[searcher.search(query, 15).ids].tolist() == np.repeat(expected, COPIES).tolist()


def test_each_row_has_its_own_distance_and_a_family_is_in_plain_order(built):
    rows, path, tolerance = built
    searcher = Searcher(ArrayStore(rows), path)
    for query in QUERIES[:20]:
        hits = searcher.search(query, 40)
        np.testing.assert_allclose(hits.plain_distances, 1 - rows[hits.ids] @ query, atol=tolerance)
        nodes = searcher.index.contents.nodes_of(hits.ids)
        assert (np.diff(hits.plain_distances)[nodes[1:] == nodes[:-1]] >= 0).all()
        assert (np.diff(hits.distances) >= 0).all()
        assert searcher.search(query, 7).ids.tolist() == hits.ids[:7].tolist()


def test_a_copy_of_any_row_comes_first_and_alone_has_the_best_score(built):
    rows, path, _ = built
    searcher = Searcher(ArrayStore(rows), path)
    for row in range(0, len(rows), 7):
        hits = searcher.search(rows[row], 3)
        assert hits.ids[0] == row
        assert hits.distances[0] == 0 < hits.distances[1]


def test_with_reranking_off_the_order_is_plain():
    rows = COLLECTIONS["noise"]
    index = Index.build(rows)
    for query in QUERIES[:10]:
        hits = search(index, query, 50, settings=QuerySettings(plain_weight=1))
        assert hits.ids.tolist() == np.argsort(-rows @ query)[:50].tolist()


def test_writes_among_near_copies_are_seen_and_nothing_else_counts_as_changed(built, tmp_path):
    rows, path, _ = built
    Index.load(path).save(tmp_path / "index")
    edited = rows.copy()
    edited[11] = rows[12]
    edited[20] = QUERIES[0]
    report = reindex(ArrayStore(edited[1:], np.arange(1, len(rows))), tmp_path / "index")
    assert (report.added, report.changed, report.deleted) == (0, 2, 1)
    index = Index.load(tmp_path / "index")
    assert set(index.rerank(rows[12], range(1, 40), 2).ids) == {11, 12}
    assert set(index.rerank(rows[0], range(1, 40), 4, expand=True).ids) == {1, 2, 3, 4}
    given = np.arange(1, 30)
    hits = index.rerank(QUERIES[0], given, candidate_vectors=edited[given], explain=True)
    assert (hits.ids[0], hits.explanations[0].reason) == (20, "match")


def test_evaluate_measures_what_a_searcher_returns():
    rows = COLLECTIONS["noise"]
    store = ArrayStore(rows)
    qrels = {query: dict.fromkeys(range(COPIES * query, COPIES * (query + 1)), 1) for query in range(60)}
    searcher = Searcher(store, Index.build(rows))
    first = [DOCUMENT_OF[searcher.search(query, 1).ids[0]] for query in QUERIES]
    methods = evaluate(store, queries=QUERIES, qrels=qrels).methods
    assert methods["lpmt"].measures["P@1"] == pytest.approx(np.mean(first == np.arange(60)))
    plain = DOCUMENT_OF[(QUERIES @ rows.T).argmax(axis=1)]
    assert methods["plain"].measures["P@1"] == pytest.approx(np.mean(plain == np.arange(60)))


def test_the_published_ranking_keeps_every_row_as_a_node():
    index = Index.build(COLLECTIONS["revisions"], settings=BuildSettings(ranking="walk"))
    assert len(index.contents.graph.vectors) == len(DOCUMENT_OF)

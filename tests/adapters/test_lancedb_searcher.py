"""A searcher in place of a LanceDB table's own search."""

import asyncio

import lancedb
import numpy as np
import pytest
from lancedb.embeddings import TextEmbeddingFunction, get_registry, register
from lancedb.index import FTS, IvfFlat
from lancedb.pydantic import LanceModel, Vector
from lancedb.query import MatchQuery, PhraseQuery
from scipy.spatial.distance import cdist

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import InputError, QuerySettings, Searcher, reindex
from tests.support import large, same_hits
from tests.texts import QUERY, TEXTS, embedded

PLAIN = QuerySettings(plain_weight=1)


@register("looked-up")
class LookedUp(TextEmbeddingFunction):
    def ndims(self):
        return 16

    def generate_embeddings(self, texts):
        return [embedded(text) for text in texts]


@pytest.fixture(scope="module")
def searcher(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("texts"), get_registry().get("looked-up").create()

    class Row(LanceModel):
        id: int
        text: str = model.SourceField()
        vector: Vector(16) = model.VectorField()

    table = lancedb.connect(folder).create_table("rows", schema=Row)
    table.add(
        [
            {"id": row, "text": text + " rare" * (row % 31 == 0) + " word" * (row % 7)}
            for row, text in enumerate(TEXTS)
        ]
    )
    table.create_index("text", config=FTS())
    reindex(store := LanceDBStore(table), folder / "index")
    return Searcher(store, folder / "index")


def test_a_text_is_embedded_by_the_tables_function(searcher, index, data):
    expected = searcher.search(embedded(QUERY), 20, "id > 50")
    assert same_hits(searcher.search(QUERY, 20, "id > 50"), expected)
    assert same_hits(searcher.search_batch([TEXTS[0], QUERY], 20, "id > 50")[1], expected)
    frame = expected.to_pandas()
    assert (list(frame), frame["id"].tolist()) == (
        ["id", "text", "_distance", "_plain_distance"],
        expected.ids.tolist(),
    )
    with pytest.raises(InputError, match="no embedding function"):
        Searcher(ArrayStore(data.vectors), index).search(QUERY)


@pytest.mark.parametrize("where", [None, "id % 2 = 0"])
def test_a_tables_own_full_text_index_supplies_the_keywords(searcher, where):
    text, table = f"{QUERY} rare", searcher.store.table
    own = table.search(text, query_type="fts").limit(600)
    own = (own.where(where) if where else own).to_arrow()
    bm25 = dict(zip(own["id"].to_pylist(), own["_score"].to_pylist(), strict=True))
    hits = searcher.search(text, 10, where, query_type="hybrid", settings=QuerySettings(keyword_weight=1))
    assert [bm25[id_] for id_ in hits.ids] == pytest.approx(own["_score"].to_pylist()[:10])

    options = {"query_type": "hybrid", "columns": ["text"], "exclude": [0, 62]}
    whole = searcher.search(text, 70, where, **options)
    pages = [
        searcher.search(embedded(text), 7, where, offset=start, text=text, **options)
        for start in range(0, 70, 7)
    ]
    assert [hit for page in pages for hit in page] == list(whole)
    assert (len(set(whole.ids) - {0, 62}), (np.diff(whole.distances) >= 0).all()) == (70, True)
    assert all(hit.columns["text"].startswith(TEXTS[hit.id]) for hit in whole)
    true = cdist([embedded(text)], [embedded(TEXTS[id_]) for id_ in whole.ids], "sqeuclidean")[0]
    np.testing.assert_allclose(whole.plain_distances, true, rtol=1e-4)
    grouped = searcher.search(text, 5, where, group_by=lambda id_: id_ % 5, **options)
    firsts = np.sort(np.unique(whole.ids % 5, return_index=True)[1])
    assert grouped.ids.tolist() == whole.ids[firsts].tolist()


def test_equal_text_scores_keep_one_order_after_rows_are_added(tmp_path, data):
    table = lance_table(tmp_path, data.vectors, text=["same words"] * 600)
    table.create_index("text", config=FTS())
    table.add(arrow_rows(data.queries, 600 + np.arange(24), text=["same"] * 24))
    view = LanceDBStore(table, metric="cosine").view()
    assert len({tuple(view.search_text("same", 700).ids) for _ in range(20)}) == 1


def test_mistakes_are_named(searcher, shop):
    for options, message in (
        ({"query_type": "fts"}, "query_type"),
        ({"query_type": "hybrid", "fts_columns": "title"}, "no column 'title'"),
        ({"nprobe": 3}, "no argument 'nprobe'.*nprobes"),
        ({"nprobes": 0}, "nprobes must be"),
    ):
        with pytest.raises(InputError, match=message):
            searcher.search(QUERY, **options)
    with pytest.raises(InputError, match="needs a full-text index"):
        Searcher(shop.store, shop.path).search(embedded(QUERY), query_type="hybrid", text="a")


def test_an_async_table_is_searched_and_its_writes_are_seen(shop, data):
    async def main():
        table = await (await lancedb.connect_async(shop.address.parent)).open_table("rows")
        searcher = Searcher(LanceDBStore(table, metric="cosine"), shop.path)
        await table.add(arrow_rows(data.queries[:3], [600, 601, 602], price=[1] * 3, tags=[["new"]] * 3))
        return await asyncio.gather(
            *(searcher.asearch(query, 3, "price < 50", columns=["tags"]) for query in data.queries[:3])
        )

    assert [(hits[0].id, hits[0].columns) for hits in asyncio.run(main())] == [
        (id_, {"tags": ["new"]}) for id_ in (600, 601, 602)
    ]


def test_search_options_reach_the_stores_own_search(tmp_path):
    vectors, _, queries, _ = large(3000)
    (table := lance_table(tmp_path, vectors)).create_index("vector", config=IvfFlat(num_partitions=64))
    reindex(store := LanceDBStore(table), tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index", settings=PLAIN)

    def ours(**options):
        return [hits.ids.tolist() for hits in searcher.search_batch(queries[:20], 10, **options)]

    exact = cdist(queries[:20], vectors).argsort()[:, :10].tolist()
    assert (
        ours(nprobes=1)
        == [table.search(query).nprobes(1).to_arrow()["id"].to_pylist() for query in queries[:20]]
        != exact
    )
    assert ours(nprobes=64, refine_factor=2, ef=5) == ours(bypass_vector_index=True) == exact
    assert ours(maximum_nprobes=1) == ours(nprobes=1)
    for options in ({"settings": PLAIN}, {"where": "id % 100 = 0"}):
        whole = searcher.search(queries[0], 3000, nprobes=1, **options).ids.tolist()
        assert len(set(whole)) == (30 if "where" in options else 3000)
        assert searcher.search(queries[0], 10, offset=15, nprobes=1, **options).ids.tolist() == whole[15:25]


@pytest.mark.parametrize("with_position", [False, True])
def test_a_quoted_text_is_a_phrase_where_the_index_allows_it(data, index, tmp_path, with_position):
    texts = ["filler"] * 598 + ["arrived card", "card arrived"]
    table = lance_table(tmp_path, data.vectors, text=texts)
    table.create_index("text", config=FTS(with_position=with_position))
    searcher = Searcher(LanceDBStore(table, metric="cosine"), index)
    near = set(searcher.search(data.vectors[0]).ids.tolist())

    def matched(text):
        return set(searcher.search(data.vectors[0], query_type="hybrid", text=text).ids.tolist()) - near

    assert matched('"card arrived"') == ({599} if with_position else {598, 599})
    assert matched('"card" or "nothing"') == matched(MatchQuery("cart", "text", fuzziness=1)) == {598, 599}
    assert matched('"') == matched('""') == set()
    with pytest.raises(InputError, match="got int"):
        matched(7)
    if not with_position:
        with pytest.raises(InputError, match="with_position=True"):
            matched(PhraseQuery("card arrived", "text"))

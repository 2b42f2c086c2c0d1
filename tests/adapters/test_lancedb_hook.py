import asyncio
import pickle

import lancedb
import numpy as np
import pyarrow as pa
import pytest
from lancedb.embeddings import TextEmbeddingFunction, register
from lancedb.pydantic import LanceModel, Vector
from lancedb.query import MatchQuery, PhraseQuery

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Index, InputError, reindex
from tests.support import clusters

VECTORS = clusters().vectors


@register("numbered-rows")
class NumberedRows(TextEmbeddingFunction):
    """Embeds "row 7" as the seventh vector."""

    def ndims(self):
        return 16

    def generate_embeddings(self, texts):
        return [VECTORS[int(text.strip('"').split()[-1])] for text in texts]


def plain(table, query, limit=50):
    return table.search(query).distance_type("cosine").limit(limit)


def test_it_reorders_as_the_index_does(shop, data):
    index, query = Index.load(shop.path), data.queries[0]
    found = plain(shop.table, query).to_arrow()["id"]
    expected = index.rerank(query, found)
    rows = plain(shop.table, query).rerank(*LPMTReranker(index, id_column="id").bind(query)).to_arrow()
    assert rows["id"].to_pylist() == expected.ids.tolist() != found.to_pylist()
    assert rows["price"].to_pylist() == (expected.ids % 100).tolist()
    np.testing.assert_allclose(rows["_relevance_score"], 1 / (1 + expected.distances))
    cut = LPMTReranker(shop.path, top_k=5).bind(query.tolist())
    assert (
        plain(shop.table, query).select(["id", "_distance"]).rerank(*cut).to_arrow()["id"].to_pylist()
        == expected.ids[:5].tolist()
    )
    assert plain(shop.table, query).where("price < 0").rerank(*cut).to_list() == []


def test_batches_and_the_async_api(shop, data):
    hook, queries = LPMTReranker(shop.path, top_k=5), data.queries[:3]
    expected = [
        plain(shop.table, query).rerank(*hook.bind(query)).to_arrow()["id"].to_pylist() for query in queries
    ]
    assert (
        plain(shop.table, queries).rerank(*hook.bind(queries)).to_arrow()["id"].to_pylist()
        == np.ravel(expected).tolist()
    )

    async def search():
        table = await (await lancedb.connect_async(shop.address.parent)).open_table("rows")
        searches = (
            table.vector_search(query).distance_type("cosine").limit(50).rerank(*hook.bind(query))
            for query in queries
        )
        return await asyncio.gather(*(each.to_arrow() for each in searches))

    assert [rows["id"].to_pylist() for rows in asyncio.run(search())] == expected


def test_new_changed_and_repeated_rows_are_ranked_from_their_vectors(shop, data):
    hook, queries = LPMTReranker(shop.path), data.queries
    shop.table.add(arrow_rows(queries[[0, 0]], [900, 900]))
    shop.table.update("id = 4", {"vector": queries[1].tolist()})
    assert plain(shop.table, queries[0]).rerank(*hook.bind(queries[0])).to_arrow()["id"][:2].to_pylist() == [
        900,
        900,
    ]
    assert plain(shop.table, queries[1]).rerank(*hook.bind(queries[1])).to_arrow()["id"][0].as_py() == 4
    without_vectors = plain(shop.table, queries[0]).select(["id", "_distance"])
    assert without_vectors.rerank(*hook.bind(queries[0])).to_arrow()["id"][:2].to_pylist() == [900, 900]


def test_no_write_makes_the_hook_raise_and_new_rows_keep_their_places(shop, data):
    hook, query = LPMTReranker(shop.path), data.queries[0]
    near = data.vectors[plain(shop.table, query).to_arrow()["id"].to_numpy()[[3, 8, 20]]] + 1e-3
    shop.table.add(arrow_rows(near, [900, None, 901]))
    for columns in (["id"], ["id", "vector"]):
        before = plain(shop.table, query).select([*columns, "_distance"]).to_arrow()["id"].to_pylist()
        after = plain(shop.table, query).select([*columns, "_distance"]).rerank(*hook.bind(query)).to_arrow()
        assert [after["id"].to_pylist().index(id_) for id_ in (900, None, 901)] == [
            before.index(id_) for id_ in (900, None, 901)
        ]
        assert after["id"].to_pylist() != before
        assert (np.diff(after["_relevance_score"]) <= 0).all()


def test_a_changed_row_keeps_its_place_whatever_is_selected(shop, data):
    hook, query = LPMTReranker(shop.path), data.queries[0]
    nearest = plain(shop.table, query, 600).to_arrow()["id"].to_pylist()
    for id_, vector in ((nearest[-1], query), (nearest[-2], data.vectors[nearest[20]] + 1e-3)):
        shop.table.update(f"id = {id_}", {"vector": vector.tolist()})
    # The first row's id is used again, by a row that is much farther from the query.
    shop.table.add(arrow_rows(data.vectors[[nearest[40]]] + 1e-3, [nearest[0]]))
    before = plain(shop.table, query).to_arrow()["id"].to_numpy()
    is_changed = np.isin(before, [nearest[0], *nearest[-2:]])
    expected = before.copy()
    expected[~is_changed] = Index.load(shop.path).rerank(query, before[~is_changed]).ids

    async def search(columns):
        table = await (await lancedb.connect_async(shop.address.parent)).open_table("rows")
        found = table.vector_search(query).distance_type("cosine").limit(50).select(columns)
        return await found.rerank(*hook.bind(query)).to_arrow()

    assert is_changed.sum() == 4
    for columns in (["id", "_distance"], ["id", "vector", "_distance"]):
        rows = plain(shop.table, query).select(columns).rerank(*hook.bind(query)).to_arrow()
        assert rows["id"].to_pylist() == asyncio.run(search(columns))["id"].to_pylist() == expected.tolist()
    with pytest.raises(InputError, match="no column 'vector'"):
        hook.bind(query)[0].rerank_vector("", pa.table({"id": before}))


def test_a_vector_searchs_own_offset_gives_pages_that_join_up_or_is_refused(shop, data):
    query = data.queries[0]
    hook = LPMTReranker(shop.path).bind(query)
    pages = [plain(shop.table, query, 20).offset(offset).rerank(*hook).to_arrow()["id"] for offset in (0, 20)]
    assert sorted(np.ravel(pages)) == sorted(plain(shop.table, query, 40).to_arrow()["id"].to_pylist())

    async def search(bound):
        table = await (await lancedb.connect_async(shop.address.parent)).open_table("rows")
        return await table.vector_search(query).limit(50).offset(10).rerank(*bound).to_arrow()

    for options in ({"top_k": 10}, {"group_by": "price"}):
        bound = LPMTReranker(shop.path, **options).bind(query)
        with pytest.raises(InputError, match=r"bind\(query, offset=10\)"):
            plain(shop.table, query).offset(10).rerank(*bound).to_list()
        with pytest.raises(InputError, match=r"bind\(query, offset=10\)"):
            asyncio.run(search(bound))


@pytest.mark.parametrize("options", [{}, {"top_k": 10}, {"top_k": 10, "group_by": lambda id_: id_ % 35}])
def test_a_hybrid_searchs_pages_join_up(data, tmp_path, options):
    texts = [f"kind{label} {'and more ' * (row % 7)}" for row, label in enumerate(data.classes)]
    table = lance_table(tmp_path, data.vectors, text=texts)
    table.create_index("text", config=lancedb.index.FTS())
    index = Index.build(data.vectors, metric="l2")

    def page(offset, **changes):
        search = table.search(query_type="hybrid").vector(VECTORS[3]).text(f"kind{data.classes[3]}").limit(20)
        hook = LPMTReranker(index, **(options | changes))
        return search.offset(offset).rerank(*hook.bind(VECTORS[3])).to_arrow()["id"].to_pylist()

    joined = [id_ for offset in range(0, 60, options.get("top_k", 20)) for id_ in page(offset)]
    assert len(set(joined)) == len(joined) >= 15
    assert joined[:20] == page(0, top_k=None)


def test_pages_of_vector_hybrid_full_text_and_multivector_searches(data, tmp_path):
    table = lance_table(tmp_path, data.vectors, text=[f"kind{label}" for label in data.classes])
    table.create_index("text", config=lancedb.index.FTS())
    reindex(LanceDBStore(table, metric="cosine"), path := tmp_path / "index")
    query, text = data.vectors[3], f"kind{data.classes[3]}"
    whole, top = LPMTReranker(path), pickle.loads(pickle.dumps(LPMTReranker(path, top_k=10)))

    def ids(search):
        return search.to_arrow()["id"].to_pylist()

    pages = [ids(plain(table, query).rerank(*top.bind(query, offset=offset))) for offset in (0, 10, 20)]
    assert [id_ for page in pages for id_ in page] == ids(plain(table, query).rerank(*whole.bind(query)))[:30]

    def hybrid(hook, offset):
        search = table.search(query_type="hybrid").vector(query).text(text).limit(100).offset(offset)
        return ids(search.rerank(*hook.bind(query)))

    for offset in (0, 5, 10):
        assert hybrid(top, offset) == hybrid(whole, offset)[:10]
    assert ids(table.search(text, query_type="fts").limit(200).rerank(top.bind(query)[0]))[0] == 3
    twice = [plain(table, query).with_row_id(True)] * 2
    merged = top.bind(query)[0].rerank_multivector(twice, None, deduplicate=True)
    assert merged["id"].to_pylist() == pages[0]


def test_text_and_hybrid_queries(tmp_path):
    embed = NumberedRows.create()

    class Row(LanceModel):
        id: int
        text: str = embed.SourceField()
        vector: Vector(16) = embed.VectorField()

    table = lancedb.connect(tmp_path).create_table("rows", schema=Row)
    table.add(
        [{"id": number, "text": f"{'rare' if number == 500 else 'row'} {number}"} for number in range(600)]
    )
    table.create_index("text", config=lancedb.index.FTS(with_position=True))
    reindex(LanceDBStore(table), tmp_path / "index")
    hook = LPMTReranker(tmp_path / "index")
    expected = table.search(VECTORS[7]).limit(30).rerank(*hook.bind(VECTORS[7])).to_arrow()["id"].to_pylist()
    assert table.search("rare 7").limit(30).rerank(hook).to_arrow()["id"].to_pylist() == expected

    async def search(kind):
        opened = await (await lancedb.connect_async(tmp_path)).open_table("rows")
        query = (await opened.search("rare 7", query_type=kind)).limit(30)
        return await (query.rerank(hook, "rare 7") if kind == "vector" else query.rerank(hook)).to_arrow()

    assert asyncio.run(search("vector"))["id"].to_pylist() == expected
    for rows in (
        table.search("rare 7", query_type="hybrid").limit(30).rerank(hook).to_arrow(),
        table.search(query_type="hybrid")
        .vector(VECTORS[7])
        .text("rare")
        .limit(30)
        .rerank(*hook.bind(VECTORS[7]))
        .to_arrow(),
        asyncio.run(search("hybrid")),
    ):
        fused = rows["id"].to_pylist()
        assert 7 in fused[:2]
        assert set(fused) - set(expected) == {500}
    for text in ('"row 7"', MatchQuery("rare 7", "text"), PhraseQuery("row 7", "text")):
        assert table.search(text, query_type="fts").rerank(hook).to_list()[0]["id"] == 7
    assert table.search('"row 7"', query_type="hybrid").rerank(hook).to_list()[0]["id"] == 7


def test_mistakes_are_named(shop, data):
    hook, query = LPMTReranker(shop.path), data.queries[0]
    mistakes = {
        r"reranker\.bind": lambda: plain(shop.table, query).rerank(hook, "").to_arrow(),
        "no column 'id'": lambda: (
            plain(shop.table, query).select(["price", "_distance"]).rerank(*hook.bind(query)).to_arrow()
        ),
        "another number": lambda: plain(shop.table, data.queries[:2]).rerank(*hook.bind(query)).to_arrow(),
        "dimension 3": lambda: hook.bind([1, 2, 3]),
    }
    for message, call in mistakes.items():
        with pytest.raises(InputError, match=message):
            call()


def test_a_write_and_a_checkout_are_both_noticed_after_an_earlier_query(tmp_path, data):
    table, query = lance_table(tmp_path, data.vectors), data.queries[0]
    table.update("id = 7", {"vector": query.tolist()})
    edited = table.version
    table.update("id = 7", {"vector": (-query).tolist()})
    reindex(LanceDBStore(table, metric="cosine"), tmp_path / "index")
    hook = LPMTReranker(tmp_path / "index")

    def first():
        search = table.search(query).distance_type("cosine").select(["id", "_distance"]).limit(50)
        return search.rerank(*hook.bind(query)).to_arrow()["id"][0].as_py()

    assert first() == first() != 7
    table.checkout(edited)
    assert first() == 7
    table.checkout_latest()
    assert first() != 7
    table.update("id = 7", {"vector": query.tolist()})
    assert first() == 7

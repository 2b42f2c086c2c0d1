import asyncio
import pickle

import lancedb
import numpy as np
import pytest
from lancedb.embeddings import TextEmbeddingFunction, register
from lancedb.pydantic import LanceModel, Vector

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
        return [VECTORS[int(text.split()[-1])] for text in texts]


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
    table.create_index("text", config=lancedb.index.FTS())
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
        assert 500 in fused[:3]
        assert [id_ for id_ in fused if id_ != 500] == [id_ for id_ in expected if id_ != 500][:29]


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

"""A row that is appended under an id that exists, in the stores that allow it."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_plugin import InputError, Searcher, reindex


@pytest.fixture(params=["lancedb", "pgvector"])
def drafts(request, data, tmp_path):
    """A store whose rows have ``draft`` 1, a way to append rows, and a way to delete by SQL."""
    if request.param == "lancedb":
        table = lance_table(tmp_path, data.vectors, draft=[1] * 600)

        def append(ids, vectors, draft):
            table.add(arrow_rows(vectors, ids, draft=[draft] * len(ids)))

        yield LanceDBStore(table), append, table.delete
        return
    postgres = request.getfixturevalue("postgres")
    postgres.connection.execute("CREATE TABLE items (id bigint, embedding vector(16), draft int)")

    def copy_in(ids, vectors, draft):
        with postgres.connection.cursor().copy("COPY items FROM STDIN") as copy:
            for id_, vector in zip(ids, vectors.tolist(), strict=True):
                copy.write_row([id_, str(vector), draft])

    copy_in(range(600), data.vectors, 1)
    with closing(PgVectorStore(postgres.address, "items")) as store:
        yield store, copy_in, lambda test: postgres.connection.execute(f"DELETE FROM items WHERE {test}")


def test_a_result_has_the_columns_of_the_row_that_matched(drafts, data, tmp_path, patient_queries, caplog):
    store, append, delete = drafts
    reindex(store, tmp_path / "index")
    searcher = Searcher(store, tmp_path / "index")
    append([7, 900], data.queries[:2], 2)
    append([900], data.queries[2:3], 3)

    def best(query, where=None):
        hit = searcher.search(query, 3, where, columns=["draft"])[0]
        return hit.id, hit.columns["draft"], hit.plain_distance

    for where in (None, "draft < 9"):
        found = [best(query, where) for query in (data.vectors[7], *data.queries[:3])]
        np.testing.assert_allclose(found, [(7, 1, 0), (7, 2, 0), (900, 2, 0), (900, 3, 0)], atol=1e-5)
    assert best(data.queries[0], "draft = 1")[2] > 0.1
    assert "7 is a duplicate (2 in all)" in caplog.text
    with pytest.raises(InputError, match="the id 7"):
        searcher.search(data.queries[0], 1).to_arrow()
    with pytest.raises(InputError, match="7 is a duplicate"):
        searcher.search_by_id(7)

    delete("draft > 1")
    searcher.catch_up()
    assert best(data.vectors[7]) == pytest.approx((7, 1, 0), abs=1e-5)
    assert best(data.queries[0])[2] > 0.1

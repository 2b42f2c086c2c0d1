"""A refresh reads only the store's record of changes, and gives what a scan would."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_plugin import Index, InputError, Searcher, reindex
from tests.support import Recorded, fill_postgres


def counts(report):
    return report.action, report.rows, report.added, report.changed, report.deleted, report.null_vectors


def test_lancedb_is_not_scanned(data, tmp_path):
    table = lance_table(tmp_path, data.vectors[:500], body=[f"w{row}" for row in range(500)])
    store = Recorded(LanceDBStore(table, metric="cosine"))
    reindex(store, tmp_path / "index", text="body")
    table.add(arrow_rows(data.vectors[500:520], np.arange(500, 520), body=["new"] * 20))
    table.delete("id < 7")
    table.update("id = 30", {"body": "zebra"})
    table.update("id = 31", {"vector": data.queries[0].tolist()})
    store.calls.clear()
    assert counts(reindex(store, tmp_path / "index")) == ("refreshed", 513, 20, 2, 7, 0)
    assert "scan" not in store.calls
    searcher = Searcher(store, Index.load(tmp_path / "index"))
    assert searcher.search(data.queries[0], 1).ids.tolist() == [31]
    assert 30 in searcher.search(data.queries[1], text="zebra").ids
    table.delete("id = 8")
    assert counts(reindex(store, tmp_path / "index")) == ("refreshed", 512, 0, 0, 1, 0)


def test_rows_with_no_vector_are_still_counted(data, postgres, tmp_path):
    fill_postgres(postgres.connection, np.arange(500), data.vectors[:500])
    execute = postgres.connection.execute
    execute("INSERT INTO items VALUES (900, NULL), (901, NULL)")
    store = Recorded(PgVectorStore(postgres.address, "items"))
    reindex(store, tmp_path)
    fill_postgres(postgres.connection, np.arange(500, 510), data.vectors[500:510])
    store.calls.clear()
    assert counts(reindex(store, tmp_path)) == ("refreshed", 510, 10, 0, 0, 2)
    assert "scan" not in store.calls
    execute("DELETE FROM items WHERE id IN (3, 900)")
    assert counts(reindex(store, tmp_path)) == ("refreshed", 509, 0, 0, 1, 1)
    execute("UPDATE items SET embedding = NULL WHERE id = 4")
    assert counts(reindex(store, tmp_path)) == ("refreshed", 508, 0, 0, 1, 2)
    store.inner.close()


@pytest.mark.parametrize(
    ("ids", "value", "message"),
    [([5], 1, "duplicate"), ([700, 700], 1, "duplicate"), ([700], np.inf, "infinity")],
)
def test_a_bad_row_in_the_record_stops_the_job(data, tmp_path, ids, value, message):
    table = lance_table(tmp_path, data.vectors)
    reindex(store := LanceDBStore(table, metric="cosine"), tmp_path / "index")
    table.add(arrow_rows(np.full((len(ids), 16), value, np.float32), ids))
    with pytest.raises(InputError, match=message):
        reindex(store, tmp_path / "index")


def test_a_text_column_that_takes_anothers_name_is_read_again(data, postgres, tmp_path):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    execute = postgres.connection.execute
    execute("ALTER TABLE items ADD body text DEFAULT 'old', ADD draft text DEFAULT 'new'")
    with closing(PgVectorStore(postgres.address, "items")) as store:
        reindex(store, tmp_path, text="body")
        execute("ALTER TABLE items DROP body; ALTER TABLE items RENAME draft TO body")
        assert reindex(store, tmp_path).changed == 600

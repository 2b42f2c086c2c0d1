import uuid

import numpy as np
import psycopg
import pytest
from pgvector import Vector
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier

from lpmt_adapters.contract import StoreContract
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_plugin import InputError, LPMTError, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.store import Condition
from tests.support import clusters, fill_postgres


class TestContract(StoreContract):
    has_versions = True

    @pytest.fixture(autouse=True)
    def _database(self, postgres):
        self.postgres = postgres

    def create(self, folder, ids, vectors, metric):
        fill_postgres(self.postgres.connection, ids, vectors)
        return PgVectorStore(self.postgres.address, "items", metric=metric)

    def delete(self, store, ids):
        self.postgres.connection.execute("DELETE FROM items WHERE id = ANY(%s)", [ids.tolist()])

    def upsert(self, store, ids, vectors):
        self.delete(store, ids)
        fill_postgres(self.postgres.connection, ids, vectors)


@pytest.mark.parametrize("method", ["hnsw", "ivfflat"])
def test_asking_for_100_rows_gives_100(postgres, method):
    vectors = clusters(3000).vectors
    fill_postgres(postgres.connection, np.arange(3000), vectors)
    postgres.connection.execute(f"CREATE INDEX ON items USING {method} (embedding vector_cosine_ops)")
    store = PgVectorStore(make_conninfo(postgres.address, options="-c enable_seqscan=off"), "items")
    assert store.metric == "cosine"
    for k, where in ((100, None), (100, "id % 10 = 0"), (2500, None)):
        assert len(set(store.search(vectors[:1], k, where)[0])) == k
    store.close()
    with pytest.raises(InputError, match="contradicts"):
        PgVectorStore(postgres.address, "items", metric="l2")


@pytest.mark.parametrize(("id_type", "vector_type"), [("text", "halfvec(16)"), ("uuid", "vector")])
def test_names_ids_and_values_stay_text(postgres, data, tmp_path, id_type, vector_type):
    table, nasty = 'My "items"; DROP 100%', "x'); DROP TABLE y; --"
    ids = [str(uuid.UUID(int=number)) if id_type == "uuid" else f"0{number}'é\\" for number in range(100)]
    execute, quoted = postgres.connection.execute, Identifier(table)
    execute(
        SQL(
            f'CREATE TABLE {{}} ("Key" {id_type}, "the vector" {vector_type}, "a note" text, tags text[])'
        ).format(quoted)
    )
    for number, id_ in enumerate(ids):
        vector = None if number == 99 else Vector(data.vectors[number]).to_text()
        values = [id_, vector, nasty if number < 3 else "fine", [f"c{data.classes[number]}"]]
        execute(
            SQL("INSERT INTO {} VALUES ({})").format(quoted, SQL(", ").join(map(psycopg.sql.Literal, values)))
        )
    store = PgVectorStore(postgres.address, table, id_column="Key")
    assert reindex(store, tmp_path, labels="tags").null_vectors == 1
    searcher = Searcher(store, tmp_path)
    for where in (store.compile_filter([Condition("a note", "=", nasty)]), "\"a note\" LIKE 'x%'"):
        assert sorted(searcher.search(data.queries[0], 10, where).ids) == ids[:3]
    assert searcher.search_by_id(ids[0], 1, exclude=["no such id\0"]).to_arrow().column_names[1:4] == [
        "Key",
        "a note",
        "tags",
    ]
    for where in (
        "colour = 1",
        "true); DELETE FROM pg_class; SELECT (1",
        store.compile_filter([Condition("a note", "<", 3)]),
    ):
        with pytest.raises(InputError, match="filter"):
            searcher.search(data.queries[0], 10, where)
    store.close()


def test_it_recovers_when_the_database_is_back_and_keeps_no_password(postgres, data, tmp_path, caplog):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    store = PgVectorStore(make_conninfo(postgres.address, password="hunter2"), "items")
    reindex(store, tmp_path)
    searcher = Searcher(store, tmp_path)
    postgres.admin.execute(f"ALTER DATABASE {postgres.name} ALLOW_CONNECTIONS false")
    postgres.admin.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [postgres.name]
    )
    with pytest.raises(StoreUnavailableError) as caught:
        searcher.search(data.vectors[1])
    postgres.admin.execute(f"ALTER DATABASE {postgres.name} ALLOW_CONNECTIONS true")
    assert searcher.search(data.vectors[1]).ids[0] == 1
    store.close()
    assert "hunter2" not in str(caught.value) + caplog.text + (tmp_path / "manifest.json").read_text() + repr(
        store
    )


@pytest.mark.parametrize("secret", ["me:hunter2@", "me:a@hunter2@", "me:hunter2/a@", "me:hunter2%zz@"])
def test_a_failed_connection_does_not_quote_the_password(tmp_path, secret):
    with pytest.raises(LPMTError) as caught:
        PgVectorStore(f"postgresql://{secret}/db?host={tmp_path}", "items")
    assert "hunter2" not in str(caught.getrepr(style="native")).replace("secret", "")

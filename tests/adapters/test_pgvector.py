import os
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import psycopg
import pytest
from pgvector import Vector
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier
from psycopg.types.json import Jsonb
from scipy.spatial.distance import cdist

from lpmt_adapters.contract import StoreContract
from lpmt_adapters.pgvector import PgVectorStore
from lpmt_adapters.pgvector.database import Database
from lpmt_plugin import InputError, LPMTError, QuerySettings, Searcher, StoreUnavailableError, reindex
from lpmt_plugin.build.catching_up import LiveIndex
from lpmt_plugin.store import Condition
from tests.support import clusters, fill_postgres, handwritten_sql


class TestContract(StoreContract):
    has_versions = True

    @pytest.fixture(autouse=True)
    def _database(self, postgres):
        self.postgres = postgres

    def create(self, folder, ids, vectors, metric):
        fill_postgres(self.postgres.connection, ids, vectors)
        return PgVectorStore(self.postgres.address, "items", metric=metric)

    def create_approximate(self, folder, ids, vectors):
        fill_postgres(self.postgres.connection, ids, vectors)
        self.postgres.connection.execute("CREATE INDEX ON items USING ivfflat (embedding) WITH (lists = 20)")
        options = "-c enable_seqscan=off -c ivfflat.max_probes=2"
        return PgVectorStore(make_conninfo(self.postgres.address, options=options), "items")

    def create_with_columns(self, folder, ids, vectors, columns):
        kinds = (
            "int2",
            "int8",
            "real",
            "float8",
            "numeric(6, 2)",
            "bool",
            "text",
            "date",
            "timestamp",
            "text[]",
            "jsonb",
        )
        described = ", ".join(
            f'"{name}" {kind}' for name, kind in zip(columns.column_names, kinds, strict=True)
        )
        self.postgres.connection.execute(f"CREATE TABLE items (id bigint, embedding vector(16), {described})")
        with self.postgres.connection.cursor().copy("COPY items FROM STDIN") as copy:
            for id_, vector, row in zip(ids.tolist(), vectors.tolist(), columns.to_pylist(), strict=True):
                copy.write_row([id_, str(vector), *{**row, "metadata": Jsonb(row["metadata"])}.values()])
        return PgVectorStore(self.postgres.address, "items", metric="cosine")

    def own_rows(self, store, condition):
        paths = {"metadata.kind": "metadata->>'kind'", "metadata.size": "(metadata->>'size')::int"}
        test = handwritten_sql(
            condition._replace(column=paths.get(condition.column, f'"{condition.column}"')),
            contains="{value} = ANY({column})",
        )
        return [id_ for (id_,) in self.postgres.connection.execute(f"SELECT id FROM items WHERE {test}")]

    def set_text(self, store, id_, text):
        self.postgres.connection.execute("UPDATE items SET word = %s WHERE id = %s", [text, id_])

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


@pytest.fixture
def pooled(postgres):
    """The database's address through a PgBouncer in transaction mode, with one server connection for all clients."""
    if "LPMT_TEST_PGBOUNCER" not in os.environ:
        pytest.skip("needs PgBouncer: run `bash .ci/run`, or set LPMT_TEST_PGBOUNCER to the program's path")
    server = postgres.connection.info
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o777)
        (folder / "pool.ini").write_text(
            f"[databases]\npooled = host={server.host} port={server.port} dbname={postgres.name} user={server.user}\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        with subprocess.Popen(
            [os.environ["LPMT_TEST_PGBOUNCER"], "-q", *user, folder / "pool.ini"]
        ) as pooler:
            # The socket's file appears before the pooler listens on it.
            with socket.socket(socket.AF_UNIX) as probe:
                while probe.connect_ex(str(folder / ".s.PGSQL.6432")) and pooler.poll() is None:
                    time.sleep(0.02)
            yield make_conninfo(host=name, port=6432, dbname="pooled", user=server.user)
            pooler.kill()


def test_nothing_outlives_a_transaction_behind_a_pooler(postgres, pooled, data, tmp_path):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    state = """SELECT array_agg(name) FROM (SELECT name FROM pg_settings WHERE source = 'session'
        UNION SELECT name FROM pg_prepared_statements UNION SELECT name FROM pg_cursors) AS names"""
    with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as shop:
        before = shop.execute(state).fetchone()
        for run in range(2):
            with closing(PgVectorStore(pooled, "items")) as store:
                reindex(store, tmp_path)
                searcher = Searcher(store, tmp_path)
                assert (
                    len(searcher.search_batch(data.queries, 10, "set_config('work_mem', '1MB', false) > ''"))
                    == 24
                )
                with pytest.raises(InputError):
                    searcher.search(data.queries[0], 10, "1 / (id - 7) = 1")
                shop.execute("INSERT INTO items VALUES (%s, NULL)", [1000 + run])
        assert shop.execute(state).fetchone() == before


def test_a_role_gets_only_the_rows_that_it_may_read(postgres, data, tmp_path):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    with closing(PgVectorStore(postgres.address, "items")) as store:
        reindex(store, tmp_path)
        role = postgres.name
        postgres.connection.execute(
            f"CREATE ROLE {role} LOGIN; GRANT SELECT ON items TO {role}; ALTER TABLE items ENABLE ROW LEVEL SECURITY; "
            "CREATE POLICY fifths ON items USING (id % 5 = 0)"
        )
        assert reindex(store, tmp_path).action == "unchanged"
    with closing(PgVectorStore(make_conninfo(postgres.address, user=role), "items")) as store:
        found = Searcher(store, tmp_path).search_batch(data.queries, 30, explain=True)
    postgres.connection.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
    named = {hop.id for hits in found for hit in hits for hop in hit.explanation.hops} - {None}
    assert {len(hits) for hits in found} == {30}
    assert {id_ % 5 for id_ in named.union(*(hits.ids.tolist() for hits in found))} == {0}


SHAPES = {
    "cast": "CREATE TABLE t AS TABLE items; CREATE INDEX ON t USING hnsw ((embedding::halfvec(16)) halfvec_cosine_ops)",
    "view": "CREATE INDEX ON items USING hnsw (embedding vector_cosine_ops); CREATE VIEW t AS TABLE items",
    "partitions": "CREATE TABLE t (LIKE items) PARTITION BY RANGE (id);"
    + "".join(
        f"CREATE TABLE p{n} PARTITION OF t FOR VALUES FROM ({300 * n}) TO ({300 * n + 300});"
        f"CREATE INDEX ON p{n} USING hnsw (embedding vector_cosine_ops);"
        for n in range(2)
    )
    + "INSERT INTO t TABLE items",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_metric_and_the_distances_are_those_of_the_index(
    postgres, data, tmp_path, shape, patient_queries
):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    postgres.connection.execute(SHAPES[shape])
    kind = "halfvec(16)" if shape == "cast" else "vector"
    statement = f"SELECT id, embedding::{kind} <=> %s::{kind} FROM t ORDER BY 2 LIMIT 10"
    with closing(PgVectorStore(postgres.address, "t")) as store:
        reindex(store, tmp_path)
        searcher = Searcher(store, tmp_path)
        hits = searcher.search(data.queries[0], settings=QuerySettings(plain_weight=1))
        own = postgres.connection.execute(statement, [str(data.queries[0].tolist())]).fetchall()
        assert (store.metric, [(hit.id, hit.plain_distance) for hit in hits]) == ("cosine", own)
        postgres.connection.execute(
            "UPDATE t SET embedding = %s WHERE id = 400", [str(data.queries[1].tolist())]
        )
        assert searcher.search(data.queries[1]).ids[0] == 400


@pytest.mark.parametrize(
    "definition",
    [
        "CREATE VIEW t AS TABLE items",
        "CREATE TABLE t AS TABLE items;"
        "CREATE INDEX ON t USING hnsw ((binary_quantize(embedding)::bit(16)) bit_hamming_ops)",
    ],
)
def test_a_metric_that_cannot_be_seen_is_asked_for(postgres, data, definition):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    postgres.connection.execute(definition)
    with pytest.raises(InputError, match="--metric"):
        PgVectorStore(postgres.address, "t")


def test_a_view_that_depends_on_the_time_is_always_checked(postgres, data, tmp_path):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    postgres.connection.execute("CREATE SCHEMA addons; ALTER EXTENSION vector SET SCHEMA addons")
    # The view changes with no write, as one that uses now() does: an advisory lock hides a row.
    postgres.connection.execute(
        "CREATE VIEW t AS SELECT * FROM items "
        "WHERE id NOT IN (SELECT objid::int FROM pg_locks WHERE locktype = 'advisory')"
    )
    with closing(PgVectorStore(postgres.address, "t", metric="cosine")) as store:
        reindex(store, tmp_path)
        searcher = Searcher(store, tmp_path)
        postgres.connection.execute("SELECT pg_advisory_lock(3)")
        assert 3 not in searcher.search(data.vectors[3]).ids
        assert reindex(store, tmp_path).deleted == 1


def test_a_refused_setting_leaves_no_transaction_and_no_noise(postgres, caplog):
    open_ones = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND state <> 'idle'"
    with closing(Database(postgres.address)) as database:
        with pytest.raises(InputError, match="work_mem"):
            database.rows("SELECT 1", settings=["work_mem = 'plenty'"])
        assert postgres.admin.execute(open_ones, [postgres.name]).fetchone() == (0,)
        assert database.rows("SELECT 1") == [(1,)]
    assert caplog.text == ""


def test_many_statements_in_a_row_never_stall_behind_a_pooler(pooled):
    with closing(Database(pooled)) as first, closing(Database(pooled)) as second:
        for number in range(500):
            assert (first, second)[number % 2].rows("SELECT $1::int", [number], ["work_mem = '1MB'"]) == [
                (number,)
            ]


def test_few_passing_rows_keep_their_exact_distances_beside_codes(postgres, data, tmp_path):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    with closing(PgVectorStore(postgres.address, "items", metric="cosine")) as store:
        reindex(store, tmp_path, settings={"codec": "int8"})
        hits = Searcher(store, tmp_path).search(data.queries[0], 50, "id < 50")
    expected = cdist(data.queries[:1], data.vectors[hits.ids], "cosine")[0]
    np.testing.assert_allclose(hits.plain_distances, expected, atol=1e-5)


@pytest.mark.parametrize("is_current", [True, False])
def test_a_filter_that_few_rows_pass_takes_one_statement(postgres, data, tmp_path, monkeypatch, is_current):
    fill_postgres(postgres.connection, np.arange(600), data.vectors)
    query, statements, rows = data.queries[0], [], Database.rows
    with closing(PgVectorStore(postgres.address, "items", metric="cosine")) as store:
        reindex(store, tmp_path)
        searcher = Searcher(store, tmp_path)
        searcher.catch_up()
        before = searcher.search(query, 600).ids
        fill_postgres(postgres.connection, np.array([610]), query[None])
        postgres.connection.execute("DELETE FROM items WHERE id = 20")
        postgres.connection.execute(
            "UPDATE items SET embedding = %s WHERE id = 30", [str((query + 0.01).tolist())]
        )
        if is_current:
            searcher.catch_up()
        monkeypatch.setattr(LiveIndex, "_start_if_allowed", lambda *_: None)
        store.view()

        def recorded(database, statement, *others):
            found = rows(database, statement, *others)
            statements.extend([found] * ("pg_class" not in str(statement)))
            return found

        monkeypatch.setattr(Database, "rows", recorded)
        hits = searcher.search(query, 100, "id % 10 = 0", columns=["id"])
        assert len(statements) == 1
        assert sorted(id_ for id_, vector, _ in statements[0] if vector) == ([] if is_current else [30, 610])
        assert hits.ids[:2].tolist() == [610, 30]
        assert sorted(hits.ids) == [id_ for id_ in [*range(0, 600, 10), 610] if id_ != 20]
        assert hits.to_arrow()["id"].to_pylist() == hits.ids.tolist()
        expected = cdist([query], data.vectors[hits.ids[2:]], "cosine")[0]
        np.testing.assert_allclose(hits.plain_distances[2:], expected, atol=1e-5)
        unfiltered = searcher.search(query, 8).ids.tolist()
        assert unfiltered[:2] == [610, 30]
        assert set(unfiltered[2:]) <= set(before[:30])

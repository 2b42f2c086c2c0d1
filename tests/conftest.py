import os
from contextlib import closing
from types import SimpleNamespace
from uuid import uuid4

import boto3
import faiss
import numpy as np
import psycopg
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from moto.server import ThreadedMotoServer
from qdrant_client import QdrantClient, models

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, reindex
from lpmt_plugin.build import catching_up
from tests.support import Shop, clusters, fill_postgres, hnsw_index

os.environ.update(ANONYMIZED_TELEMETRY="False", LANGSMITH_TRACING="false")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("data") and "LPMT_DATA" not in os.environ:
        pytest.skip("set LPMT_DATA to the benchmark data, which docs/quality.md describes")


@pytest.fixture(scope="session")
def data():
    return clusters()


@pytest.fixture(scope="session")
def index(data):
    return Index.build(data.vectors)


@pytest.fixture
def patient_queries(monkeypatch):
    """Queries wait for every catch-up, so that no result depends on the machine's speed."""
    for name in ("QUERY_WAIT", "_SAVED_SECONDS"):
        monkeypatch.setattr(catching_up, name, 600)


@pytest.fixture
def shop(tmp_path, data):
    """An indexed LanceDB table with a price and tags."""
    tags = [[f"class {label}", f"group {label % 2}"] for label in data.classes]
    table = lance_table(tmp_path / "db", data.vectors, price=np.arange(len(tags)) % 100, tags=tags)
    store = LanceDBStore(table, id_column="id", vector_column="vector", metric="cosine")
    reindex(store, tmp_path / "index")
    return Shop(table, store, tmp_path / "index", tmp_path / "db" / "rows.lance")


@pytest.fixture(scope="session")
def s3_endpoint():
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(s3_endpoint, tmp_path, monkeypatch):
    """A new bucket on loopback. With explicit dummy credentials, no client looks for a metadata address."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    environment = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "LPMT_INDEX_CACHE_DIR": str(tmp_path / "cache"),
        "LPMT_POLL_SECONDS": "0.05",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    client, bucket = (
        boto3.Session("dummy", "dummy").client("s3", "us-east-1", endpoint_url=s3_endpoint),
        uuid4().hex,
    )
    client.create_bucket(Bucket=bucket)
    return SimpleNamespace(
        client=client, bucket=bucket, endpoint=s3_endpoint, index=f"s3://{bucket}/rows.lpmt"
    )


@pytest.fixture
def postgres():
    """A new database with pgvector, on the server that LPMT_TEST_POSTGRES names."""
    if "LPMT_TEST_POSTGRES" not in os.environ:
        pytest.skip(
            "needs PostgreSQL with pgvector: run `bash .ci/run`, or set LPMT_TEST_POSTGRES to a superuser's URL"
        )
    server, name = os.environ["LPMT_TEST_POSTGRES"], f"lpmt_{uuid4().hex}"
    address = f"{server}{'&' if '?' in server else '?'}dbname={name}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(address, autocommit=True) as connection:
            connection.execute("CREATE EXTENSION vector")
            yield SimpleNamespace(address=address, name=name, connection=connection, admin=admin)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["lancedb", "hnswlib", "npy", "parquet", "faiss", "qdrant", "pgvector"])
def address(request, data, tmp_path):
    """The same rows in each kind of store: its address on the command line, and the options that it needs."""
    vectors, kind = data.vectors, request.param
    file = str(tmp_path / f"rows.{'lance' if kind == 'lancedb' else kind}")
    if kind == "pgvector":
        fill_postgres((database := request.getfixturevalue("postgres")).connection, np.arange(600), vectors)
        return database.address, ["--table", "items"]
    if kind == "qdrant":
        with closing(QdrantClient(path=file)) as client:
            client.create_collection("rows", models.VectorParams(size=16, distance="Cosine"))
            client.upsert("rows", models.Batch(ids=list(range(600)), vectors=vectors.tolist()))
        return f"qdrant:{file}", ["--table", "rows"]
    flat = faiss.IndexFlatL2(16)
    flat.add(vectors)
    {
        "lancedb": lambda: lance_table(tmp_path, vectors),
        "hnswlib": lambda: hnsw_index(vectors).save_index(file),
        "npy": lambda: np.save(file, vectors),
        "parquet": lambda: pq.write_table(arrow_rows(vectors), file),
        "faiss": lambda: faiss.write_index(flat, file),
    }[kind]()
    return file, []

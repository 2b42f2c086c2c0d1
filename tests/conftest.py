import os
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import psycopg
import pytest
from hypothesis import settings

from benchmarks.stores import lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Index, reindex
from tests.support import Shop, clusters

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
def shop(tmp_path, data):
    """An indexed LanceDB table with a price and tags."""
    tags = [[f"class {label}", f"group {label % 2}"] for label in data.classes]
    table = lance_table(tmp_path / "db", data.vectors, price=np.arange(len(tags)) % 100, tags=tags)
    store = LanceDBStore(table, id_column="id", vector_column="vector", metric="cosine")
    reindex(store, tmp_path / "index")
    return Shop(table, store, tmp_path / "index", tmp_path / "db" / "rows.lance")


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

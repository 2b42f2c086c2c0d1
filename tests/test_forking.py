"""A fork at any moment leaves a child that can search, catch up and exit."""

import os
import sys

import pytest

from tests.adapters.qdrant_server import serving
from tests.adapters.test_chroma import chroma_server
from tests.forked import INDEXED, VECTORS
from tests.support import run

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def reports(*arguments):
    """What each child printed."""
    result = run(sys.executable, "-m", "tests.forked", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize("kind", ["hnswlib", "faiss", "lancedb"])
def test_children_work_while_the_parent_writes_and_searches(kind, tmp_path):
    assert reports(kind, tmp_path, 8) == ["True"] * 8


def test_children_have_their_own_connections_to_postgres(postgres, tmp_path):
    assert reports("pgvector", tmp_path, 5, postgres.address) == ["True"] * 5


def test_children_have_their_own_connections_to_chroma(tmp_path):
    with chroma_server(tmp_path / "server") as (_, address):
        assert reports("chroma", tmp_path, 4, address) == ["True"] * 4


def test_children_have_their_own_connections_to_qdrant(tmp_path):
    with serving(tmp_path / "shard", 16, "Euclid") as (collection, client):
        collection.upsert(list(range(INDEXED)), VECTORS[:INDEXED], None)
        assert reports("qdrant", tmp_path, 4, client.init_options["url"]) == ["True"] * 4


def test_children_read_a_lancedb_table_in_a_bucket(s3, tmp_path):
    assert reports("lancedb", tmp_path, 2, f"s3://{s3.bucket}/db") == ["True"] * 2


def test_embedded_chroma_is_refused_in_a_child(tmp_path):
    (report,) = reports("chroma", tmp_path, 1)
    assert "embedded client does not work in a process that was forked" in report


def test_a_child_follows_and_publishes_an_index_in_a_bucket(s3):
    assert reports("bucket", s3.index) == ["True"]


def test_a_child_gets_past_locks_that_a_stuck_thread_holds():
    found, refusal = reports("stuck")
    assert found == "True"
    assert "half written" in refusal

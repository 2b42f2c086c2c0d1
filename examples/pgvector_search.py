"""Reranked search over PostgreSQL. Needs the ``pgvector`` extra, and makes the table ``lpmt_digits``.

python examples/pgvector_search.py postgresql://user@localhost/database
"""

import sys
import tempfile
from contextlib import closing

import psycopg
from pgvector.psycopg import register_vector
from sklearn.datasets import load_digits

from lpmt_adapters.pgvector import PgVectorStore
from lpmt_plugin import Searcher, reindex

vectors, digits = load_digits(return_X_y=True)
with psycopg.connect(sys.argv[1]) as connection:
    connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    register_vector(connection)
    connection.execute("CREATE TABLE lpmt_digits (id int PRIMARY KEY, embedding vector(64), digit int)")
    rows = zip(range(len(vectors)), vectors, digits.tolist(), strict=True)
    connection.cursor().executemany("INSERT INTO lpmt_digits VALUES (%s, %s, %s)", rows)
    connection.execute("CREATE INDEX ON lpmt_digits USING hnsw (embedding vector_cosine_ops)")

with closing(PgVectorStore(sys.argv[1], "lpmt_digits")) as store, tempfile.TemporaryDirectory() as folder:
    reindex(store, folder)
    hits = Searcher(store, folder).search(vectors[46], k=10, where="id > 900", columns=["digit"])
    print(f"The ids and digits nearest to a {digits[46]}:", {hit.id: hit.columns["digit"] for hit in hits})

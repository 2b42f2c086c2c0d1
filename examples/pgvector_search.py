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
    connection.execute("CREATE TABLE lpmt_digits (id serial PRIMARY KEY, embedding vector(64), digit int)")
    rows = zip(vectors, digits.tolist(), strict=True)
    connection.cursor().executemany("INSERT INTO lpmt_digits (embedding, digit) VALUES (%s, %s)", rows)
    connection.execute("CREATE INDEX ON lpmt_digits USING hnsw (embedding vector_cosine_ops)")

with closing(PgVectorStore(sys.argv[1], "lpmt_digits")) as store, tempfile.TemporaryDirectory() as folder:
    reindex(store, folder)
    hits = Searcher(store, folder).search(vectors[0], k=10, where="id > 100")
    print(f"Nearest to a {digits[0]}:", hits.to_arrow()["digit"].to_pylist())

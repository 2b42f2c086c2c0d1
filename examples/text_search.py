"""Search your own texts, one a line, embedded with all-MiniLM-L6-v2 and stored in LanceDB.

    pip install sentence-transformers
    python examples/text_search.py texts.txt "my card has not arrived"

The first run downloads the model from Hugging Face.
"""

import argparse
import tempfile
from pathlib import Path

import lancedb
from sentence_transformers import SentenceTransformer

from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Searcher, reindex

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("texts", type=Path, help="a UTF-8 file with one text a line")
parser.add_argument("queries", nargs="+")
arguments = parser.parse_args()

texts = [line.strip() for line in arguments.texts.read_text("utf-8-sig").splitlines() if line.strip()]
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
rows = [{"id": row, "text": texts[row], "vector": vector} for row, vector in enumerate(model.encode(texts))]

with tempfile.TemporaryDirectory() as folder:
    store = LanceDBStore(lancedb.connect(folder).create_table("texts", rows), metric="cosine")
    reindex(store, f"{folder}/texts.lpmt")
    searcher = Searcher(store, f"{folder}/texts.lpmt")
    for query in arguments.queries:
        print(query)
        for hit in searcher.search(model.encode(query), k=5, columns=["text"], explain=True).to_list():
            print(f"  {hit['columns']['text']}  (plain rank {hit['explanation']['plain_rank']})")

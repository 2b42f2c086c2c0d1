"""The data sets, from the folder named by LPMT_DATA. docs/quality.md says how each was made."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from lpmt_plugin.kernels.arrays import Array, evenly_spaced

NEURAL_SETS = ("squad_sent", "abtbuy", "multihop", "cisi", "stackoverflow", "clinc150")
SEVEN_SETS = ("digits", "orl", "cranfield", "roxford5k", "coil20", "mpeg7", "banking77")
TEXT_SETS = ("scifact", "nfcorpus", "cosqa", "toollens", "cranfield_e5")
SETS_WITH_TEXTS = (*TEXT_SETS, "squad_sent", "banking77", "clinc150")
CHUNKED_SETS = ("scifact_chunks", "cranfield_chunks")


def data_file(name: str) -> Path:
    if "LPMT_DATA" not in os.environ:
        raise SystemExit("Set LPMT_DATA to the folder of benchmark data; docs/quality.md describes it.")
    return Path(os.environ["LPMT_DATA"], name)


def unit(vectors: Array) -> Array:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)


class RetrievalSet(NamedTuple):
    gallery: Array
    queries: Array
    relevant: Array  # (queries, gallery) bool; (queries, documents) for a set of chunks
    junk: Array  # likewise
    classes: Array | None  # of the gallery
    documents: Array  # of the gallery; each row is its own, unless the rows are chunks

    def sampled(self, most: int) -> "RetrievalSet":
        """The same gallery, with at most this many evenly spaced queries."""
        kept = evenly_spaced(len(self.queries), most)
        return self._replace(queries=self.queries[kept], relevant=self.relevant[kept], junk=self.junk[kept])


def retrieval_set(name: str) -> RetrievalSet:
    stored = dict(np.load(data_file(f"{_folder(name)}/{name}.npz")))
    documents = stored.get("document", np.arange(len(stored["x"])))
    relevant, junk = np.zeros((2, len(stored["qx"]), documents.max() + 1), np.bool_)
    if "qrels" in stored:
        relevant[stored["qrels"][:, 0], stored["qrels"][:, 1]] = True
    else:
        relevant = stored["qy"][:, None] == stored["y"]
    if "junk" in stored:
        junk[stored["junk"][:, 0], stored["junk"][:, 1]] = True
    return RetrievalSet(
        unit(stored["x"]), unit(stored["qx"]), relevant & ~junk, junk, stored.get("y"), documents
    )


def texts_of(name: str, split: str) -> list[str]:
    """The texts of a set's "gallery", or of its "query" or "train" queries, in the order of their vectors."""
    table = pq.read_table(data_file(f"{_folder(name)}/{name}.texts.parquet"), filters=[("split", "=", split)])
    return table.sort_by("row")["text"].to_pylist()


def _folder(name: str) -> str:
    return "text" if name in TEXT_SETS + CHUNKED_SETS else "retrieval"


def multilabel_set(name: str) -> dict[str, Array]:
    return dict(np.load(data_file(f"multilabel/{name}.npz")))

"""A cross-encoder whose scores are kept on disk, since they are slow. It needs sentence-transformers."""

import os
import sqlite3
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"


def cached_scores(query: str, texts: list[str]) -> list[float]:
    keys = [xxh3_128_hexdigest(f"{query}\0{text}".encode()) for text in texts]
    marks = ",".join("?" * len(keys))
    known = dict(_database().execute(f"SELECT pair, score FROM scores WHERE pair IN ({marks})", keys))
    if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        scores = _model().predict([(query, text) for text in new.values()], batch_size=8).tolist()
        with _database() as database:
            database.executemany("REPLACE INTO scores VALUES (?, ?)", zip(new, scores, strict=True))
        known.update(zip(new, scores, strict=True))
    return [known[key] for key in keys]


@cache
def _database() -> sqlite3.Connection:
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "lpmt-benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(folder / "cross-encoder.sqlite", timeout=60)
    database.execute("CREATE TABLE IF NOT EXISTS scores (pair TEXT PRIMARY KEY, score REAL)")
    return database


@cache
def _model() -> Any:
    from sentence_transformers import CrossEncoder

    # bfloat16 is three times as fast. The last layer keeps float32, or many scores would tie.
    model = CrossEncoder(MODEL, max_length=256).bfloat16()
    model.model.classifier.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return model

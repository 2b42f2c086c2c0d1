"""How ``learn`` grows with the judged queries, and with the results in a click log."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.data import retrieval_set, unit
from benchmarks.tables import Tables, markdown
from benchmarks.timing import apart, peak_memory
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import learn, reindex


def _write_inputs(folder: Path, count: int, has_clicks: bool) -> None:
    """A query mixes a row with one of its class, which is its answer. It shows ten rows of that class, ten times."""
    data = retrieval_set("banking77")
    assert data.classes is not None
    random = np.random.default_rng(0)
    order = np.argsort(data.classes, kind="stable")
    firsts = random.integers(len(order) - 10, size=count)
    shown = order[firsts[:, None] + np.arange(10)]
    answers = shown[np.arange(count), firsts % 10]
    noise = unit(random.normal(size=(count, data.gallery.shape[1])))
    np.save(folder / "queries.npy", unit(data.gallery[shown[:, 0]] + 0.3 * (data.gallery[answers] + noise)))
    columns = {"query_id": np.arange(count), "doc_id": answers}
    if has_clicks:
        queries, _, places = np.indices((count, 10, 10)).reshape(3, -1)
        rows = shown[queries, places]
        clicked = random.random(len(rows)) < np.where(rows == answers[queries], 0.9, 0.05) / (places + 1)
        columns = {"query_id": queries, "doc_id": rows, "position": places + 1, "clicked": clicked}
    pyarrow.csv.write_csv(pa.table(columns), folder / "judgements.csv")
    reindex(ArrayStore(data.gallery), folder / "index")


def _learn(folder: Path, has_clicks: bool) -> list[str]:
    store = ArrayStore(retrieval_set("banking77").gallery)
    file = folder / "judgements.csv"
    started = time.process_time()
    with peak_memory() as peaks:
        report = learn(
            store,
            folder / "index",
            queries=folder / "queries.npy",
            qrels=None if has_clicks else file,
            clicks=file if has_clicks else None,
        )
    assert report.published
    return [f"{time.process_time() - started:.0f} s", f"{peaks[0] / 1e9:.1f} GB"]


def tables() -> Tables:
    rows = []
    for has_clicks in (False, True):
        for count in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                apart(_write_inputs, Path(folder), count, has_clicks)
                name = f"{100 * count:,} logged results" if has_clicks else "qrels"
                rows.append([f"{count:,}", name, *apart(_learn, Path(folder), has_clicks)])
    yield "learning_scale", markdown(["queries", "a CSV file of", "CPU time", "peak memory"], rows)

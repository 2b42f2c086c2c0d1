import json

import numpy as np
import pyarrow.csv

from tests.judged import QRELS, ROWS, TEXTS, VECTORS, click_table
from tests.onnx_models import write_model


def test_every_kind_of_store_learns(lpmt, address, data, tmp_path):
    store, options = address
    answers = [data.classes.tolist().index(label) for label in data.query_classes]
    np.save(tmp_path / "queries.npy", data.queries)
    (tmp_path / "qrels.txt").write_text("".join(f"{query} 0 {row} 1\n" for query, row in enumerate(answers)))
    common = (store, "--index", tmp_path / "index", "--queries", tmp_path / "queries.npy")
    lpmt("reindex", *common[:3], *options)
    assert "with a judged row" in lpmt("learn", *common, "--qrels", tmp_path / "qrels.txt")
    found = lpmt("search", *common, "-k", 1, "--json")
    assert np.mean([each["results"][0]["id"] for each in found] == np.array(answers)) > 0.9


def test_the_files_of_compare_then_clicks_then_forgetting(lpmt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    saved = {
        "queries.jsonl": [
            {"id": str(n), "text": text, "vector": VECTORS[n].tolist()} for n, text in enumerate(TEXTS)
        ],
        "qrels.jsonl": [
            {"query_id": str(query), "doc_id": min(rows) + item, "relevance": int(item == 0)}
            for query, rows in QRELS.items()
            for item in range(3)
        ],
    }
    for name, records in saved.items():
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    common = ("rows.npy", "--index", "index")
    lpmt("reindex", *common, "--metric", "cosine")
    assert lpmt("learn", *common, "--queries", "queries.jsonl", "--qrels", "qrels.jsonl", "--json")[
        "published"
    ]

    pyarrow.csv.write_csv(click_table(), "clicks.csv")
    printed = lpmt(
        "learn", *common, "--queries", "queries.jsonl", "--clicks", "clicks.csv", "--position-bias", "1,0.5"
    )
    assert "bias is 1.00, 0.50, 0.50" in printed
    assert "40 judged queries and 400 judgements" in printed

    model = write_model(tmp_path / "model", {"again": VECTORS[0].tolist()})
    (tmp_path / "forget.txt").write_text("again\n")
    assert lpmt("learn", *common, "--forget", "forget.txt", "--model", model, "--json")["queries"] == 39
    assert lpmt("info", "index", "--json")["judged_queries"] == 39
    assert "has 0 judged queries" in lpmt("learn", *common, "--forget", "all")

"""The commands with texts: in the index, and as queries."""

import json
from datetime import timedelta
from types import SimpleNamespace

import lancedb
import numpy as np
import pytest

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Boost, Decay, Index, Searcher, learn
from tests import judged
from tests.onnx_models import write_model
from tests.support import clusters

VECTORS = clusters().vectors[:60]
TITLES = [f"w{row}" for row in range(60)]
NOTES = [None if row % 2 else f"part zx{4000 + row}" for row in range(60)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The right one gives each title its row's vector."""
    folder = tmp_path_factory.mktemp("models")
    return SimpleNamespace(
        right=write_model(folder / "right", dict(zip(TITLES, VECTORS, strict=True))),
        wrong=write_model(folder / "wrong", dict(zip(TITLES, -VECTORS, strict=True))),
        scorer=write_model(folder / "scorer", {title: [row] for row, title in enumerate(TITLES)}, sums=True),
    )


@pytest.fixture
def place(lpmt, tmp_path):
    lance_table(tmp_path, VECTORS, title=TITLES, note=NOTES, price=np.arange(60))
    arguments = (tmp_path / "rows.lance", "--index", tmp_path / "index")
    texts = ("--text-column", "title", "--text-column", "note")
    assert "60 rows have keywords" in lpmt("reindex", *arguments, "--metric", "cosine", *texts)
    return arguments


def ids(found):
    return [row["id"] for row in found[0]["results"]]


def test_a_text_query_is_hybrid_however_it_is_given(lpmt, place, models, tmp_path):
    far = 2 * int(np.argmin(VECTORS[::2] @ VECTORS[7]))
    code = f"zx{4000 + far}"
    (tmp_path / "queries.txt").write_text(f"w7 {code}\n")
    for query in [
        ("--text", f"w7 {code}", "--model", models.right),
        ("--queries", tmp_path / "queries.txt", "--model", models.right),
        ("--text", code, "--id", 7),
        ("--text", code, "--vector=" + ",".join(map(str, VECTORS[7]))),
    ]:
        search = ("search", *place, *query, "-k", 3)
        assert far in ids(lpmt(*search, "--json")), query
        assert far not in ids(lpmt(*search, "--query-type", "vector", "--json")), query
    (line,) = (line for line in lpmt(*search, "--explain").splitlines() if code in line)
    assert "keywords" in line
    assert "%" in line
    assert lpmt("reindex", *place, "--drop-text", "--json")["text_rows"] is None


def test_a_missing_or_wrong_model_is_refused(lpmt, place, models, tmp_path):
    (tmp_path / "queries.json").write_text(
        json.dumps([{"id": f"q{row}", "text": f"w{row}"} for row in range(9)])
    )
    (tmp_path / "qrels.json").write_text(json.dumps({f"q{row}": {row: 1} for row in range(9)}))
    queries = ("--queries", tmp_path / "queries.json")
    judged = (*queries, "--qrels", tmp_path / "qrels.json", "--complete-qrels")
    for command in [
        ("search", *place, "--text", "w7"),
        ("compare", *place, *queries, "--html", tmp_path / "page.html"),
        ("evaluate", *place, *judged),
        ("tune", *place, *judged),
    ]:
        assert "--model" in lpmt(*command, status=1)
        assert "does not match" in lpmt(*command, "--model", models.wrong, status=1)
    lpmt("search", *place, "--text", "w7", "--model", models.wrong, "--no-check-model")
    assert "Min-max fusion" in lpmt("evaluate", *place, *judged, "--model", models.right)


def test_a_store_with_no_columns_takes_texts_from_a_file(lpmt, tmp_path):
    np.save(tmp_path / "rows.npy", VECTORS)
    job = (
        "reindex",
        tmp_path / "rows.npy",
        "--index",
        tmp_path / "index",
        "--text-file",
        tmp_path / "texts.csv",
    )

    def write(header, line, rows=range(60)):
        (tmp_path / "texts.csv").write_text("\n".join([header, *map(line.format, rows)]))

    for header, line, rows, cause in [
        ("id,body", "{0},w{0}", range(1, 61), "count from 1"),
        ("id,body", "3,w{0}", range(60), "two different texts"),
        ("id,body,note", "{0},a,b", range(60), "no column 'text'"),
        ("id,body", "{0},w{0}", range(100, 160), "None of the ids"),
    ]:
        write(header, line, rows)
        assert cause in lpmt(*job, status=1)
    write("Exported rows\nID;Body;Note", "{0}.0;w{0};n{0}")
    assert lpmt(*job, "--text-column", "body", "--text-column", "note", "--json")["text_rows"] == 60
    index = Index.load(tmp_path / "index")
    assert [index.rerank(VECTORS[0], range(60), 1, text=word).ids[0] for word in ("w31", "n44")] == [31, 44]


def test_a_rebuild_embeds_the_judged_queries_again_or_drops_them(lpmt, tmp_path):
    job = ("reindex", tmp_path / "rows.npy", "--index", tmp_path / "index")
    np.save(job[1], judged.ROWS)
    lpmt(*job)
    learn(ArrayStore(judged.ROWS), job[3], queries=judged.QUERIES, qrels=judged.QRELS)
    np.save(job[1], judged.ROWS[:, ::-1])
    vectors = judged.VECTORS[:, ::-1]
    model = write_model(tmp_path / "model", {f"secret{query}": each for query, each in enumerate(vectors)})
    assert "--model" in lpmt(*job, "--rebuild", status=1)
    lpmt(*job, "--rebuild", "--model", model)
    assert Index.load(job[3]).contents.has_learned_from(vectors).all()
    lpmt(*job, "--drop-judgements")
    assert Index.load(job[3]).contents.judgements is None


def test_the_flags_that_shape_a_page_are_the_searchers_options(lpmt, place, models):
    searcher = Searcher(
        LanceDBStore(lancedb.connect(place[0].parent).open_table("rows"), metric="cosine"), place[2]
    )
    search = ("search", *place, "--vector=" + ",".join(map(str, VECTORS[7])))
    either = json.dumps({"or": [{"column": "price", "operator": sign, "value": 30} for sign in "<="]})
    for flags, options in [
        (("--like", 20, "--like", 21, "--unlike", 3), {"like": [20, 21], "unlike": [3]}),
        (
            ("--boost", "price=2", "--decay", "price=5@20"),
            {"boost": [Boost("price", weight=2), Decay("price", 5, origin=20)]},
        ),
        (("--decay", "price=0.001h@1970-01-01"), {"boost": Decay("price", timedelta(seconds=3.6), origin=0)}),
        (("--diversity", 0.8), {"diversity": 0.8}),
        (("--max-distance", 0.01), {"max_distance": 0.01}),
        (("--where", either, "--filter", "id not in [7]"), {"where": "price <= 30 AND id != 7"}),
        (
            ("--text", "any", "--scorer", models.scorer, "--scorer-budget", 9, "--scorer-text", "title"),
            {
                "text": "any",
                "scorer": lambda _, texts: list(map(TITLES.index, texts)),
                "scorer_budget": 9,
                "scorer_text": "title",
            },
        ),
    ]:
        expected = searcher.search(VECTORS[7], **options).ids.tolist()
        assert ids(lpmt(*search, *flags, "--json")) == expected != searcher.search(VECTORS[7]).ids.tolist(), (
            flags
        )
    assert ids(lpmt("search", *place, "--like", 7, "--json")) == searcher.search(like=[7]).ids.tolist()
    assert "does not pass the filter" in lpmt(*search, "--why", 7, "--filter", "price>9")
    assert lpmt(*search, "--why", 7, "--json")["explanation"]["rank"] == 1
    for flag, value in [
        ("--boost", "price=high"),
        ("--decay", "price"),
        ("--decay", "price=" + "9" * 20 + "y"),
    ]:
        assert flag in lpmt(*search, flag, value, status=1)

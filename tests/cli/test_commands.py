import json
import os
import pty
import subprocess
import sys

import faiss
import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.stores import arrow_rows
from lpmt_plugin import QuerySettings, Searcher
from lpmt_plugin.cli.demo_articles import ARTICLES
from tests.support import LPMT, ROOT, run


def test_the_demo_measures_a_gain():
    scores = json.loads(run(*LPMT, "demo", "--json").stdout)
    assert scores["reranked"]["mAP"] > scores["plain"]["mAP"] + 0.1
    (answer,) = (id_ for id_, title in enumerate(ARTICLES) if "E4107" in title)
    assert answer not in scores["text"]["plain"]
    assert "E4107" in {row["id"]: row["terms"] for row in scores["text"]["hybrid"]}[answer]


def test_every_kind_of_store_is_indexed_searched_and_described(lpmt, address, data, tmp_path):
    store, options = address
    (tmp_path / "tags.csv").write_text(
        "id,tags\n" + "".join(f"{row},c{data.classes[row]}\n" for row in range(100))
    )
    np.save(tmp_path / "queries.npy", data.vectors[5:7])
    index = ("--index", tmp_path / "my índex")
    assert "Built" in lpmt("reindex", store, *index, *options)
    assert lpmt("reindex", store, *index, "--labels", tmp_path / "tags.csv", "--json")["labelled_rows"] == 100
    found = lpmt("search", store, *index, "--queries", tmp_path / "queries.npy", "-k", 3, "--json")
    assert [(len(each["results"]), each["results"][0]["id"]) for each in found] == [(3, 5), (3, 6)]
    found = lpmt(
        "search", store, *index, "--id", 5, "--filter", "id in [4, 5, 6, 7]", "--exclude", 7, "--json"
    )
    assert sorted(row["id"] for row in found[0]["results"]) == [4, 6]
    described = lpmt("info", store, *index, "--verify", "--json")
    assert (described["rows"], described["ilia"], described["behind"]) == (
        600,
        True,
        {"added": 0, "changed": 0, "deleted": 0},
    )


def test_search_explains_filters_and_shows_columns(lpmt, shop, data):
    query = ("search", shop.address, "--index", shop.path, "--vector=" + ",".join(map(str, data.queries[0])))
    expected = Searcher(shop.store, shop.path).search(
        data.queries[0], 10, "price < 50", columns=["price"], explain=True
    )
    for condition in (("--where", "price < 50"), ("--filter", "price<50", "--filter", "id <> 9999")):
        rows = lpmt(*query, *condition, "--columns", "price", "--explain", "--json")[0]["results"]
        assert [(row["id"], row["columns"]) for row in rows] == [
            (row["id"], row["columns"]) for row in expected.to_list()
        ]
    assert "query → " in lpmt(*query, "--explain")
    plain = lpmt(*query, "--set", "plain_weight=1", "--explain", "--json")[0]["results"]
    assert [row["explanation"]["plain_rank"] for row in plain] == list(range(1, 11))


def test_info_shows_the_lag_and_reindex_keeps_settings(lpmt, shop):
    place = (shop.address, "--index", shop.path)
    lpmt("reindex", *place, "--set", "links=7")
    shop.table.delete("id < 3")
    assert "deleted=3" in lpmt("info", *place)
    assert "of memory" in lpmt("reindex", *place, "--dry-run")
    assert "3 deleted" in lpmt("reindex", *place, "--set", "state_size=8")
    assert "state_size=8, links=7" in lpmt("info", shop.path)
    assert "is up to date" in lpmt("reindex", *place)
    assert "under cosine" in lpmt("reindex", *place, "--rebuild")
    lpmt("reindex", *place, "--labels", "tags", "--set", "guard=false")
    assert "guard=False" in lpmt("info", shop.path)


def test_evaluate_and_tune(lpmt, shop, data, tmp_path):
    assert "ILIA + LPMT" in lpmt(
        "evaluate", shop.address, "--labels", "tags", "--html", tmp_path / "report.html"
    )
    assert "<table>" in (tmp_path / "report.html").read_text()
    np.save(tmp_path / "queries.npy", data.queries)
    pairs = np.argwhere(data.query_classes[:, None] == data.classes)
    (tmp_path / "qrels.txt").write_text("".join(f"{query} 0 {row} 1\n" for query, row in pairs))
    judged = (
        shop.address,
        "--index",
        shop.path,
        "--queries",
        tmp_path / "queries.npy",
        "--qrels",
        tmp_path / "qrels.txt",
    )
    assert lpmt("evaluate", *judged, "--json")["queries"] == 24
    assert "Nothing was saved" in lpmt("tune", *judged, "--dry-run")
    assert (
        lpmt("tune", *judged, "--json")["query_settings"]
        == lpmt("info", shop.path, "--json")["query_settings"]
    )


def test_stored_text_cannot_steer_the_terminal(lpmt, data, tmp_path):
    pq.write_table(arrow_rows(data.vectors[:2], ["a", "\x1b[2J[bold]b[/x]"]), tmp_path / "rows.parquet")
    place = (tmp_path / "rows.parquet", "--index", tmp_path / "index")
    lpmt("reindex", *place)
    assert r"\x1b[2J[bold]b[/x]" in lpmt("search", *place, "--id", "a")


def test_mistakes_get_a_message_and_no_traceback(lpmt, shop, tmp_path):
    place, index = (shop.address, "--index", shop.path), ("--index", tmp_path / "new")
    (junk := tmp_path / "junk.bin").write_bytes(b"x" * 200)
    faiss.write_index(faiss.IndexFlatL2(4), str(tmp_path / "faiss.bin"))
    mistakes = {
        "Tables in that folder: rows.lance": ("reindex", tmp_path / "db" / "other.lance", *index),
        "what kind of store": ("reindex", tmp_path / "db", *index),
        "that address is": ("reindex", "host=db password=hunter2", *index),
        "no file": ("reindex", tmp_path / "rows.npy", *index),
        "another kind of file": ("reindex", f"faiss:{junk}", *index),
        "name it as faiss:": ("reindex", tmp_path / "faiss.bin", *index),
        "--table": ("reindex", f"qdrant:{tmp_path}", *index),
        "no setting 'link'": ("reindex", *place, "--set", "link=3"),
        "links must be": ("reindex", *place, "--set", "links=many"),
        "no index at": ("search", shop.address, *index, "--id", 1),
        "exactly one way": ("search", *place),
        "dimension 2": ("search", *place, "--vector", "1,2"),
        "not a whole number": ("search", *place, "--id", "one"),
        "Cannot read the filter": ("search", *place, "--id", 1, "--filter", "price"),
        "Name the index": ("info", "postgresql://me:hunter2@/db"),
        "Say what is relevant": ("evaluate", shop.address),
        "LPMT_TOKEN": ("serve", *place, "--host", "0.0.0.0"),
    }
    for message, arguments in mistakes.items():
        assert message in (error := lpmt(*arguments, status=1))
        assert "hunter2" not in error


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("faiss", "faiss", "reindex x.faiss"),
        ("psycopg", "pgvector", "reindex postgresql:///x"),
        ("qdrant_client", "qdrant", "reindex qdrant:x"),
        ("uvicorn", "server", "serve"),
    ],
)
def test_a_missing_extra_gives_the_install_command(module, extra, arguments):
    hidden = f"import sys; sys.modules[{module!r}] = None; from lpmt_plugin.cli import main; main()"
    result = run(sys.executable, "-c", hidden, *arguments.split(), "--index", "unused")
    assert (
        result.returncode,
        f"pip install '.[{extra}]'" in result.stderr,
        "Traceback" in result.stderr,
    ) == (1, True, False)


def test_progress_bars_appear_on_a_terminal_only(shop):
    command = [*LPMT, "reindex", str(shop.address), "--index", str(shop.path), "--rebuild", "--json"]
    assert run(*command).stderr == ""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.PIPE, env=environment) as process:
        os.close(terminal)
        shown = b""
        while b"reading" not in shown:
            shown += os.read(screen, 4096)
        assert json.loads(process.stdout.read())["rows"] == 600
    os.close(screen)


def test_goal_and_groups_are_flags(lpmt, shop, data):
    query = ("search", shop.address, "--index", shop.path, "--vector=" + ",".join(map(str, data.queries[0])))
    expected = Searcher(shop.store, shop.path).search(
        data.queries[0], settings=QuerySettings(goal="answer"), group_by="tags", group_size=2, columns=[]
    )
    flags = ("--goal", "answer", "--group-by", "tags", "--group-size", 2)
    assert [row["id"] for row in lpmt(*query, *flags, "--json")[0]["results"]] == expected.ids.tolist()
    assert "close match" in lpmt(*query, *flags, "--explain")
    assert "goal must be" in lpmt(*query, "--goal", "best", status=1)
    lpmt("reindex", shop.address, "--index", shop.path, "--goal", "similar")
    assert lpmt("info", shop.path, "--json")["query_settings"]["goal"] == "similar"


def test_info_says_when_a_rebuild_would_bring_a_better_ranking(lpmt, shop):
    assert "--rebuild" in lpmt("info", ROOT / "tests/index_files/fixtures/format-1/plain")
    assert "--rebuild" not in lpmt("info", shop.path)


def test_tune_takes_a_measure(lpmt, shop):
    command = (
        "tune",
        shop.address,
        "--index",
        shop.path,
        "--labels",
        "tags",
        "--max-queries",
        20,
        "--dry-run",
    )
    assert "P@20" in lpmt(*command, "--measure", "p@20", "--no-protect-hits")
    assert "no measure 'hit@7'" in lpmt(*command, "--measure", "hit@7", status=1)


def test_help_loads_no_compiler():
    loaded = run(sys.executable, "-c", "import sys, lpmt_plugin.cli; print(*sys.modules)").stdout.split()
    assert "typer" in loaded
    assert "numba" not in loaded

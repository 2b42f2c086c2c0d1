"""Runs the docs' code and the examples."""

import os
import re
import sys
from dataclasses import asdict

import pytest

import lpmt_plugin
from tests.support import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def blocks(page):
    return re.findall(r"^```(python|bash|toml)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))  # noqa: PTH120
    names = {}
    for language, code in [*blocks("docs/guide.md")[:2], *blocks(page)]:
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        else:
            result = run("bash", "-ec", code, cwd=tmp_path)
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["lancedb", "hnswlib", "tagged", "faiss", "qdrant", "pgvector"])
def test_an_example_runs(name, request, tmp_path):
    arguments = [request.getfixturevalue("postgres").address] if name == "pgvector" else []
    result = run(sys.executable, ROOT / "examples" / f"{name}_search.py", *arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    shares = [int(share) for share in re.findall(r"(\d+)%", result.stdout)]
    assert shares[1] > shares[0] if shares else re.search(r"(\b0\b.*){5}", result.stdout)


@pytest.mark.download
def test_the_rag_example_runs(tmp_path):
    topics = (
        "the weather in",
        "a recipe from",
        "train tickets to",
        "museums of",
        "the history of",
        "hotels in",
    )
    cities = ("Oslo", "Rome", "Lima", "Cairo", "Tokyo", "Paris", "Delhi", "Sydney")
    (tmp_path / "texts.txt").write_text("\n".join(f"{topic} {city}" for topic in topics for city in cities))
    result = run(
        sys.executable, ROOT / "examples" / "rag_retriever.py", tmp_path / "texts.txt", "Japanese cooking"
    )
    assert result.stdout.splitlines()[2:3] == ["- a recipe from Tokyo"], result.stderr


def test_the_docs_name_every_default_public_name_and_file():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text_of("docs/parameters.md"), re.MULTILINE))
    defaults = {
        **asdict(lpmt_plugin.BuildSettings()),
        **asdict(lpmt_plugin.QuerySettings()),
        **lpmt_plugin.ILIA().get_params(),
    }
    assert rows.keys() == defaults.keys()
    assert [name for name, value in defaults.items() if f" {value} |" not in rows[name]] == []
    assert [name for name in lpmt_plugin.__all__ if f"`{name}" not in text_of("docs/reference.md")] == []
    files = (ROOT / "tests/index_files/fixtures").glob("*/ilia/*/*.npy")
    assert [
        file.stem
        for file in files
        if f"`{file.stem.removeprefix('delta_')}`" not in text_of("docs/format.md")
    ] == []


def test_links_lead_somewhere_and_ci_runs_the_readmes_commands_in_order():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
            file = page.parent / (target or page.name)
            assert file.exists(), target
            headings = re.findall(r"^#+ (.*)", text_of(file).lower(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings
            ]
    commands = re.findall(r"^python3 -m venv .*$", text_of("README.md"), re.MULTILINE)
    assert re.findall(r"^(python3 -m venv .*) \|\| exit$", text_of(".ci/run"), re.MULTILINE) == commands

"""Runs the docs' code and the examples, and holds what the docs list against the code."""

import ast
import os
import re
import sys
from dataclasses import asdict

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import lpmt_plugin
from tests.support import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DECIMAL = r"[+-]?\d+\.\d+"


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def blocks(page):
    return re.findall(r"^```(python|bash|console)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def table_rows(page, heading):
    """The cells of each row whose first cell is code, in the tables under a heading."""
    section = text_of(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = re.findall(r"^\| `.*", section, re.MULTILINE)
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def names_in(cell):
    return re.findall(r"`(\w+)[^`]*`", cell)


def shell(command):
    result = run("bash", "-ec", command, cwd=".")
    assert result.returncode == 0, result.stderr
    return result.stdout


def steady(output):
    """The output without what differs from run to run: times, and the widths of columns."""
    output = re.sub(r"[\d.]+ m?s\b|\d{4}-\d\d-\d\dT\S+", "TIME", output)
    return " ".join(output.replace("─", "").split())


def assert_is_sample_of(sample, output):
    """The words and whole numbers must be the same, and the decimals close. "…" stands for any text."""
    sample = steady(sample)
    pieces = [map(re.escape, re.split(DECIMAL, part.strip())) for part in sample.split("…")]
    match = re.fullmatch(".*".join(f"({DECIMAL})".join(piece) for piece in pieces), steady(output))
    assert match, f"The docs no longer show this output:\n{output}"
    for shown, printed in zip(re.findall(DECIMAL, sample), match.groups(), strict=True):
        last_place = 10.0 ** -len(shown.split(".")[1])
        assert float(printed) == pytest.approx(float(shown), rel=0.01, abs=3 * last_place), output


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))  # noqa: PTH120
    names = {}
    for language, code in [*blocks("docs/guide.md")[:2], *blocks("docs/hybrid.md")[:1], *blocks(page)]:
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "bash":
            shell(code)
        else:
            command, sample = code.removeprefix("$ ").split("\n", 1)
            assert_is_sample_of(sample, shell(command))


def example_output(name, folder, *arguments):
    result = run(sys.executable, ROOT / "examples" / f"{name}_search.py", *arguments, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(("name", "least_gain"), [("hnswlib", 10), ("tagged", 10)])
def test_an_example_measures_a_gain(name, least_gain, tmp_path):
    plain, reranked = map(int, re.findall(r"(\d+)%", example_output(name, tmp_path)))
    assert reranked >= plain + least_gain


@pytest.mark.parametrize(("name", "searches"), [("lancedb", 2), ("faiss", 1), ("qdrant", 1), ("pgvector", 1)])
def test_an_example_finds_a_digit_that_plain_search_mistakes(name, searches, request, tmp_path):
    """Each example searches the rows after 900 with row 46, and prints each result's id and digit."""
    vectors, digits = load_digits(return_X_y=True)
    for metric in ("cosine", "euclidean"):
        nearest = 901 + np.argsort(cdist(vectors[[46]], vectors[901:], metric)[0])[:10]
        assert np.sum(digits[nearest] == digits[46]) <= 6

    arguments = [request.getfixturevalue("postgres").address] if name == "pgvector" else []
    pages = re.findall(r"\{.*\}", example_output(name, tmp_path, *arguments))
    assert len(pages) == searches
    for found in map(ast.literal_eval, pages):
        assert len(found) == 10
        assert min(found) > 900
        assert list(found.values()) == digits[list(found)].tolist()
        assert list(found.values()).count(digits[46]) >= 9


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


@pytest.mark.parametrize("kind", ["BuildSettings", "QuerySettings", "ILIA"])
def test_the_docs_give_every_default(kind):
    made = getattr(lpmt_plugin, kind)()
    defaults = made.get_params() if kind == "ILIA" else asdict(made)
    shown = {cells[0].strip("`"): cells[-2] for cells in table_rows("docs/parameters.md", kind)}
    assert shown == {name: str(value) for name, value in defaults.items()}


def test_the_reference_lists_exactly_the_public_names():
    listed = {name for cells in table_rows("docs/reference.md", "Python") for name in names_in(cells[0])}
    # The first is public but needs an extra. The others are Python's own, named as base classes.
    assert listed - {"html_report", "ValueError", "ImportError"} == set(lpmt_plugin.__all__)


@pytest.mark.parametrize("name", ["Searcher", "Index", "ILIA"])
def test_the_methods_in_the_reference_exist(name):
    (cells,) = (cells for cells in table_rows("docs/reference.md", "Python") if names_in(cells[0]) == [name])
    methods = names_in(cells[1])
    assert methods
    assert [method for method in methods if not hasattr(getattr(lpmt_plugin, name), method)] == []


def test_the_format_page_names_every_file():
    rows = table_rows("docs/format.md", "The arrays") + table_rows("docs/format.md", "The delta")
    listed = {name for cells in rows for name in names_in(cells[0])}
    files = (ROOT / "tests/index_files/fixtures").glob("*/*/*/*.npy")
    listed |= {
        f"judged_{name}"
        for cells in table_rows("docs/format.md", "The judged queries")
        for name in names_in(cells[0])
    }
    stored = {file.stem.removeprefix("delta_").replace("hybrid_", "vector_") for file in files}
    assert stored
    assert stored <= listed


def test_links_lead_somewhere_and_ci_runs_the_readmes_commands_in_order():
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "adapters" / "README.md"]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
            file = page.parent / (target or page.name)
            assert file.exists(), target
            headings = re.findall(r"^#+ (.*)", text_of(file).lower(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings
            ]
    commands = re.findall(r"^python3 -m venv .*$", text_of("README.md"), re.MULTILINE)
    assert re.findall(r"^(python3 -m venv .*) \|\| exit$", text_of(".ci/run"), re.MULTILINE) == commands

"""The comparison page and the report, as a person uses them in Chromium and in Firefox."""

import io
import json
import re

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from scipy import stats
from selenium.webdriver import Keys
from sklearn.metrics import ndcg_score

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, QuerySettings, Searcher, compare, evaluate, html_report
from tests.browsers import LAUNCHERS, Browser
from tests.support import LPMT, clusters, cosine_order, run

MARKUP = '</script><img src=x onerror="document.title=1">&amp; {{ 7*7 }}'
DATA = clusters(spread=1.2, queries=40)
FIRST_ID = 2**63
IDS = [FIRST_ID + row for row in range(600)]
STORE = ArrayStore(DATA.vectors, IDS, columns={"text": [f"class {label} {MARKUP}" for label in DATA.classes]})
LONG_STORE = ArrayStore(DATA.vectors, IDS, columns={"text": ["a long text " * 250 + "ends here"] * 600})
QUERY_TEXTS = [f"class {label} {MARKUP}" for label in DATA.query_classes]
QUERIES = pa.table({"vector": list(DATA.queries), "text": QUERY_TEXTS})
ROW_KEYS = "12345qwert"
ROWS = "section:not([hidden]) .row"
QUERY = "section:not([hidden]) .query"


@pytest.fixture(scope="module")
def index():
    return Index.build(DATA.vectors, IDS)


@pytest.fixture(scope="module")
def three_queries(index):
    return compare(STORE, index, queries=QUERIES, max_queries=3).html


@pytest.fixture(scope="module", params=LAUNCHERS)
def launched(request, tmp_path_factory):
    browser = Browser(request.param, tmp_path_factory.mktemp(request.param))
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(launched):
    launched.resize(1366, 900)
    yield launched
    launched.forget()


def pressed(browser):
    return browser.each(ROWS, "element.ariaPressed === 'true'")


def box(browser, selector):
    return browser.each(selector, "element.getBoundingClientRect().toJSON()")[0]


def shown_rows(browser):
    return [int(id_) - FIRST_ID for id_ in browser.each(f"{ROWS} .id")]


def gain_in_ndcg(plain, reranked, marked):
    pool = list(dict.fromkeys(plain + reranked))
    relevant = [row in marked for row in pool]
    scores = [[5 - side.index(row) if row in side else -1 for row in pool] for side in (reranked, plain)]
    return np.subtract(*(ndcg_score([relevant], [each], k=5) for each in scores))


def test_a_person_judges_blind_changes_a_mark_and_saves(browser, index, tmp_path):
    comparison = compare(STORE, index, queries=QUERIES, max_queries=12)
    browser.open(comparison.html)
    assert not re.search("plain|rerank", "".join(browser.each("section", "element.outerHTML")), re.IGNORECASE)
    searcher = Searcher(STORE, index)
    judged = []
    for number in range(12):
        text, query = browser.each(f"{QUERY} :is(.cell, .id)")
        query = int(query)
        assert text == QUERY_TEXTS[query]
        shown = shown_rows(browser)
        plain = cosine_order(DATA.vectors, DATA.queries[query])[:5].tolist()
        reranked = [id_ - FIRST_ID for id_ in searcher.search(DATA.queries[query], 5).ids.tolist()]
        assert shown in (plain + reranked, reranked + plain)
        marked = {row for row in shown if DATA.classes[row] == DATA.query_classes[query]}
        browser.press(*(ROW_KEYS[shown.index(row)] for row in marked))
        if number == 5:
            browser.reload()
            assert "nDCG" not in browser.text("body")
            browser.click("#reveal")
            assert "On the 5 judged" in browser.text("#verdict")
        if number == 6:
            assert "nDCG" not in browser.text("body")
        assert pressed(browser) == [row in marked for row in shown]
        judged.append((plain, reranked, marked, shown))
        browser.enter()
    assert sum(shown[:5] == plain for plain, _, _, shown in judged) == 6
    assert browser.driver.title == "Which results are better?"
    assert browser.each("img") == []
    first_verdict = browser.text("#verdict")

    plain, reranked, marked, shown = judged[-2]
    moved = next(row for row, other in zip(plain, reranked, strict=True) if row != other)
    browser.press(Keys.LEFT)
    browser.click(f"{ROWS}:nth-child({shown.index(moved) + 1})")
    marked ^= {moved}
    browser.press(Keys.RIGHT)
    browser.click("#reveal")
    verdict = browser.text("#verdict")
    assert verdict != first_verdict
    gains = [gain_in_ndcg(plain, reranked, marked) for plain, reranked, marked, _ in judged]
    expected = [np.mean(gains), *stats.ttest_1samp(gains, 0).confidence_interval()]
    figures = re.search(
        r"On the 12 judged.* are (\S+) \((\S+) to (\S+)\)", verdict.replace("−", "-")
    ).groups()
    assert [float(figure) / 100 for figure in figures] == pytest.approx(expected, abs=0.00051)
    assert f"{comparison.unchanged} of {comparison.unchanged + 12} queries were unchanged" in verdict

    queries = browser.download("#export-queries", "queries.jsonl", tmp_path)
    qrels = browser.download("#export-qrels", "qrels.jsonl", tmp_path)
    assert [(query["depth"], query["options"]) for query in queries] == [(5, "{}")] * 12
    assert qrels == [
        {"query_id": query["id"], "doc_id": str(FIRST_ID + row), "relevance": int(row in marked)}
        for query, (_, _, marked, shown) in zip(queries, judged, strict=True)
        for row in dict.fromkeys(shown)
    ]
    files = {"queries": tmp_path / "queries.jsonl", "qrels": tmp_path / "qrels.jsonl"}
    result = evaluate(STORE, **files)
    assert result.methods["lpmt"].gains["nDCG@5"] == pytest.approx(expected)

    browser.open(html_report(result))
    assert "nDCG@5 {:+.1f} ({:+.1f} to {:+.1f})".format(*100 * np.array(expected)) in browser.text(".verdict")
    assert browser.each("tbody th", "element.firstChild.data.trim()") == [
        "nDCG@5",
        "P@1",
        "P@5",
        "hit@5",
        "Time",
    ]
    assert {text[len("class 0 ") :] for text in browser.each(".pair .cell")} == {MARKUP}
    assert len(browser.each(".query .cell")) == len(browser.each(".pair")) > 0


@pytest.mark.parametrize("size", [(1366, 900), (400, 1500)])
def test_a_double_click_on_done_is_one_step_and_done_stays_in_place(browser, index, size):
    texts = ["short", "a query of several lines " * 30] * 20
    browser.resize(*size)
    browser.open(compare(STORE, index, queries=QUERIES.set_column(1, "text", [texts]), max_queries=6).html)
    place = box(browser, "#done")
    browser.click("#done", times=2)
    assert browser.text("#place") == "Query 2 of 6. 1 judged."
    assert not any(pressed(browser))
    heights = set()
    for _ in range(5):
        heights.add(box(browser, QUERY)["height"])
        browser.enter()
        assert box(browser, "#done") == pytest.approx(place, abs=1)
    assert len(heights) > 1


def test_enter_means_done_after_a_click_on_anything(browser, three_queries, tmp_path):
    browser.open(three_queries)
    browser.click("#whole")
    browser.enter()
    assert browser.text("#place") == "Query 2 of 3. 1 judged."
    assert browser.each("#whole", "element.ariaPressed") == ["true"]
    browser.download("#export-qrels", "qrels.jsonl", tmp_path)
    browser.enter()
    assert browser.text("#place") == "Query 3 of 3. 2 judged."
    browser.click(ROWS)
    browser.enter()
    assert browser.text("#place") == "Query 3 of 3 ✓. All are judged."
    assert pressed(browser)[0]


def test_enter_still_presses_a_button_that_was_reached_with_tab(browser, three_queries):
    browser.open(three_queries)
    browser.click("#skip")
    browser.press(*[Keys.TAB] * 11, Keys.RETURN)
    assert "once two queries are judged" in browser.text("#verdict")
    assert browser.text("#place") == "Query 2 of 3. 0 judged."


@pytest.mark.parametrize(
    ("k", "keys"), [(10, [Keys.RIGHT]), (2, ["f", Keys.RIGHT])], ids=["cut", "full text"]
)
def test_in_a_low_window_every_line_of_every_row_is_shown_before_done(browser, index, k, keys):
    browser.resize(1366, 650)
    browser.open(compare(LONG_STORE, index, queries=QUERIES, k=k, max_queries=3).html)
    browser.press(*keys)
    # Whether a person can see each of some points down the middle of a row.
    visible = """[.01, .25, .5, .75, .99].map((share) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      return element.contains(document.elementFromPoint(x + width / 2, y + share * height));
    })"""
    seen = np.array(browser.each(ROWS, visible))
    assert not seen.all()
    assert "to see" in browser.text("#unseen")
    for _ in range(12):
        browser.enter()
        if browser.text("#place") != "Query 2 of 3. 0 judged.":
            break
        seen |= browser.each(ROWS, visible)
    assert seen.all()
    browser.enter()
    assert browser.text("#place") == "Query 3 of 3. 1 judged."


def test_marks_outlast_a_remade_page_and_load_from_the_saved_files(browser, index, tmp_path):
    browser.open(compare(STORE, index, queries=QUERIES.slice(10), max_queries=3).html)
    for key in "123":
        browser.press(key, Keys.RETURN)
    browser.download("#export-queries", "queries.jsonl", tmp_path)
    browser.download("#export-qrels", "qrels.jsonl", tmp_path)

    def judgements(folder):
        """By the query's vector, since queries with no ids are numbered by their place in the table."""
        lines = {name: (folder / f"{name}.jsonl").read_text().splitlines() for name in ("queries", "qrels")}
        vectors = {query["id"]: tuple(query["vector"]) for query in map(json.loads, lines["queries"])}
        qrels = map(json.loads, lines["qrels"])
        return {(vectors[qrel["query_id"]], qrel["doc_id"], qrel["relevance"]) for qrel in qrels}

    def saved_again():
        (folder := tmp_path / "again").mkdir(exist_ok=True)
        browser.download("#export-queries", "queries.jsonl", folder)
        browser.download("#export-qrels", "qrels.jsonl", folder)
        return judgements(folder)

    browser.open(compare(STORE, index, queries=QUERIES, max_queries=40).html)
    assert saved_again() == judgements(tmp_path)

    browser.forget()
    browser.reload()
    (tmp_path / "cut.jsonl").write_text((tmp_path / "qrels.jsonl").read_text()[:-20])
    browser.choose_files("#files", tmp_path / "qrels.jsonl", tmp_path / "cut.jsonl")
    browser.wait(lambda: re.search(r"Nothing was loaded. Line \d+ of cut.jsonl", browser.text("#loaded")))
    assert browser.text("#place").endswith(" 0 judged.")
    browser.choose_files("#files", tmp_path / "qrels.jsonl", tmp_path / "queries.jsonl")
    browser.wait(lambda: browser.text("#loaded") == "Queries whose marks were loaded: 3.")
    assert saved_again() == judgements(tmp_path)


def test_marks_do_not_pass_to_another_collection_with_the_same_ids(browser, three_queries):
    browser.open(three_queries)
    browser.press("1", Keys.RETURN)
    other = DATA.vectors + np.float32(1e-4)
    browser.open(compare(ArrayStore(other, IDS), queries=QUERIES, max_queries=3).html)
    assert browser.text("#place").endswith(" 0 judged.")
    assert not any(pressed(browser))


def test_text_runs_in_its_own_direction_and_keys_work_in_any_layout(browser, index):
    texts = {"english": "A red chair", "hebrew": "כיסא אדום", "arabic": "IKEA كرسي أحمر كبير", "number": "12"}
    store = ArrayStore(DATA.vectors, IDS, columns={name: [text] * 600 for name, text in texts.items()})
    browser.open(compare(store, index, queries=QUERIES, columns=list(texts), max_queries=2).html)
    directions = browser.each(f"{ROWS}:first-child .cell", "getComputedStyle(element).direction")
    assert directions == ["ltr", "rtl", "rtl", "ltr"]

    # WebDriver has only a US keyboard, so these are the events that French and Arabic ones send.
    press = "document.body.dispatchEvent(new KeyboardEvent('keydown', {...arguments[0], bubbles: true}))"
    shown = shown_rows(browser)
    for key, code, position in [("&", "Digit1", 0), ("é", "Digit2", 1), ("q", "KeyA", 5), ("ص", "KeyW", 6)]:
        browser.run(press, {"key": key, "code": code})
        assert pressed(browser) == [row == shown[position] for row in shown]
        browser.run(press, {"key": key, "code": code})


def png(shade):
    Image.new("RGB", (500, 300), (shade, 0, 0)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


@pytest.fixture(scope="module")
def page_of_the_command(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    (folder / "a.png").write_bytes(png(9))
    (folder / "secret.txt").write_text("top secret")
    paths = [str(folder / "a.png"), str(folder / "secret.txt"), "http://127.0.0.1:9/a.png"] * 200
    lance_table(folder, data.vectors, title=["x" * 3000] * 600, photo=[png(200)] * 600, path=paths)
    shown = ["--columns", "title", "--image-columns", "photo,path"]
    chosen = ["--filter", "id<300", "--max-queries", 6]
    result = run(*LPMT, "compare", folder / "rows.lance", *shown, *chosen, "--html", folder / "out.html")
    assert "queries differ in their top 5" in result.stdout, result.stderr
    return (folder / "out.html").read_text("utf-8")


def test_the_command_shows_stored_rows_with_images_and_fits_a_phone(browser, page_of_the_command):
    assert "top secret" not in page_of_the_command
    browser.open(page_of_the_command)
    for case in browser.each("#comparison", "JSON.parse(element.textContent)")[0]["cases"]:
        assert all(int(id_) < 300 and id_ != case["query"]["id"] for side in case["sides"] for id_ in side)
    assert set(browser.each("img", "element.naturalWidth")) == {240}
    for width in (360, 1280):
        browser.resize(width, 740)
        assert browser.run("return document.documentElement.scrollWidth") <= width
        left, right = (box(browser, f"{ROWS}:nth-child({place})") for place in (1, 6))
        assert left["y"] == right["y"]
        assert left["right"] < right["left"]


def test_a_page_with_nothing_to_judge_says_so(browser, index):
    browser.open(compare(STORE, index, max_queries=2, settings=QuerySettings(plain_weight=1)).html)
    assert "40 of 40 queries were unchanged" in browser.text("#verdict")
    assert "Done" not in browser.text("body").split()


@pytest.fixture(scope="module")
def report():
    return html_report(evaluate(LONG_STORE, labels=DATA.classes, max_queries=40))


def test_the_report_explains_its_terms_opens_long_texts_and_shows_real_differences(browser, report):
    browser.open(report)
    assert browser.text(".verdict strong").startswith("Yes.")
    assert browser.each("dt") == ["Plain search", "LPMT", "ILIA", "ILIA + LPMT"]
    assert all(browser.each("dd, tbody th small", "element.textContent"))
    assert browser.text("tbody th").startswith("mAP\nMean average precision")

    # A relevant row counts for more the earlier it is, so the side that won has the larger sum.
    for kind, sign in (("wins", 1), ("losses", -1)):
        marks = browser.each(f".{kind} .mark", "element.innerText === '✓'")
        plain, reranked = (np.reshape(marks, (-1, 2, 5)) @ (1 / np.log2(np.arange(2, 7)))).T
        assert set(np.sign(reranked - plain)) == {sign}

    for card in (".query", ".row"):
        is_cut = "element.scrollHeight > element.clientHeight"
        assert browser.each(f"{card} .cell", is_cut)[0]
        browser.click(f"{card} summary")
        assert not browser.each(f"{card} .cell", is_cut)[0]
        assert browser.text(f"{card} .cell").endswith("ends here")
    browser.resize(360, 740)
    assert browser.run("return document.documentElement.scrollWidth") <= 360

"""The comparison page, in a real headless browser."""

import io
import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import stats
from sklearn.metrics import ndcg_score

from benchmarks.stores import lance_table
from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, InputError, QuerySettings, Searcher, compare, evaluate, html_report, tune
from tests.support import LPMT, clusters, cosine_order, run

HOSTILE = '</script><img src=x onerror="document.title=1">&amp; {{ 7*7 }}'
DATA = clusters(spread=1.2, queries=40)
IDS = [2**63 + row for row in range(600)]
STORE = ArrayStore(
    DATA.vectors, IDS, columns={"text": [f"class {label} {HOSTILE}" for label in DATA.classes]}
)
QUERIES = {"vector": list(DATA.queries), "text": [f"class {label} {HOSTILE}" for label in DATA.query_classes]}


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs Chromium: apt install chromium")
    with sync_playwright() as playwright:
        # No name resolves, so the browser can reach no host.
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def opened(browser, tmp_path):
    def open_page(html):
        (tmp_path / "page.html").write_text(html, "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    faults, page = [], browser.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", "blob:"))
            or request.url.endswith("page.html")
            or faults.append(request.url)
        ),
    )
    yield open_page
    page.close()
    assert faults == []


def test_a_person_judges_reloads_and_exports(opened, tmp_path):
    comparison = compare(STORE, queries=pa.table(QUERIES), max_queries=12)
    page, gains, sides = opened(comparison.html), [], []
    searcher = Searcher(STORE, Index.build(DATA.vectors, IDS))
    for number in range(12):
        section = page.locator("section:visible")
        query = int(section.locator(".query .id").inner_text())
        assert section.locator(".query .cell").inner_text() == QUERIES["text"][query]
        assert not re.search("plain|rerank", section.evaluate("element => element.outerHTML"), re.IGNORECASE)
        shown = [int(id_) - 2**63 for id_ in section.locator(".row .id").all_inner_texts()]
        plain = cosine_order(DATA.vectors, DATA.queries[query])[:5].tolist()
        reranked = [id_ - 2**63 for id_ in searcher.search(DATA.queries[query], 5).ids.tolist()]
        assert shown in (plain + reranked, reranked + plain)
        sides.append(shown[:5] == plain)
        pool = list(dict.fromkeys(shown))
        relevant = [DATA.classes[row] == DATA.query_classes[query] for row in pool]
        for position in (shown.index(row) for row, wanted in zip(pool, relevant, strict=True) if wanted):
            section.locator(".row").nth(position).click() if number % 2 else page.keyboard.press(
                "12345qwert"[position]
            )
        if number == 5:
            page.reload()
        pressed = [row.get_attribute("aria-pressed") == "true" for row in section.locator(".row").all()]
        assert pressed == [relevant[pool.index(row)] for row in shown]
        scores = [
            [5 - order.index(row) if row in order else -1 for row in pool] for order in (reranked, plain)
        ]
        gains.append(np.subtract(*(ndcg_score([relevant], [each], k=5) for each in scores)))
        page.click("#done") if number % 3 == 0 else page.keyboard.press("Enter")
    assert (sum(sides), page.title(), page.locator("img").count()) == (6, "Which results are better?", 0)

    verdict = page.inner_text("#verdict").replace("−", "-")
    expected = 100 * np.array([np.mean(gains), *stats.ttest_1samp(gains, 0).confidence_interval()])
    shown = re.search(r"are (\S+) \((\S+) to (\S+)\)", verdict).groups()
    assert list(map(float, shown)) == pytest.approx(expected, abs=0.051)
    assert f"{comparison.unchanged} of {comparison.unchanged + 12} queries were unchanged" in verdict

    for name in ("queries", "qrels"):
        with page.expect_download() as download:
            page.click(f"#export-{name}")
        download.value.save_as(tmp_path / download.value.suggested_filename)
    files = {"queries": tmp_path / "queries.jsonl", "qrels": tmp_path / "qrels.jsonl"}
    assert evaluate(STORE, **files).methods["lpmt"].gains["nDCG@5"].mean == pytest.approx(np.mean(gains))
    assert not tune(STORE, tmp_path / "index", **files, measure="nDCG@5", save=False).saved


def png(shade):
    Image.new("RGB", (500, 300), (shade, 0, 0)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def test_the_command_shows_stored_rows_with_images_and_fits_a_phone(opened, data, tmp_path):
    (tmp_path / "a.png").write_bytes(png(9))
    (tmp_path / "secret.txt").write_text("top secret")
    paths = [str(tmp_path / "a.png"), str(tmp_path / "secret.txt"), "http://127.0.0.1:9/a.png"] * 200
    lance_table(tmp_path, data.vectors, title=["x" * 3000] * 600, photo=[png(200)] * 600, path=paths)
    options = [
        "--columns",
        "title",
        "--image-columns",
        "photo,path",
        "--filter",
        "id<300",
        "--max-queries",
        6,
    ]
    result = run(*LPMT, "compare", tmp_path / "rows.lance", *options, "--html", tmp_path / "out.html")
    assert "queries differ in their top 5" in result.stdout, result.stderr
    page = opened(html := (tmp_path / "out.html").read_text("utf-8"))
    assert "top secret" not in html
    for case in json.loads(page.text_content("#comparison"))["cases"]:
        assert all(int(id_) < 300 and id_ != case["query"]["id"] for side in case["sides"] for id_ in side)
    assert set(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {240}
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        left, right = (page.locator("section:visible .row").nth(place).bounding_box() for place in (0, 5))
        assert (left["y"] == right["y"], left["x"] < right["x"]) == (True, True)


def test_nothing_to_judge_columns_from_a_file_and_mistakes(opened, data, tmp_path):
    same = compare(STORE, max_queries=2, settings=QuerySettings(plain_weight=1))
    assert "40 of 40 queries were unchanged" in opened(same.html).inner_text("#verdict")
    assert "None of the images" in compare(STORE, image_columns=["text"], max_queries=2).notes[0]
    bare = ArrayStore(data.vectors)
    assert "only ids" in compare(bare, max_queries=2).notes[0]
    (tmp_path / "rows.csv").write_text("\n".join(["ID;Title", *(f"{row};about {row}" for row in range(600))]))
    row = (
        opened(compare(bare, columns=["title"], row_file=tmp_path / "rows.csv", max_queries=2).html)
        .locator(".row")
        .first
    )
    assert row.locator(".cell").inner_text() == f"about {row.locator('.id').inner_text()}"
    for options, message in (({"columns": ["title"]}, "no column 'title'"), ({"k": 11}, "limit of 10")):
        with pytest.raises(InputError, match=message):
            compare(STORE, **options)


def test_the_report_shows_the_same_columns_as_text(opened):
    page = opened(html_report(evaluate(STORE, labels=DATA.classes, learn=False, columns=["text"])))
    cells = page.locator(".pair").first.locator(".cell").all_inner_texts()
    assert (len(cells), {cell[8:] for cell in cells}) == (11, {HOSTILE})
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

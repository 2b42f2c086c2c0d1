"""What ``compare`` puts on its page. ``test_pages`` uses the page in a browser."""

import re

import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import InputError, compare


@pytest.fixture
def store(data):
    return ArrayStore(data.vectors, columns={"text": ["x" * 20_005] * 600, "empty": [""] * 600})


def test_columns_may_come_from_a_file(data, index, tmp_path):
    (tmp_path / "rows.csv").write_text("\n".join(["ID;Title", *(f"{row};about {row}" for row in range(600))]))
    page = compare(
        ArrayStore(data.vectors), index, columns=["title"], row_file=tmp_path / "rows.csv", max_queries=2
    )
    cards = re.findall(r'>about (\d+)</span>\s*<small class="id"[^>]*>(\d+)<', page.html)
    assert len(cards) == 2 * 11
    assert all(about == id_ for about, id_ in cards)


def test_a_text_that_is_cut_says_by_how_much(store, index):
    assert "x… (5 more characters)" in compare(store, index, max_queries=1).html


def test_notes_name_what_the_page_cannot_show(store, data, index):
    assert "None of the images" in compare(store, index, image_columns=["empty"], max_queries=2).notes[0]
    assert "a value in empty" in compare(store, index, columns=["text", "empty"], max_queries=2).notes[0]
    assert "only ids" in compare(ArrayStore(data.vectors), index, max_queries=2).notes[0]


@pytest.mark.parametrize(
    ("options", "message"), [({"columns": ["title"]}, "no column 'title'"), ({"k": 11}, "limit of 10")]
)
def test_mistakes_are_named(store, options, message):
    with pytest.raises(InputError, match=message):
        compare(store, **options)

"""Which texts a query finds, and BM25 against bm25s."""

import bm25s
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, InputError, QuerySettings, Searcher, reindex
from lpmt_plugin.build.keyword_index import merged
from lpmt_plugin.contents.postings import Postings
from lpmt_plugin.contents.terms import HashedTerms, term_hashes, terms_of
from lpmt_plugin.query.keyword_scores import QueryTerms
from tests.keywords.corpus import PLAIN_TEXTS, QUERIES, TEXTS, VECTORS, word

FOUND = [
    ("The runners were running", "runs"),
    ("Café in Łódź", "CAFE"),
    ("lodz", "Łódź"),
    ("nai\u0308ve", "naïve"),
    ("Große Straße", "strasse"),
    ("İSTANBUL", "istanbul"),
    ("Новогодняя ЁЛКА", "елка"),
    ("η οδός", "ΟΔΟΣ"),
    ("हिन्दी भाषा", "भाषा"),
    ("مرحبا بالعالم", "مرحبا"),
    ("東京タワーは高い", "タワー"),
    ("我喜欢北京烤鸭", "北京"),
    ("黒い猫です", "猫"),
    ("서울에서 만나요", "서울"),
    ("ภาษาไทยง่าย", "ไทย"),
    ("型番はQＹ７７１です", "qy771"),
    ("order (QK-5150).", "QK5150"),
    ("order QK5160", "qk‑5160"),
    ("see example.com/parts/QK-5170/manual", "QK5170"),
    ("host 10.1.11.1", "10.1.11.1"),
    ("host 10.1.1.11", "10.1.1.11"),
    ("raises ERR_NO_ROUTE", "err_no_route"),
    ("written in C++", "c++"),
    ("written in C#", "C#"),
    ("call 555-123-4567", "5551234567"),
    ("ISBN 9780306406157", "978-0-306-40615-7"),
    ("كِتَاب שָׁלוֹם", "كتاب"),
    ("סֵפֶר", "ספר"),
    ("hy\u00adphen\u00adation", "hyphenation"),
    ("send an e-mail", "email"),
    ("cut \ud83d emoji", "emoji \ud83d"),
    ("x" * 2**20 + " needle " + "hay " * 2**18, "needle"),
]


@pytest.fixture(scope="module")
def searcher():
    texts = [text for text, _ in FOUND] + [None, "", "  ", "the of and"]
    texts += PLAIN_TEXTS[len(texts) :]
    return Searcher(ArrayStore(VECTORS), Index.build(VECTORS, text=texts))


@pytest.mark.parametrize("row", range(len(FOUND)), ids=[ascii(query) for _, query in FOUND])
def test_a_text_is_found_whatever_its_script_case_and_accents(searcher, row):
    hits = searcher.search(QUERIES[0], text=FOUND[row][1], settings=QuerySettings(keyword_weight=1))
    assert hits.ids[0] == row


@pytest.mark.parametrize(
    "text", ["", " ", "the of and", "?!", "unknown", 'text:"a" AND (b OR -z*) \\ {', np.nan]
)
def test_a_text_that_matches_nothing_leaves_the_order_by_vectors(searcher, text):
    assert (
        searcher.search(QUERIES[0], 60, text=text).ids.tolist()
        == searcher.search(QUERIES[0], 60).ids.tolist()
    )


def test_a_querys_text_is_never_syntax(searcher):
    first, second = word(1), word(41)
    plain = searcher.search(QUERIES[0], text=f"{first} {second}")
    assert searcher.search(QUERIES[0], text=f'"{first}" AND NOT -{second}*') == plain


def test_a_query_past_the_limit_is_refused(searcher):
    assert len(searcher.search(QUERIES[0], text=" ".join(map(word, range(12_000)))[:100_000])) == 10
    with pytest.raises(InputError, match="limit is 100,000"):
        searcher.search(QUERIES[0], text="a" * 100_001)


@given(st.text())
def test_rows_and_queries_have_the_same_terms(text):
    of_row = np.frombuffer(HashedTerms().of(text), np.uint64)
    assert sorted(of_row) == sorted(term_hashes(terms_of(text)))


@given(st.lists(st.lists(st.text("xyz ", max_size=12), max_size=5), max_size=4), st.randoms())
def test_joining_and_taking_rows_gives_what_indexing_them_would(parts, random):
    def entries(postings):
        terms = np.repeat(postings.terms, np.diff(postings.offsets))
        triples = sorted(zip(terms, postings.rows, postings.counts, strict=True))
        return triples, postings.terms.tolist(), postings.lengths.tolist(), postings.text_hashes.tolist()

    texts = [text for part in parts for text in part]
    rows = np.array(random.sample(range(-1, len(texts)), len(texts) // 2 + 1))
    taken = merged([Postings.of(part) for part in parts], rows)
    assert entries(taken) == entries(Postings.of([[*texts, ""][row] for row in rows]))


def reference_scores(texts, query):
    """bm25s does its own tokenising here."""
    reference = bm25s.BM25(k1=1.2, b=0.75, method="lucene")
    reference.index(bm25s.tokenize(texts, show_progress=False), show_progress=False)
    return reference.get_scores(bm25s.tokenize(query, return_ids=False, show_progress=False)[0])


@pytest.mark.parametrize("query", [PLAIN_TEXTS[5], f"the {word(0)} {word(0)} of {word(85)} zx4007"])
def test_bm25_is_that_of_bm25s_also_through_the_delta(tmp_path, query):
    texts = dict(enumerate(TEXTS[:560]))
    reindex(ArrayStore(VECTORS[:560]), tmp_path, text=texts)
    ids = np.arange(20, 600)
    texts = {id_: TEXTS[id_ - 7] if id_ % 20 == 0 else TEXTS[id_] for id_ in ids.tolist()}
    store = ArrayStore(VECTORS[ids], ids)
    report = reindex(store, tmp_path, text=texts)
    assert (report.added, report.changed, report.deleted, report.delta_rows) == (40, 27, 20, 114)

    expected = reference_scores(list(texts.values()), query)
    contents = Index.load(tmp_path).contents
    scores = QueryTerms(contents, query).scores(contents.keywords)[0]
    np.testing.assert_allclose(scores[contents.rows_of(ids)], expected, rtol=1e-5)
    hits = Searcher(store, tmp_path).search(
        QUERIES[0], 50, text=query, settings=QuerySettings(keyword_weight=1)
    )
    np.testing.assert_allclose(expected[hits.ids - 20], np.sort(expected)[::-1][:50], rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("price", "'price' does not hold text"),
        ("data", "'data' does not hold text"),
        (["body", "titel"], "titel"),
        (TEXTS, r"dict\(zip\(ids, texts\)\)"),
        (7, "takes a column's name"),
        ({"a": "b"}, "None of the ids"),
        ({0: 1.5}, "does not hold text"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, text, message):
    store = ArrayStore(VECTORS, columns={"body": TEXTS, "price": np.arange(600), "data": [b"a"] * 600})
    with pytest.raises(InputError, match=message):
        reindex(store, tmp_path, text=text)
    assert not (tmp_path / "manifest.json").exists()


def test_several_columns_lists_and_nulls(tmp_path):
    columns = {
        "title": pa.array(["walrus", None] + ["other"] * 598).dictionary_encode(),
        "tags": [None, ["narwhal", None], []] + [["thing"]] * 597,
        "empty": pa.nulls(600, pa.string()),
    }
    store = ArrayStore(VECTORS, columns=columns)
    assert reindex(store, tmp_path / "index", text=list(columns)).text_rows == 600
    searcher = Searcher(store, tmp_path / "index")
    assert [searcher.search(QUERIES[0], 1, text=text).ids[0] for text in ("walrus", "narwhal")] == [0, 1]
    report = reindex(store, tmp_path / "index", text="empty")
    assert (report.text_rows, "No row has a word" in report.notes[0]) == (0, True)

"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lpmt_plugin import InputError
from lpmt_plugin.inputs.label_files import read_labels
from lpmt_plugin.inputs.qrels import as_qrels
from lpmt_plugin.inputs.query_files import as_query_set


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        "id,tags\n007,red|café\n8,\n9,red\n",
        "\ufeffid,tags\r\n007,red|café\r\n8,\r\n9,red",
        "ID;Tags\n007;red, café\n8;\n9;red\n",
        "id\ttags\n007\t red ; café \n8\n9\tred\n",
        'Product tags, December\n,\n Id , Tags \n\n007,"red,café"\n,\n8,NULL\n9,red\n\n',
        "sep=;\nid;note;label\n007;x;['red', 'café']\n8;y;[]\n9;z;['red']\n",
        "id,café,red\n007,TRUE,1\n8,0,\n9,FALSE,1\n",
        "id,café,red\n007,1.000e+00,1.0\n8,0.000e+00,0.0\n9,0E+00,1E+00\n",
        "id,tags\n007,red|café\n8,#REF!\n9,red\n",
    ],
)
def test_labels(saved, content):
    ids, tags = read_labels(saved(content), "id", None)
    assert (ids, tags.names, tags.matrix.toarray().tolist()) == (
        ["007", "8", "9"],
        ["café", "red"],
        [[1, 1], [0, 0], [0, 1]],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,tags\n1,café\n".encode("cp1252"), "not UTF-8"),
        ("id,tags\n1,a\n".encode("utf-16"), "not UTF-8"),
        ("id,tags\n1,a,b\n", "Line 2 .* more cells"),
        ('id,tags\n1,"a\n2,b\n', "quotes"),
        ("1,a\n2,b\n", "no header"),
        ("", "no header"),
        ("id,colour,size\n1,a,b\n", "Cannot tell which column"),
        ("id,tags\n,a\n", "no id"),
        ("id,tags\n1,NA\n", "may be a label"),
        ("id,tags\n1,n/a\n", "may be a label"),
    ],
)
def test_labels_that_cannot_be_read_rightly(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(saved(content), "id", None)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('id,vector\n01,"[0.5, -2]"\n', "file.csv"),
        ("Queries\r\n\r\nID;x;y\r\n01;0,5;-2\r\n", "file.CSV"),
        ("query_id\tEmbedding\n01\t5e-1 -2\n", "file.tsv"),
        ('\ufeff{"_id": "01", "Vector": [0.5, -2]}\n\n', "file.jsonl"),
    ],
)
def test_queries(saved, content, name):
    ids, _, vectors, *_ = as_query_set(saved(content, name), 2)
    assert (ids, vectors.tolist()) == (["01"], [[0.5, -2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,x,y\n1,0.5,\n", "not a number"),
        ("id,x\n1,0.5\n", "dimension 2"),
        ("id;x;y\n1;1,234;2\n", "not a number"),
    ],
)
def test_queries_that_cannot_be_read_rightly(saved, content, message):
    with pytest.raises(InputError, match=message):
        as_query_set(saved(content), 2)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("q1 0 007 2\r\n\r\nq1\tQ0\t8\t0\n", "qrels"),
        ("query-id\tcorpus-id\tscore\nq1\t007\t2\nq1\t8\t0\n", "test.tsv"),
        ("Query ID;Corpus ID;Score\nq1;007;2E+00\nq1;8;0,0\n", "test.csv"),
        ("Judgements\n\nquery_id, doc_id, relevance\nq1, 007, 2\nq1, 8, 0\n", "qrels.txt"),
        ("qid iteration docno rel\nq1 0 007 2\nq1 0 8 0\n", "qrels.txt"),
        (gzip.compress(b"q1 0 007 2\nq1 0 8 0\n"), "qrels.gz"),
        (gzip.compress(b'{"q1": {"007": 2, "8": 0}}'), "qrels.JSON.gz"),
        ('[{"qid": "q1", "docid": "007", "rel": 2}, {"qid": "q1", "docid": 8, "rel": 0}]', "qrels.json"),
        (
            '{"qid": {"0": "q1", "1": "q1"}, "pid": {"0": "007", "1": 8}, "rel": {"0": 2, "1": 0}}',
            "qrels.json",
        ),
        ('{"qid": "q1", "docid": "007", "rel": 2}\n{"qid": "q1", "docid": 8, "rel": 0}', "qrels.jsonl"),
    ],
)
def test_qrels(saved, content, name):
    assert as_qrels(saved(content, name)) == [("q1", "007", 2), ("q1", "8", 0)]


def test_qrels_in_memory_and_in_parquet_are_neither_rounded_nor_merged(saved, tmp_path):
    expected = [("1", "5", 0.5), ("1", "5", 2)]
    frame = pd.DataFrame({"query_id": [1, 1], "doc_id": [5.0, 5.0], "relevance": [0.5, 2]})
    frame.to_parquet(tmp_path / "qrels.parquet")
    records = [namedtuple("Qrel", "query_id doc_id relevance iteration")(*each, 0) for each in expected]
    forms = [
        frame,
        pa.table(frame),
        tmp_path / "qrels.parquet",
        records,
        expected,
        {1: {5: 0.5}, "1": {5: 2}},
    ]
    for given in (*forms, saved('{"1": {"5": 0.5, "5": 2}}', "qrels.json")):
        assert as_qrels(given) == expected
    assert as_qrels({"query_id": "q1", "doc_id": "d7", "score": 0.8, "relevance": 0}) == [("q1", "d7", 0)]
    assert as_qrels({"a": ["x", "y"]}) == [("a", "x", 1), ("a", "y", 1)]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("q1 007 2\n", "qrels", "not in TREC form"),
        ("q1 Q0 007 1 9.5 run\n", "qrels", "not in TREC form"),
        ("qid,docid,rel\nq1,7,high\n", "qrels.csv", "'high', which is not a number"),
        ("qid,docid,rel\nq1,7,nan\n", "qrels.csv", "not a number"),
        ("qid,docid,rel\nq1,,1\n", "qrels.csv", "for an id"),
        ("qid,docid,rank\nq1,7,1\n", "qrels.csv", "needs the columns"),
        (gzip.compress(b"q1 0 7 1\n" * 99)[:30], "qrels.gz", "Cannot read"),
        ('{"q1": 7}', "qrels.json", "qrels must be"),
        ("[" * 100_000, "qrels.json", "not valid JSON"),
        ("", "qrels", "no judgements"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_qrels_that_cannot_be_read_rightly(saved, content, name, message):
    with pytest.raises(InputError, match=message):
        as_qrels(saved(content, name))


def test_queries_as_texts_as_ids_and_as_bare_numbers(saved):
    for given in (saved("red shoes\n\nhats, blue\n", "queries.txt"), ["red shoes", "hats, blue"]):
        assert as_query_set(given, 2)[:4] == (["0", "1"], False, None, ["red shoes", "hats, blue"])
    assert as_query_set(saved("cats\nquestion\nbirds", "queries.txt"), 2).texts == [
        "cats",
        "question",
        "birds",
    ]
    indexed = pd.DataFrame({"qid": ["a"], "text": ["hats"], "emb": [[0.5, -2]]}).set_index("qid")
    ids, _, vectors, *_ = as_query_set(indexed, 2, vector_column="emb")
    assert (ids, vectors.tolist()) == (["a"], [[0.5, -2]])
    beir = saved('{"_id": "a", "text": "hats", "metadata": {}}', "queries.jsonl")
    for given in (beir, {"a": "hats"}, pd.DataFrame({"qid": ["a"], "query": ["hats"]})):
        assert as_query_set(given, 2)[:4] == (["a"], True, None, ["hats"])
    assert as_query_set(saved("id\n7\n"), 2)[:4] == (["7"], True, None, None)
    for given in (saved("5e-1 -2\n", "queries.txt"), pd.DataFrame([[0.5, -2]]), np.array([[0.5, -2]])):
        assert as_query_set(given, 2).vectors.tolist() == [[0.5, -2]]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("301\twhere is shelf 4, text\n302\tquery\n7\thats\n", "topics.txt"),
        ("301\twhere is shelf 4, text\t\r\n\r\n302 \t query\r\n7\thats", "queries.dev.tsv"),
        ('"301"\t"where is shelf 4, text"\n"302"\t"query"\n"7"\t"hats"\n', "topics.txt"),
        ("topic\ttitle\n301\twhere is shelf 4, text\n302\tquery\n7\thats\n", "topics.tsv"),
        ("qid\tquery\n301.0\twhere is shelf 4, text\n302.0\tquery\n7.0\thats\n", "topics.txt"),
    ],
)
def test_topics_keep_their_ids_apart_from_their_texts(saved, content, name):
    queries = as_query_set(saved(content, name), 2)
    assert (queries.ids, queries.texts) == (["301", "302", "7"], ["where is shelf 4, text", "query", "hats"])


def test_a_first_topic_whose_id_has_no_digit_is_not_taken_for_a_header(saved):
    assert as_query_set(saved("intro\twhere is the shop\nq2\thats\n", "topics.txt"), 2).ids == ["intro", "q2"]


def test_topics_with_a_colon_and_texts_that_begin_with_a_number(saved):
    assert as_query_set(saved("1:cats\n2:dogs\n3:hats\n", "topics.txt"), 2).texts == ["cats", "dogs", "hats"]
    lines = ["2001: a space odyssey", "10 best hats", "dogs"]
    assert as_query_set(saved("\n".join(lines), "topics.txt"), 2).texts == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\tcats\ndogs\n", "'dogs' is not an id, a tab and a text"),
        ("1\tcats\tpets\n", "not an id, a tab and a text"),
        ("1 cats\n2 dogs\n3 hats\n", "begins with a number"),
        ("<top>\n<num> Number: 301\n</top>\n", "markup"),
    ],
)
def test_topics_that_cannot_be_read_rightly(saved, content, message):
    with pytest.raises(InputError, match=message):
        as_query_set(saved(content, "topics.txt"), 2)


@pytest.mark.parametrize(
    ("content", "vectors", "texts"),
    [
        ("id,note,x,y\n7,checked,0.5,-2\n", [[0.5, -2]], None),
        ("id,v1,v0,year,text\n7,-2,0.5,2020,hats\n", [[0.5, -2]], ["hats"]),
        ("id,text,language,author\n7,hats,en,Ann\n", None, ["hats"]),
        ("id,Note\n7,a hard one\n", None, None),
    ],
)
def test_a_column_that_queries_do_not_need_is_passed_over(saved, content, vectors, texts):
    queries = as_query_set(saved(content), 2)
    found = None if queries.vectors is None else queries.vectors.tolist()
    assert (queries.ids, found, queries.texts) == (["7"], vectors, texts)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,title\n7,red hats\n", "If 'title' holds the queries"),
        ('id,emb\n7,"[1, 2, 3, 4]"\n', "If 'emb' holds the queries"),
        ("id,v0,v1,v2,year\n7,1,2,3,2020\n", "3 columns of numbers"),
    ],
)
def test_no_other_column_is_taken_for_the_queries(saved, content, message):
    with pytest.raises(InputError, match=message):
        as_query_set(saved(content), 4)


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f"])
def test_spaces_of_any_kind_around_cells(saved, space):
    def padded(text):
        return saved(text.replace("~", space))

    queries = as_query_set(padded('~"Query~ID"~,~vector~,text\n~1~,~"[0.5, -2]"~,~"a, ""b"" , c"~\n'), 2)
    assert (queries.ids, queries.vectors.tolist(), queries.texts) == (["1"], [[0.5, -2]], ['a, "b" , c'])
    assert read_labels(padded('id,tags\n~1~,~"a,b"\n'), "id", None).tags.names == ["a", "b"]
    assert as_qrels(padded("Query~ID~;~doc~id;rel\n~1;2~;~1\n")) == [("1", "2", 1)]

"""Files as people save them give the clean file's result, or a message that names the cause."""

import pytest

from lpmt_plugin import InputError
from lpmt_plugin.inputs.label_files import read_labels
from lpmt_plugin.inputs.query_files import read_qrels, read_queries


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
    ids, vectors = read_queries(saved(content, name), 2)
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
        read_queries(saved(content), 2)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("q1 0 007 2\r\n\r\nq1\tQ0\t8\t0\n", "qrels"),
        ("query-id\tcorpus-id\tscore\nq1\t007\t2\nq1\t8\t0\n", "test.tsv"),
        ("Query ID;Corpus ID;Score\nq1;007;2E+00\nq1;8;0,0\n", "test.csv"),
    ],
)
def test_qrels(saved, content, name):
    assert read_qrels(saved(content, name)) == {"q1": {"007": 2, "8": 0}}
    with pytest.raises(InputError, match="not in TREC form"):
        read_qrels(saved("q1 007 2\n"))

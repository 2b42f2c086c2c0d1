"""−1 marks junk, noise or a missing label, so it is no class unless the user says that it is."""

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import ILIA, Index, InputError, QuerySettings, evaluate, reindex
from tests.support import clusters

DATA = clusters(300)
IS_JUNK = np.arange(300) % 4 == 0
MARKED = np.where(IS_JUNK, -1, DATA.classes)
NULLED = [None if label < 0 else label for label in MARKED.tolist()]
STORE = ArrayStore(DATA.vectors, columns={"person": MARKED})


def measured(**relevance):
    return evaluate(STORE, learn=False, max_queries=20, **relevance).methods["plain"].measures


def test_every_form_of_it_measures_as_a_null_does(tmp_path):
    lines = [f"{row},{label:.1f}" for row, label in enumerate(MARKED)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label", *lines]))
    expected = measured(labels=NULLED)
    for labels in (MARKED, 1.0 * MARKED, MARKED.astype(str), "person", tmp_path / "labels.csv"):
        assert measured(labels=labels) == expected
    assert measured(labels=MARKED, keep_minus_one=True) == measured(labels=MARKED + 1) != expected


def test_it_is_no_tag_of_a_query():
    padded = [[label, -1] for label in DATA.query_classes.tolist()]
    relevance = {"labels": [[label, "row"] if label % 2 else label for label in DATA.classes.tolist()]}
    relevance["queries"] = DATA.queries
    assert measured(**relevance, query_labels=padded) == measured(
        **relevance, query_labels=DATA.query_classes
    )


def test_an_index_learns_nothing_from_it(tmp_path):
    options = {"query_settings": QuerySettings()}
    marked, nulled = (Index.build(DATA.vectors, labels=each, **options) for each in (MARKED, NULLED))
    np.testing.assert_array_equal(marked.encode(DATA.queries), nulled.encode(DATA.queries))
    assert reindex(STORE, tmp_path, labels="person", **options).labelled_rows == 225
    assert reindex(STORE, tmp_path, labels="person", keep_minus_one=True, **options).labelled_rows == 300


def test_labels_of_minus_and_plus_one_are_refused_with_the_option_that_reads_them():
    signs = np.where(DATA.classes % 2, 1, -1)
    with pytest.raises(InputError, match="keep_minus_one"):
        measured(labels=signs)
    assert measured(labels=signs, keep_minus_one=True) == measured(labels=signs + 1)
    assert ILIA().fit(DATA.vectors, signs).label_names_.tolist() == ["-1", "1"]

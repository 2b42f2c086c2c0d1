"""Any mix of the options, with filters, groups and writes: pages join up, and only rows that may be returned are."""

import zlib
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from benchmarks.stores import arrow_rows, lance_table
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import Boost, Decay, Searcher, reindex
from lpmt_plugin.build.catching_up import LiveIndex
from tests.support import clusters

VECTORS, _, QUERIES, _ = clusters(rows=300)
IDS = np.arange(300)
COLUMNS = {
    "body": np.array([f"word{row % 11} word{row % 17}" for row in IDS]),
    "shelf": IDS % 10,
    "document": IDS // 3,
    "date": np.array(
        [None if row % 9 == 0 else datetime(2024, 1, 1) + timedelta(row * 7 % 90) for row in range(300)]
    ),
}
FILTERS = {None: IDS >= 0, "shelf < 5": IDS % 10 < 5, "shelf = 3": IDS % 10 == 3, "shelf > 9": IDS < 0}


def scorer(query, texts):
    return [zlib.crc32(f"{query} {text}".encode()) % 3 for text in texts]


OPTIONS = {
    "scorer": st.just(scorer),
    "query_type": st.just("vector"),
    "like": st.sampled_from([[1], [2, 281], VECTORS[5:7]]),
    "unlike": st.sampled_from([[3, 31], QUERIES[:1]]),
    "boost": st.sampled_from([Boost("shelf"), [Decay("date", timedelta(30)), Boost("document", weight=-1)]]),
    "diversity": st.sampled_from([0.3, 1]),
    "max_distance": st.sampled_from([0.15, 0.4, 1.0]),
    "where": st.sampled_from(list(FILTERS)),
    "group_by": st.just("document"),
    "exclude": st.just(range(100, 120)),
}


@pytest.fixture(scope="module", params=["caught up", "behind"])
def written(request, tmp_path_factory):
    """A searcher whose table has had rows added, moved and deleted since the job, and the vectors that it has now."""

    def rows(vectors, ids):
        return arrow_rows(vectors[ids], ids, **{name: cells[ids] for name, cells in COLUMNS.items()})

    folder = tmp_path_factory.mktemp("together")
    table = lance_table(folder, VECTORS[:260], **{name: cells[:260] for name, cells in COLUMNS.items()})
    store = LanceDBStore(table, metric="cosine")
    reindex(store, folder / "index", text="body")
    searcher = Searcher(store, folder / "index")
    vectors = VECTORS.copy()
    vectors[30:50] = VECTORS[30:50, ::-1]
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "behind":
            patch.setattr(LiveIndex, "at", lambda live, *_, **__: live.state._replace(version=None))
        table.delete("id % 7 = 0 OR (id >= 30 AND id < 50)")
        table.add(rows(vectors, np.r_[30:50, 260:300]))
        if request.param == "caught up":
            searcher.catch_up()
        yield searcher, vectors, (IDS % 7 > 0) | (IDS >= 260) | ((IDS >= 30) & (IDS < 50))


@settings(max_examples=25)
@given(
    st.sampled_from(range(24)), st.fixed_dictionaries({}, optional=OPTIONS), st.sampled_from([1, 7, 40, 53])
)
def test_pages_join_up_and_hold_exactly_the_rows_that_may_be_returned(written, number, options, size):
    searcher, vectors, exists = written
    options = {"text": "word3 word12", "columns": ["shelf"], **options}
    whole = searcher.search(QUERIES[number], 400, **options)
    for offset in (0, size, 3 * size):
        assert (
            searcher.search(QUERIES[number], size, offset=offset, **options) == whole[offset : offset + size]
        )

    distances = cdist(QUERIES[[number]], vectors, "cosine")[0]
    named = [
        id_ for name in ("like", "unlike", "exclude") for id_ in options.get(name, ()) if np.ndim(id_) == 0
    ]
    allowed = exists & FILTERS[options.get("where")] & (distances <= options.get("max_distance", 2))
    allowed[named] = False
    groups = COLUMNS["document"] if "group_by" in options else IDS
    assert allowed[whole.ids].all()
    assert sorted(groups[whole.ids]) == np.unique(groups[allowed]).tolist()
    assert [hit.columns["shelf"] for hit in whole] == COLUMNS["shelf"][whole.ids].tolist()
    assert np.all(np.diff(whole.distances) >= 0)
    np.testing.assert_allclose(whole.plain_distances, distances[whole.ids], atol=1e-5)

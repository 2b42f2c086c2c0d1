"""What each format stored still opens, answers as it did, and refreshes."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import ILIA, Index, reindex
from lpmt_plugin.index_files.manifest import FORMAT

IDS = {"plain": [10 * row for row in range(60)], "ilia": [f"é{row:02}" for row in range(60)]}


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return Path(__file__).parent / "fixtures" / f"format-{request.param}"


@pytest.mark.parametrize("name", IDS)
def test_an_index(folder, name, tmp_path):
    expected, index = (
        json.loads((folder / "expected.json").read_text()),
        Index.load(folder / name, verify=True),
    )
    assert index.uses_ilia == (name == "ilia")
    for query, rows in zip(expected["queries"], expected[name], strict=True):
        hits = index.rerank(query, IDS[name][:1], 10, expand=True)
        assert hits.ids.tolist() == [row["id"] for row in rows]
        np.testing.assert_allclose(hits.distances, [row["distance"] for row in rows], rtol=1e-3)
        np.testing.assert_allclose(hits.plain_distances, [row["plain_distance"] for row in rows], rtol=1e-4)
    store = ArrayStore(expected["vectors"][:55], IDS[name][:55], index.metric)
    report = reindex(store, shutil.copytree(folder / name, tmp_path / "index"))
    assert (report.added, report.changed, report.deleted) == (0, 0, 5)
    assert report.delta_rows >= 5
    refreshed = Index.load(tmp_path / "index", verify=True)
    assert set(refreshed.rerank(expected["queries"][0], IDS[name][:1], 60, expand=True).ids) == set(
        IDS[name][:55]
    )


@pytest.mark.parametrize("number", range(4, FORMAT + 1))
def test_an_index_of_near_copies(number):
    folder = Path(__file__).parent / "fixtures" / f"format-{number}"
    expected, index = json.loads((folder / "expected.json").read_text()), Index.load(folder / "near_copies")
    assert len(index.contents.graph.vectors) < 50
    for query, rows in zip(expected["queries"], expected["near_copies"], strict=True):
        hits = index.rerank(query, [0], 10, expand=True)
        assert hits.ids.tolist() == [row["id"] for row in rows]
        np.testing.assert_allclose(hits.plain_distances, [row["plain_distance"] for row in rows], rtol=1e-4)


@pytest.mark.parametrize("number", range(4, FORMAT + 1))
def test_an_index_with_keywords_a_delta_and_judgements(number):
    folder = Path(__file__).parent / "fixtures" / f"format-{number}"
    expected = json.loads((folder / "expected.json").read_text())
    index = Index.load(folder / "judged", verify=True)
    assert (len(index.contents.delta), len(index.contents.judgements)) == (5, 59)
    for (query, text), rows in zip(
        product(expected["queries"], (None, "row57")), expected["judged"], strict=True
    ):
        hits = index.rerank(query, [0], 10, expand=True, text=text)
        assert hits.ids.tolist() == [row["id"] for row in rows]
        np.testing.assert_allclose(hits.distances, [row["distance"] for row in rows], atol=1e-2)


def test_a_saved_model(folder):
    expected = json.loads((folder / "expected.json").read_text())
    np.testing.assert_allclose(
        ILIA.load(folder / "model.npz").transform(expected["queries"]), expected["model"], atol=1e-4
    )

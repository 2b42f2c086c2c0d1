import json
import sys

import numpy as np
import pytest

from benchmarks.revisited import mean_average_precision
from tests.support import run


def test_the_revisited_protocols_on_a_case_worked_by_hand():
    truth = [{"easy": [0], "hard": [3], "junk": [1]}, {"easy": [], "hard": [], "junk": []}]
    rankings = [np.arange(5)] * 2
    assert mean_average_precision(rankings, truth, "Medium") == pytest.approx(
        100 * (1 + (1 / 2 + 2 / 3) / 2) / 2
    )
    assert mean_average_precision(rankings, truth, "Hard") == pytest.approx(100 * (0 + 1 / 2) / 2)


def test_the_revisited_command(data, tmp_path):
    np.save(tmp_path / "gallery.npy", data.vectors)
    np.save(tmp_path / "queries.npy", data.queries)
    matches = (np.flatnonzero(data.classes == label).tolist() for label in data.query_classes)
    (tmp_path / "truth.json").write_text(
        json.dumps([{"easy": rows[::2], "hard": rows[1::2], "junk": []} for rows in matches])
    )
    result = run(
        sys.executable,
        "-m",
        "benchmarks.revisited",
        *(tmp_path / name for name in ("gallery.npy", "queries.npy", "truth.json")),
    )
    plain, reranked = (float(line.split("|")[3]) for line in result.stdout.splitlines()[2:])
    assert reranked > plain > 50


def test_the_picture_is_drawn(tmp_path):
    run(sys.executable, "-m", "benchmarks.picture", tmp_path / "digits.png")
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")

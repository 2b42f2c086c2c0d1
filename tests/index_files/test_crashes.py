import resource
import sys

import numpy as np
import pytest

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, reindex
from tests.support import LPMT, run


@pytest.mark.parametrize("kind", ["first", "refit", "delta", "compaction"])
def test_a_job_killed_at_any_write_leaves_a_whole_generation(tmp_path, kind):
    result = run(sys.executable, "-m", "tests.index_files.dying_job", tmp_path, kind)
    assert result.returncode == 0, result.stderr
    deaths = result.stdout.split()
    assert len(deaths) > 12
    assert {"open", "fsync", "os.mkdir", "os.rename", *["os.remove"] * (kind != "first")} <= set(deaths)


@pytest.mark.parametrize("room", [1000, 38_500, 60_000])
def test_a_full_disk_leaves_the_previous_generation(tmp_path, data, room, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would leave truncated bytecode behind
    np.save(tmp_path / "rows.npy", data.vectors)
    reindex(ArrayStore(data.vectors[:500]), path := tmp_path / "index")
    # A limit on file size fails a write part-way, as a full disk does, and needs no privileges.
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))}
    result = run(
        *LPMT, "reindex", tmp_path / "rows.npy", "--index", path, "--set", "state_size=32", **limited
    )
    assert result.returncode == 1
    assert "Check the free disk space" in result.stderr
    assert len(Index.load(path, verify=True)) == 500
    assert [each.name for each in path.glob("generation-*")] == ["generation-000001"]

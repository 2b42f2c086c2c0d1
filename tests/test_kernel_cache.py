"""Compiled kernels are kept outside the package, and stale ones are never used."""

import os
import re
import shutil
import sys

from lpmt_plugin.kernels.kernel_cache import KERNEL_SOURCES
from tests.support import ROOT, run

SCRIPT = """
from lpmt_plugin.kernels.containers import item_of, pack
print(item_of(5), pack(0.0, 1), sum(item_of.stats.cache_hits.values()))
"""


def output(folder, cache):
    result = run(
        sys.executable, "-B", "-c", SCRIPT, cwd=folder, env={**os.environ, "LPMT_CACHE_DIR": str(cache)}
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), result.stderr


def test_the_cache_is_reused_until_any_kernel_is_edited(tmp_path):
    package = shutil.copytree(
        ROOT / "lpmt_plugin", tmp_path / "lpmt_plugin", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = set(package.rglob("*"))
    assert [output(tmp_path, tmp_path / "cache")[0][2] for _ in range(2)] == ["0", "1"]
    assert set(package.rglob("*")) == files
    with (package / "ranking" / "walk.py").open("a") as other_kernels:
        other_kernels.write("# edited\n")
    assert output(tmp_path, tmp_path / "cache")[0] == ["5", "1", "0"]


def test_a_cache_that_cannot_be_written_is_mentioned_once(tmp_path):
    (tmp_path / "file").touch()  # even root cannot make a folder below a file
    printed, logged = output(ROOT, tmp_path / "file" / "cache")
    assert (printed, logged.count("compiled in memory")) == (["5", "1", "0"], 1)


def test_every_kernel_lies_in_a_file_that_keys_the_cache():
    with_kernels = [
        file
        for file in (ROOT / "lpmt_plugin").rglob("*.py")
        if re.search(r"^@\w*kernel$", file.read_text(), re.M)
    ]
    assert with_kernels
    assert [file for file in with_kernels if not any(map(file.match, KERNEL_SOURCES))] == []

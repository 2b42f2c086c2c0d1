"""A newcomer's first demo, and a new process's first query after ``lpmt warmup``."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import retrieval_set
from benchmarks.stores import lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import compared, seconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import reindex

_RELEASE = "0c1bc44"
_OPENING = """import os, sys, time
{imports}
query, started = [1.0] * 384, time.perf_counter()
{query}
print(time.perf_counter() - started)"""
_LANCEDB = """import lancedb
from lpmt_adapters.lancedb import LanceDBStore, LPMTReranker
from lpmt_plugin import Searcher
table = lancedb.connect(os.path.dirname(sys.argv[1])).open_table("rows")"""
_CASES = {
    "LanceDB's own search, with a filter": (
        "import lancedb\ntable = lancedb.connect(os.path.dirname(sys.argv[1])).open_table('rows')",
        "table.search(query).where('id < 5000').to_arrow()",
    ),
    "`Index.rerank`": ("from lpmt_plugin import Index", "Index.load(sys.argv[1]).rerank(query, range(50))"),
    "the hook": (
        _LANCEDB,
        "table.search(query).limit(50).rerank(*LPMTReranker(sys.argv[1]).bind(query)).to_arrow()",
    ),
    "`Searcher`, with a filter, groups and explanations": (
        _LANCEDB,
        "Searcher(LanceDBStore(table), sys.argv[1]).search(query, 10, 'id < 5000', group_by='id', explain=True)",
    ),
}


def _first_query(imports: str, query: str, path: Path) -> str:
    """The median of five processes: in all, and after its imports."""
    command, times = [sys.executable, "-c", _OPENING.format(imports=imports, query=query), path], []
    for _ in range(5):
        printed: list[bytes] = []
        whole = seconds(lambda printed=printed: printed.append(subprocess.check_output(command)))
        times.append((whole, float(printed[0])))
    return "{:.2f} s ({:.2f} s)".format(*np.median(times, axis=0))


def _cold_demo(source: Path) -> float:
    """The seconds of ``lpmt demo`` from the given source, with no kernel compiled yet."""
    with tempfile.TemporaryDirectory() as cache:
        paths = os.pathsep.join([str(source), str(source / "adapters")])
        environment = {**os.environ, "LPMT_CACHE_DIR": cache, "PYTHONPATH": paths}
        command = [sys.executable, "-m", "lpmt_plugin", "demo"]
        return seconds(
            lambda: subprocess.run(command, check=True, capture_output=True, cwd=source, env=environment)
        )


def _against_the_release() -> list[str]:
    root = Path(__file__).parent.parent
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.tar")
        subprocess.run(["git", "archive", "--output", archive, _RELEASE], check=True, cwd=root)
        shutil.unpack_archive(archive, folder, filter="data")
        return compared("`lpmt demo`", _cold_demo(Path(folder)), _cold_demo(root), "s")


def tables() -> Tables:
    yield (
        "cold_demo",
        markdown(("with an empty cache", "the previous release", "now", "ratio"), [_against_the_release()]),
    )
    subprocess.run([sys.executable, "-m", "lpmt_plugin", "warmup"], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        store, paths = LanceDBStore(lance_table(Path(folder), retrieval_set("banking77").gallery)), []
        for codec in ("float32", "int8"):
            paths.append(Path(folder, codec))
            reindex(store, paths[-1], settings={"codec": codec})
        rows = [[name, *(_first_query(*case, path) for path in paths)] for name, case in _CASES.items()]
    yield "starting", markdown(("first query", "float32", "int8"), rows)

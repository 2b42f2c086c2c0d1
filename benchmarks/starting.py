"""A new process's first query, after ``lpmt warmup``."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import retrieval_set
from benchmarks.stores import lance_table
from benchmarks.tables import Tables, markdown
from benchmarks.timing import seconds
from lpmt_adapters.lancedb import LanceDBStore
from lpmt_plugin import reindex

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


def tables() -> Tables:
    subprocess.run([sys.executable, "-m", "lpmt_plugin", "warmup"], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        store, paths = LanceDBStore(lance_table(Path(folder), retrieval_set("banking77").gallery)), []
        for codec in ("float32", "int8"):
            paths.append(Path(folder, codec))
            reindex(store, paths[-1], settings={"codec": codec})
        rows = [[name, *(_first_query(*case, path) for path in paths)] for name, case in _CASES.items()]
    yield "starting", markdown(("first query", "float32", "int8"), rows)

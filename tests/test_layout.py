"""Imports run one way."""

import ast
import sys
from graphlib import TopologicalSorter

from tests.support import ROOT, run


def imported_by(file):
    """Modules that a file imports when it runs; those named only for type checking do not count."""
    tree = ast.parse(file.read_text("utf-8"))
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_cores_parts_form_no_cycle_and_know_no_store():
    uses = {}
    for file in (ROOT / "lpmt_plugin").rglob("*.py"):
        part, names = (
            file.relative_to(ROOT / "lpmt_plugin").parts[0].removesuffix(".py"),
            list(imported_by(file)),
        )
        assert not [name for name in names if name.startswith("lpmt_adapters")], file
        uses.setdefault(part, set()).update(
            {name.split(".")[1] for name in names if name.startswith("lpmt_plugin.")} - {part}
        )
    order = list(TopologicalSorter(uses).static_order())
    assert (
        order.index("graph")
        < order.index("ranking")
        < order.index("query")
        < order.index("build")
        < order.index("searcher")
    )


def test_a_searching_process_loads_no_heavy_library():
    code = "import sys; from lpmt_plugin import Index, Searcher; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", code).stdout.split())
    assert "numba" in loaded
    assert not loaded & {"sklearn", "ot", "lancedb", "pyarrow", "matplotlib"}


def test_adapters_import_only_public_names():
    public = ("lpmt_plugin.extension.", "lpmt_plugin.store.", "lpmt_plugin.settings.")
    for file in (ROOT / "adapters").rglob("*.py"):
        core = [name for name in imported_by(file) if name.startswith("lpmt_plugin.")]
        assert not [name for name in core if name.count(".") > 1 and not name.startswith(public)], file

"""Imports run one way, and each module keeps to the public names of the others."""

import ast
import re
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

from lpmt_plugin import extension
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


def test_what_several_adapters_import_is_public_and_described():
    public = ("lpmt_plugin.extension.", "lpmt_plugin.store.", "lpmt_plugin.settings.")
    users = defaultdict(set)
    for file in (folder := ROOT / "adapters/lpmt_adapters").rglob("*.py"):
        for name in imported_by(file):
            if re.match(r"lpmt_plugin\.\w+\.", name) and not name.startswith(public):
                users[name].add(file.relative_to(folder).parts[0])
    assert {name: adapters for name, adapters in users.items() if len(adapters) > 1} == {}
    described = (ROOT / "adapters/README.md").read_text("utf-8")
    assert [name for name in extension.__all__ if not re.search(rf"`{name}\b", described)] == []


LIBRARIES_OWN = {
    "adapters/lpmt_adapters/chroma": {"_client", "_embed", "_embedding_function"},
    "adapters/lpmt_adapters/frameworks": {"_collection"},
    "adapters/lpmt_adapters/lancedb": {"_inner", "_limit", "_table"},
    "adapters/lpmt_adapters/langchain": {"_table"},
    "adapters/lpmt_adapters/llama_index": {"_table"},
    "adapters/lpmt_adapters/qdrant": {"_client"},
    "adapters/lpmt_adapters/support": {"_pool", "_requests"},
    "lpmt_plugin/kernels": {"_cache"},
}
"""The private attributes of libraries that a folder uses, where one of our own classes has the same name."""


def private_names(source):
    """The private names that a module defines, and those that it uses from elsewhere, each with a line."""
    defined, used = set(), {}
    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.FunctionDef(name)
                | ast.AsyncFunctionDef(name)
                | ast.ClassDef(name)
                | ast.keyword(str(name))
            ):
                defined.add(name)
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name) | ast.alias(name):
                used[name] = node.lineno
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                used[name] = node.lineno
    defined = {name for name in defined if re.match("_[^_]", name)} - {"_fields"}  # public on a NamedTuple
    return defined, {name: line for name, line in used.items() if name not in defined}


def trespasses(sources):
    """Each use of a private name that another of the modules defines."""
    names = {path: private_names(source) for path, source in sources.items()}
    ours = set().union(*(defined for defined, _ in names.values()))
    return [
        f"{path}:{line} {name}"
        for path, (_, used) in names.items()
        for name, line in used.items()
        if name in ours and name not in LIBRARIES_OWN.get(path.rpartition("/")[0], ())
    ]


def test_no_module_uses_anothers_private_names():
    files = [file for folder in ("lpmt_plugin", "adapters") for file in (ROOT / folder).rglob("*.py")]
    assert trespasses({str(file.relative_to(ROOT)): file.read_text("utf-8") for file in files}) == []


def test_each_way_to_use_a_private_name_is_noticed():
    owner = "class A:\n def f(self, other):\n  self._x = other._x\ndef _y(): ..."
    user = "a._x\nfrom owner import _y\nlibrary._z"
    found = trespasses({"owner": owner, "user": user, "indirect": "getattr(a, '_x')", "writer": "a._x = 1"})
    assert sorted(found) == ["indirect:1 _x", "user:1 _x", "user:2 _y", "writer:1 _x"]

"""Runs benchmarks, prints their tables and, with --write, puts them in docs/."""

import argparse
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

NAMES = (
    "hybrid",
    "learning",
    "shaping",
    "quality",
    "routes",
    "near_copies",
    "recall",
    "ablation",
    "losses",
    "ilia_folds",
    "ilia_search",
    "codec",
    "speed",
    "hybrid_speed",
    "hybrid_million",
    "learning_speed",
    "learning_scale",
    "shaping_speed",
    "live",
    "frameworks",
    "starting",
    "delta",
    "catching_up",
    "building",
    "million",
    "parts",
    "ten_million",
    "load",
)
DOCS = Path(__file__).parent.parent / "docs"


def write_table(name: str, table: str) -> None:
    """Replace what stands between the table's two markers."""
    pattern = re.compile(rf"(<!-- table: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    (page,) = (page for page in DOCS.glob("*.md") if pattern.search(page.read_text("utf-8")))
    page.write_text(pattern.sub(lambda match: match[1] + table + match[2], page.read_text("utf-8")), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", choices=NAMES, help="all of them by default")
    parser.add_argument("--write", action="store_true", help="rewrite the tables in docs/")
    arguments = parser.parse_args()
    if arguments.name is None:
        # A process each, so that none inherits another's memory or threads.
        for name in NAMES:
            subprocess.run([sys.executable, "-m", "benchmarks", name, *sys.argv[1:]], check=True)
        return
    for name, table in import_module(f"benchmarks.{arguments.name}").tables():
        print(f"{name}\n{table}", flush=True)
        if arguments.write:
            write_table(name, table)


if __name__ == "__main__":
    main()

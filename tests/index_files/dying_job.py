"""Kills a job at each kind of file operation in turn, and checks the folder after each death.

It runs as a program of its own, because it forks. It prints the operations that it died at.
"""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

from threadpoolctl import threadpool_limits

from lpmt_adapters.arrays import ArrayStore
from lpmt_plugin import Index, QuerySettings, reindex
from tests.support import clusters, same_hits

VECTORS, CLASSES, QUERIES, _ = clusters(150)
NEW = ArrayStore(VECTORS)
JOBS = {
    "first": {"labels": CLASSES, "query_settings": QuerySettings()},
    "refit": {"labels": CLASSES, "query_settings": QuerySettings()},
    "delta": {},
    "compaction": {"compact": True},
}


def answer(path):
    return Index.load(path, verify=True).rerank(QUERIES[0], range(100), 150, expand=True)


def die_at(number, path):
    def step(event, file):
        # Every array is written and removed by the same code, so a few stand for all.
        if str(file).endswith(".npy") and not str(file).endswith(("/vectors.npy", "ids.npy", "_deleted.npy")):
            return
        if next(steps) == number:
            print(event, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        writes = (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and str(path) in str(arguments[0])
        )
        if writes or event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir"):
            step(event, arguments[0])

    steps, fsync = count(), os.fsync
    os.fsync = lambda descriptor: (
        step("fsync", Path(f"/proc/self/fd/{descriptor}").readlink()),
        fsync(descriptor),
    )
    sys.addaudithook(audit)


def main(folder, kind):
    def job(path):
        reindex(NEW, path, threads=1, **JOBS[kind])

    template, path, has_previous = folder / "template", folder / "index", kind != "first"
    template.mkdir()
    if has_previous:  # a base and two deltas, so that the job has a generation to prune
        reindex(ArrayStore(VECTORS[:130]), template, labels=CLASSES[:130] % 2, threads=1)
        for rows in (135, 140):
            reindex(ArrayStore(VECTORS[:rows]), template, threads=1)
    job(finished := shutil.copytree(template, folder / "finished"))
    allowed = [answer(finished), *([answer(template)] if has_previous else [])]
    for number in count():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(template, path)
        if (child := os.fork()) == 0:
            die_at(number, path)
            job(path)
            os._exit(0)
        if (status := os.waitpid(child, 0)[1]) == 0:
            return
        assert os.WTERMSIG(status) == signal.SIGKILL
        if has_previous or (path / "manifest.json").exists():
            assert any(same_hits(answer(path), each) for each in allowed)
        job(path)
        assert same_hits(answer(path), allowed[0])
        assert len(list(path.glob("generation-*"))) == len(list(finished.glob("generation-*")))
        assert not (path / "manifest.next").exists()


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]), sys.argv[2])

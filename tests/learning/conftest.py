import shutil

import pytest

from lpmt_plugin import Index, learn, reindex
from tests.judged import QRELS, QUERIES, STORE


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judged")
    reindex(STORE, folder / "before", text="text", threads=1)
    learn(
        STORE, shutil.copytree(folder / "before", folder / "after"), queries=QUERIES, qrels=QRELS, threads=1
    )
    return folder


@pytest.fixture
def path(folders, tmp_path):
    """An index that has learned nothing."""
    return shutil.copytree(folders / "before", tmp_path / "before")


@pytest.fixture
def learned_path(folders, tmp_path):
    return shutil.copytree(folders / "after", tmp_path / "after")


@pytest.fixture(scope="session")
def before(folders):
    return Index.load(folders / "before")


@pytest.fixture(scope="session")
def after(folders):
    return Index.load(folders / "after")

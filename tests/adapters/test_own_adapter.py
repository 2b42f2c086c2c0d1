"""The adapter in adapters/README.md passes the contract, and each way of breaking it fails."""

import re
import sys
from types import ModuleType
from uuid import uuid4

import numpy as np
import pytest

from lpmt_adapters.contract import IDS, _data
from lpmt_plugin import Condition, InputError
from lpmt_plugin.registry import opened
from lpmt_plugin.store import Changes, StoreOptions
from tests.support import ROOT

README = (ROOT / "adapters/README.md").read_text("utf-8")

for name, code in re.findall(r"^```python\n# (\w+)\.py\n(.*?)^```", README, re.DOTALL | re.MULTILINE):
    sys.modules[name] = ModuleType(name)
    exec(code, vars(sys.modules[name]))

MyStore = sys.modules["my_store"].MyStore
MyView = sys.modules["my_store"].MyView
TestMyStore = sys.modules["test_my_store"].TestMyStore


def test_its_entry_point_opens_it(tmp_path, monkeypatch):
    (entry_point,) = re.findall(r"^```toml\n(.*?)^```", README, re.DOTALL | re.MULTILINE)
    (installed := tmp_path / "my_store-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my-store\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(re.sub('project.entry-points.|"', "", entry_point))
    monkeypatch.syspath_prepend(tmp_path)
    path = TestMyStore().create(tmp_path, IDS, _data("l2")[0], "l2").path
    with opened(str(path), StoreOptions(metric="l2")) as store:
        assert (type(store), store.metric, store.count()) == (MyStore, "l2", 300)


class CountAsVersion(MyView):
    def __init__(self, store):
        self.store = store
        self.version = str(self.count())

    def changes(self, since):
        return None


class RestlessVersion(MyView):
    def __init__(self, store):
        self.store = store
        self.version = uuid4().hex


class FalselyDurable(MyView):
    durable = True


class StaleRows(MyView):
    def scan(self, columns=()):
        yield vars(self.store).setdefault("cached", self.read(None, columns))


class NoDeletions(MyView):
    def changes(self, since):
        return super().changes(since)._replace(removed=None)


class NoOverwrites(MyView):
    def changes(self, since):
        (rows,) = super().changes(since).written
        added = rows.take(np.flatnonzero(rows.ids > IDS.max()))
        return Changes([added], remaining=self.passing_ids())


class OnlyTheLastWrite(MyView):
    def changes(self, since):
        return super().changes(max(int(since), int(self.version) - 2))


class RootedDistances(MyView):
    def search(self, *arguments, **options):
        found = super().search(*arguments, **options)
        return found._replace(distances=np.sqrt(found.distances))


class LenientIdFilter(MyView):
    def id_filter(self, where):
        return lambda ids: np.ones(len(ids), bool)


@pytest.mark.parametrize(
    ("broken", "test", "complaint"),
    [
        (CountAsVersion, "versions_and_changes_follow_each_write", "version did not change"),
        (StaleRows, "versions_and_changes_follow_each_write", "does not show the write"),
        (NoDeletions, "versions_and_changes_follow_each_write", "incomplete"),
        (NoOverwrites, "versions_and_changes_follow_each_write", "incomplete"),
        (OnlyTheLastWrite, "versions_and_changes_follow_each_write", "incomplete"),
        (RestlessVersion, "describes_itself", "never rests"),
        (RootedDistances, "search_finds_the_true_neighbours", "Not equal to tolerance"),
        (LenientIdFilter, "filters_apply_before_the_limit", "id_filter"),
    ],
)
def test_the_contract_fails_a_broken_view(broken, test, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr(MyStore, "view", lambda store: broken(store))
    contract = TestMyStore()
    store = contract.create(tmp_path, IDS, _data("l2")[0], "l2")
    with pytest.raises(AssertionError, match=complaint):
        getattr(contract, f"test_{test}")(store, "l2")


def test_the_contract_fails_a_version_that_is_falsely_durable(tmp_path, monkeypatch):
    monkeypatch.setattr(MyStore, "view", lambda store: FalselyDurable(store))
    test = TestMyStore().test_a_durable_version_is_not_that_of_other_rows
    test(tmp_path, versions := set(), 0)
    (tmp_path / "rows.sqlite").unlink()
    with pytest.raises(AssertionError, match="same durable version"):
        test(tmp_path, versions, 20)


def test_an_adapter_that_knows_only_lists_never_misreads_more(tmp_path):
    store = TestMyStore().create(tmp_path, IDS, _data("l2")[0], "l2")
    low, high = Condition("id", "<", 10), Condition("id", ">", 13)
    assert store.fetch(IDS, store.compile_filter(~(low | high))).ids.tolist() == [10, 13]
    for where, message in ((low | high, "join_filters"), (~Condition("id", "in", [7]), "operators")):
        with pytest.raises(InputError, match=message):
            store.compile_filter(where)

"""The tests that every store must pass. Subclass ``StoreContract`` in a pytest file, as adapters/README.md shows."""

import operator
import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import cycle, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

from lpmt_adapters.support.id_filters import COMPARISONS
from lpmt_plugin import InputError, LPMTError, QuerySettings, Searcher, reindex
from lpmt_plugin.extension import Array
from lpmt_plugin.store import NULL_TESTS, Changes, Condition, Rows, Store, StoreView, check_store

_random = np.random.default_rng(0)
_centres = _random.normal(size=(6, 16))
_points = (_centres[_random.integers(6, size=306)] + 0.6 * _random.normal(size=(306, 16))).astype(np.float32)
IDS = 7 + 3 * np.arange(300)
_steps = _random.integers(-3, 9, size=300).tolist()


def _column(values: list[Any], kind: pa.DataType | None = None) -> pa.Array:
    """Every seventh value is null."""
    return pa.array([None if row % 7 == 6 else value for row, value in enumerate(values)], kind)


COLUMNS = pa.table(
    {
        "small": _column(_steps, pa.int16()),
        "large": _column([step * 2**58 + 1 for step in _steps]),
        "single": _column([round(step + 0.99, 2) for step in _steps], pa.float32()),
        "double": _column([step / 10 for step in _steps]),
        "exact": _column([Decimal(step) / 10 for step in _steps], pa.decimal128(6, 2)),
        "flag": _column([step > 2 for step in _steps]),
        "word": _column([f"it's \\{step} é%" for step in _steps]),
        "day": _column([date(2024, 2, 27) + timedelta(step) for step in _steps]),
        "moment": _column([datetime(2024, 2, 27, 12) + timedelta(hours=step) for step in _steps]),
        "tags": _column([[f"t'{step}", "common"][: 1 + step % 2] for step in _steps]),
        "metadata": pa.StructArray.from_arrays(
            [_column([f"k'{step}" for step in _steps]), _column(_steps)], ["kind", "size"]
        ),
    }
)
"""The other values of the rows, for a store that has columns."""

_CELLS = {
    name: [float(f"{cell:.2f}") if name == "single" and cell else cell for cell in cells]
    for name, cells in COLUMNS.flatten().to_pydict().items()
}


def _as_json(value: Any) -> Any:
    """A value as a request or the command line would carry it."""
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value


def _conditions(names: list[str]) -> Iterator[Condition]:
    """Each operator on each column, with values that occur in it."""
    random = np.random.default_rng(1)
    for name in names:
        held = [_as_json(cell) for cell in _CELLS[name] if cell is not None]
        yield from (Condition(name, sign) for sign in NULL_TESTS)  # type: ignore[arg-type]
        if isinstance(held[0], list):
            yield from (Condition(name, "contains", value) for value in (held[0][0], "common", "absent"))
            continue
        for sign in (*COMPARISONS, "in"):
            values = [held[position] for position in random.integers(len(held), size=3)]
            yield Condition(name, sign, values if sign == "in" else values[0])  # type: ignore[arg-type]


def _meets(condition: Condition) -> list[bool | None]:
    """For each row, whether it meets a condition; or None, as in SQL, where a null leaves that unknown."""
    name, sign, value = condition
    if sign in NULL_TESTS:
        return [(cell is None) == (sign == "is null") for cell in _CELLS[name]]
    test = {**COMPARISONS, "in": lambda cell, values: cell in values, "contains": operator.contains}[sign]
    return [None if cell is None else test(_as_json(cell), value) for cell in _CELLS[name]]


def _random_filter(truths: list[tuple[Condition, Array]], random: Any, depth: int) -> tuple[Any, Array]:
    """A filter, and its truth for each row in three-valued logic: 1, 0, or ½ for unknown."""
    if depth == 0:
        where, truth = truths[random.integers(len(truths))]
    else:
        first, second = (_random_filter(truths, random, random.integers(depth)) for _ in range(2))
        join, combine = ((operator.and_, np.minimum), (operator.or_, np.maximum))[random.integers(2)]
        where = join(first[0], second[0])
        truth = combine(first[1], second[1])
    return (~where, 1 - truth) if random.random() < 0.4 else (where, truth)


def _numbers(ids: Array) -> list[int]:
    return ids.astype(np.int64).tolist()


def _data(metric: str) -> tuple[Array, Array]:
    """The rows and the queries. Only dot gets unit vectors, so that the metrics give different orders."""
    points = _points / np.linalg.norm(_points, axis=1, keepdims=True) if metric == "dot" else _points
    return points[:300], points[300:]


def _distances(metric: str, convention: str) -> Array:
    """By brute force, from each query to each row."""
    vectors, queries = _data(metric)
    if metric == "l2":
        return cdist(queries, vectors, "euclidean" if convention == "euclidean" else "sqeuclidean")
    gap = cdist(queries, vectors, "cosine")
    return {"dot": 1 - gap, "negative_dot": gap - 1}.get(convention, gap)


def _nearest(metric: str, k: int, among: Array = IDS) -> list[list[int]]:
    order = IDS[np.argsort(_distances(metric, ""), axis=1)]
    return [row[np.isin(row, among)][:k].tolist() for row in order]


def _by_id(batches: Iterable[Rows]) -> dict[int, list[float]]:
    return {
        id_: vector
        for batch in batches
        for id_, vector in zip(_numbers(batch.ids), np.asarray(batch.vectors).tolist(), strict=False)
    }


def _held(view: StoreView) -> dict[Any, Any]:
    """Every row as a fetch gives it. Under cosine, a store's scan may give the same vector at another length."""
    return _by_id([view.fetch(batch.ids, vectors=True) for batch in view.scan()])


def _replayed(rows: dict[int, list[float]], changes: Changes) -> dict[int, list[float]]:
    """What a reader that held ``rows`` holds once it has taken up the changes."""
    kept = set(rows if changes.remaining is None else _numbers(changes.remaining))
    kept -= set(() if changes.removed is None else _numbers(changes.removed))
    return {id_: rows[id_] for id_ in rows if id_ in kept} | _by_id(changes.written)


class StoreContract:
    """Implement ``create``; for a store that can change, ``delete`` and ``upsert``; and ``create_with_columns``."""

    metrics = ("cosine", "l2", "dot")
    can_change = True
    text_ids = False
    """Whether the store's ids can only be strings. It is then given the numbers as text."""
    has_versions: bool | None = None
    """Whether the store can show that it was written. If given, it is checked."""

    def create(self, folder: Path, ids: Array, vectors: Array, metric: str) -> Any:
        """A real store of these rows, with an id column named ``id``, that finds their neighbours exactly."""
        raise NotImplementedError

    def create_approximate(self, folder: Path, ids: Array, vectors: Array) -> Any:
        """``create`` under l2, with the store's search set to miss as many rows as it can."""
        return self.create(folder, ids, vectors, "l2")

    def delete(self, store: Any, ids: Array) -> None:
        raise NotImplementedError

    def upsert(self, store: Any, ids: Array, vectors: Array) -> None:
        raise NotImplementedError

    def create_with_columns(self, folder: Path, ids: Array, vectors: Array, columns: pa.Table) -> Any:
        """``create`` under cosine, with further columns; None for a store that has none."""
        return None

    def set_text(self, store: Any, id_: int, text: str) -> None:
        """Change one row's column ``word``, and nothing else."""
        pytest.skip("this store's columns are never edited")

    def own_rows(self, store: Any, condition: Condition) -> list[int] | None:
        """The ids that the store's own filter gives for a condition; None if the store has no such filter.

        By default it is worked out in Python, where a null passes no comparison.
        """
        return [id_ for id_, meets in zip(IDS.tolist(), _meets(condition), strict=True) if meets]

    def _ids(self, numbers: Any) -> Array:
        return np.array([str(each) for each in numbers], object) if self.text_ids else np.asarray(numbers)

    def _only(self, store: Any, numbers: Any) -> Any:
        return store.compile_filter([Condition("id", "in", self._ids(numbers).tolist())])

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "metric" in metafunc.fixturenames:
            metafunc.parametrize("metric", self.metrics)

    @pytest.fixture
    def store(self, tmp_path: Path, metric: str) -> Iterator[Store]:
        with closing(self.create(tmp_path, self._ids(IDS), _data(metric)[0], metric)) as store:
            yield store

    @pytest.fixture
    def wide_store(self, tmp_path: Path) -> Iterator[Store]:
        store = self.create_with_columns(tmp_path, self._ids(IDS), _data("cosine")[0], COLUMNS)
        if store is None:
            pytest.skip("this store has no columns")
        with closing(store):
            yield store

    @pytest.fixture
    def approximate_store(self, tmp_path: Path) -> Iterator[Store]:
        """Its vectors have whole values, and half of them are stored five times, so many distances are equal."""
        vectors = np.round(_data("l2")[0])
        vectors[150:] = np.tile(vectors[150:180], (5, 1))
        with closing(self.create_approximate(tmp_path, self._ids(IDS), vectors)) as store:
            yield store

    def test_pages_are_full_and_join_up(self, approximate_store: Any, tmp_path: Path) -> None:
        reindex(approximate_store, tmp_path / "index")
        searcher = Searcher(approximate_store, tmp_path / "index")
        query = np.round(_data("l2")[0][150]) + 1
        few_excluded = approximate_store.compile_filter([Condition("id", "!=", self._ids(IDS).tolist()[0])])
        scopes = (None, IDS), (few_excluded, IDS[1:]), (self._only(approximate_store, IDS[::9]), IDS[::9])
        for (where, allowed), settings in product(scopes, (QuerySettings(), QuerySettings(plain_weight=1))):
            search = partial(searcher.search, query, where=where, settings=settings)
            whole = _numbers(search(k=400).ids)
            assert sorted(whole) == allowed.tolist()
            for start, stop in pairwise((0, 3, 12, 45, 170)):
                assert _numbers(search(k=stop - start, offset=start).ids) == whole[start:stop]

    def test_a_structured_filter_selects_what_the_stores_own_does(self, wide_store: Any) -> None:
        view = wide_store.view()
        query = _data("cosine")[1][0]
        partial_answers = 0
        for condition in _conditions(list(_CELLS)):
            if (expected := self.own_rows(wide_store, condition)) is not None:
                where = view.compile_filter([condition])
                for found in (view.fetch(self._ids(IDS), where), view.search(query, 300, where).rows):
                    assert sorted(_numbers(found.ids)) == sorted(expected), condition
                partial_answers += 0 < len(expected) < 250
        assert partial_answers > 20

    def _check_random_filters(self, store: Store, truths: list[tuple[Condition, Array]], count: int) -> None:
        view = store.view()
        if type(view).join_filters is StoreView.join_filters:
            pytest.skip("this store takes only lists of conditions")
        random = np.random.default_rng(2)
        negated = {condition.operator: (~condition, 1 - truth) for condition, truth in truths}
        mixed = [_random_filter(truths, random, 3) for _ in range(count)]
        readers = cycle(
            [
                lambda where: view.fetch(self._ids(IDS), where).ids,
                lambda where: view.search(_data("cosine")[1][0], 300, where).rows.ids,
                view.passing_ids,
            ]
        )
        for given, truth in [*negated.values(), *mixed]:
            found = next(readers)(store.compile_filter(given))
            assert sorted(_numbers(found)) == IDS[truth == 1].tolist(), given

    def test_and_or_and_not_treat_nulls_as_sql_does(self, wide_store: Any) -> None:
        names = ["small", "double", "word", "day", "tags", "metadata.size"]
        truths = [
            (condition, np.nan_to_num(np.array(_meets(condition), float), nan=0.5))
            for condition in _conditions(names)
            if self.own_rows(wide_store, condition) is not None
        ]
        some = IDS[40:200]
        truths += [(Condition("id", "in", self._ids(some).tolist()), 1.0 * np.isin(IDS, some))] * 4
        self._check_random_filters(wide_store, truths, 18)

    def test_and_or_and_not_on_ids(self, tmp_path: Path) -> None:
        truths = [
            (Condition("id", "in", self._ids(some).tolist()), 1.0 * np.isin(IDS, some))
            for some in (IDS[:0], IDS[::2], IDS[::3], IDS[100:120])
        ]
        with closing(self.create(tmp_path, self._ids(IDS), _data("dot")[0], self.metrics[0])) as store:
            self._check_random_filters(store, truths, 6)

    def test_columns_and_labels_come_with_their_rows(self, wide_store: Any, tmp_path: Path) -> None:
        names, query = ["metadata.kind", "small", "word"], _data("cosine")[1][0]
        report = reindex(
            wide_store, tmp_path / "labelled", labels="metadata.kind", query_settings=QuerySettings()
        )
        assert report.labelled_rows == 300 - COLUMNS["word"].null_count
        reindex(wide_store, tmp_path / "index")
        for where in (None, wide_store.compile_filter([Condition("metadata.size", ">", 2)])):
            hits = Searcher(wide_store, tmp_path / "index").search(query, 60, where, columns=names)
            rows = np.searchsorted(IDS, hits.ids.astype(np.int64))
            assert len(hits) == 60
            assert [hit.columns for hit in hits] == [
                {name: _CELLS[name][row] for name in names} for row in rows
            ]
            assert pickle.loads(pickle.dumps(hits)) == hits
        with pytest.raises(InputError, match="colour"):
            Searcher(wide_store, tmp_path / "index").search(query, group_by="metadata.colour")

    def test_hybrid_search_follows_edits_to_a_text(self, wide_store: Any, tmp_path: Path) -> None:
        query = _data("cosine")[1][0]
        reindex(wide_store, tmp_path / "index", text="word")
        searcher = Searcher(wide_store, tmp_path / "index", settings=QuerySettings(keyword_weight=1))
        sevens = {id_ for id_, word in zip(IDS.tolist(), _CELLS["word"], strict=True) if "7" in str(word)}
        assert set(_numbers(searcher.search(query, len(sevens), text="7").ids)) == sevens
        edited = max(sevens)
        self.set_text(wide_store, edited, "zebra")
        # The old word stops matching at once. The new one is found once the searcher has caught up.
        assert set(_numbers(searcher.search(query, len(sevens) - 1, text="7").ids)) == sevens - {edited}
        searcher.catch_up()
        assert _numbers(searcher.search(query, 1, text="zebra").ids) == [edited]
        assert reindex(wide_store, tmp_path / "index").changed == 1

    def test_texts_by_id(self, tmp_path: Path) -> None:
        vectors, queries = _data("dot")
        texts = {id_: f"part ZX{id_}" for id_ in IDS.tolist()}
        with closing(self.create(tmp_path, self._ids(IDS), vectors, self.metrics[0])) as store:
            reindex(store, tmp_path / "index", text=texts)
            searcher = Searcher(store, tmp_path / "index")
            assert _numbers(searcher.search(queries[0], 1, text="ZX10").ids) == [10]
            assert reindex(store, tmp_path / "index", text=texts | {13: "zebra"}).changed == 1
            assert _numbers(searcher.search(queries[0], 1, text="zebra").ids) == [13]

    def test_plain_order_is_the_stores_own(self, store: Store, metric: str, tmp_path: Path) -> None:
        queries = _data(metric)[1]
        reindex(store, tmp_path / "index", query_settings=QuerySettings(plain_weight=1))
        found = Searcher(store, tmp_path / "index").search_batch(queries, 10)
        assert [_numbers(hits.ids) for hits in found] == _nearest(metric, 10)
        columns = np.searchsorted(IDS, _nearest(metric, 10))
        expected = np.take_along_axis(_distances(metric, store.convention), columns, axis=1)
        np.testing.assert_allclose([hits.plain_distances for hits in found], expected, rtol=1e-4, atol=1e-5)

    def test_describes_itself(self, store: Store, metric: str) -> None:
        check_store(store)
        assert (store.metric, store.dimension, store.count()) == (metric, 16, 300)
        if self.has_versions is not None:
            assert (store.view().version is not None) == self.has_versions
        # Several tries, since a version may also change with a write to another table on the same server.
        assert any(store.view().version == store.view().version for _ in range(20)), "the version never rests"

    def test_scan_and_fetch_give_each_id_its_vector(self, store: Store, metric: str) -> None:
        asked = self._ids([*IDS[::-7], -1, 8, 2**62])
        for batches, expected in ((list(store.scan()), IDS), ([store.fetch(asked, vectors=True)], IDS[::-7])):
            ids = np.concatenate([batch.ids for batch in batches]).astype(np.int64)
            vectors = np.concatenate([np.asarray(batch.vectors) for batch in batches])
            assert sorted(ids) == sorted(expected)
            gaps = cdist(
                vectors,
                _data(metric)[0][np.searchsorted(IDS, ids)],
                "euclidean" if metric == "l2" else "cosine",
            )
            assert gaps.diagonal().max() < 1e-5
        assert len(store.fetch(asked[:0], vectors=True).ids) == 0

    def test_search_finds_the_true_neighbours(self, store: Store, metric: str) -> None:
        queries = _data(metric)[1]
        assert list(map(_numbers, store.search(queries, 10))) == _nearest(metric, 10)
        assert [len(set(ids.tolist())) for ids in store.search(queries[:2], 100)] == [100, 100]
        assert sorted(_numbers(store.search(queries[:1], 1000)[0])) == IDS.tolist()
        rows, distances = store.view().search(queries[0], 10, vectors=True)
        assert _by_id([rows]) == _by_id([store.fetch(rows.ids, vectors=True)])
        if distances is not None:
            expected = _distances(metric, store.convention)[0, np.searchsorted(IDS, _numbers(rows.ids))]
            np.testing.assert_allclose(distances, expected, rtol=1e-4, atol=1e-5)

    def test_filters_apply_before_the_limit(self, store: Store, metric: str) -> None:
        queries = _data(metric)[1]
        for allowed in (IDS[::2], IDS[5:8], IDS[:0]):
            where = self._only(store, [1, *allowed])
            assert list(map(_numbers, store.search(queries, 10, where))) == _nearest(metric, 10, allowed)
            assert sorted(_numbers(store.fetch(self._ids(IDS), where).ids)) == allowed.tolist()
            assert sorted(_numbers(store.view().passing_ids(where))) == allowed.tolist()
            if (passes := store.view().id_filter(where)) is not None:
                assert IDS[passes(self._ids(IDS))].tolist() == allowed.tolist(), "id_filter() differs"
        nearest = _nearest(metric, 6)[0]
        where = store.compile_filter([Condition("id", "!=", self._ids(nearest).tolist()[0])])
        assert _numbers(store.search(queries[:1], 5, where)[0]) == nearest[1:]

    def test_mistakes_are_named(self, store: Store, metric: str) -> None:
        with pytest.raises(InputError, match="colour"):
            list(store.scan(["colour"]))
        with pytest.raises(LPMTError, match="filter"):
            store.search(_data(metric)[1], 3, where=3.5)
        with pytest.raises(InputError, match="no operator '=='"):
            store.compile_filter([Condition("id", "==", 7)])  # type: ignore[arg-type]

    def test_reranked_search(self, store: Store, metric: str, tmp_path: Path) -> None:
        vectors, queries = _data(metric)
        assert reindex(store, tmp_path / "index").rows == 300
        assert reindex(store, tmp_path / "index").action == "unchanged"
        searcher = Searcher(store, tmp_path / "index")
        assert int(searcher.search(vectors[4]).ids[0]) == IDS[4]
        hits = searcher.search(queries[0], 120)
        expected = _distances(metric, store.convention)[0, np.searchsorted(IDS, hits.ids.astype(np.int64))]
        assert len(set(hits.ids.tolist())) == 120
        np.testing.assert_allclose(hits.plain_distances, expected, rtol=1e-4, atol=1e-5)
        where = self._only(store, IDS[::20])
        assert set(_numbers(searcher.search(queries[0], 15, where).ids)) == set(IDS[::20].tolist())
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(lambda query: searcher.search(query).ids.tolist(), queries))
        assert together == [searcher.search(query).ids.tolist() for query in queries]

    def test_labels_by_id(self, store: Store, metric: str, tmp_path: Path) -> None:
        vectors, queries = _data(metric)
        classes = dict(zip(IDS.tolist(), np.where(vectors[:, 0] > 0, "high", "low").tolist(), strict=True))
        reindex(store, tmp_path / "index", labels=classes)
        query = queries[np.abs(queries[:, 0]).argmax()]
        hits = Searcher(store, tmp_path / "index").search(query)
        assert [classes[id_] for id_ in _numbers(hits.ids)] == ["high" if query[0] > 0 else "low"] * 10

    def test_versions_and_changes_follow_each_write(self, store: Store, metric: str) -> None:
        if not self.can_change:
            pytest.skip("this store never changes")
        new = _data(metric)[1]
        writes = (
            partial(self.delete, store, self._ids(IDS[:2])),
            partial(self.upsert, store, self._ids([5000, 5001]), new[:2]),
            partial(self.upsert, store, self._ids([IDS[9], 5000]), new[2:4]),
            partial(self.delete, store, self._ids([IDS[3], 5001])),
        )
        history = [(store.view().version, _held(store.view()))]
        for write in writes:
            scanned = _by_id(store.scan())
            write()
            view = store.view()
            assert _by_id(view.scan()) != scanned, "a new view does not show the write"
            rows = _held(view)
            for version, earlier_rows in history:
                assert rows != earlier_rows, "a new view does not show the write"
                if version is not None and view.version is not None:
                    assert view.version != version, "the version did not change with the write"
                    changes = view.changes(version)
                    assert changes is None or _replayed(earlier_rows, changes) == rows, (
                        "changes() is incomplete"
                    )
            history.append((view.version, rows))

    @pytest.fixture(scope="class")
    @classmethod
    def durable_versions(cls) -> set[str]:
        return set()

    @pytest.mark.parametrize("first", [0, 20])
    def test_a_durable_version_is_not_that_of_other_rows(
        self, tmp_path: Path, durable_versions: set[str], first: int
    ) -> None:
        """An index outlives its store, which may be dropped and made again."""
        vectors = _data("dot")[0][first : first + 20]
        with closing(self.create(tmp_path, self._ids(IDS[:20]), vectors, self.metrics[0])) as store:
            view = store.view()
        if view.durable and view.version is not None:
            assert view.version not in durable_versions, "other rows have the same durable version"
            durable_versions.add(view.version)

    def test_writes_show_before_the_next_job(self, store: Store, metric: str, tmp_path: Path) -> None:
        if not self.can_change:
            pytest.skip("this store never changes")
        queries = _data(metric)[1]
        reindex(store, tmp_path / "index")
        searcher = Searcher(store, tmp_path / "index")
        gone = searcher.search(queries[0], 30).ids.astype(np.int64)
        self.delete(store, self._ids(gone))
        moved = np.setdiff1d(IDS, gone)[0]
        self.upsert(store, self._ids([5000, moved]), queries[1:3])
        page = _numbers(searcher.search(queries[0], 30).ids)
        assert len(page) == 30
        assert not set(page) & set(gone.tolist())
        assert [int(searcher.search(query).ids[0]) for query in queries[1:3]] == [5000, moved]
        report = reindex(store, tmp_path / "index")
        assert (report.added, report.changed, report.deleted) == (1, 1, 30)

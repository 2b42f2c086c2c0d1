"""The kernels that are written in explicit vector instructions, against NumPy and SciPy."""

import copy
import gc
import weakref

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from lpmt_plugin.ann.codes import Codec
from lpmt_plugin.ann.distance_table import new_panel, new_table, squared_distance_table
from lpmt_plugin.ann.distances import squared_distance, squared_distances
from lpmt_plugin.kernels.arrays import aligned, frozen
from lpmt_plugin.kernels.containers import insert_sorted
from lpmt_plugin.kernels.converted import Converted
from lpmt_plugin.kernels.lanes import load, store
from lpmt_plugin.kernels.power import power
from lpmt_plugin.kernels.tables import table

NODES = np.random.default_rng(0).permutation(39).astype(np.uint32)


def stored_rows(codec, dimension):
    """A table of 39 rows in two parts, and the rows as the kernels see them."""
    vectors = np.random.default_rng(0).standard_normal((39, dimension), np.float32)
    codec = Codec.fit(codec, vectors)
    stored = frozen(codec.encode(frozen(vectors)))
    return (
        table(stored[:30], stored[30:]),
        stored,
        codec.decode(stored) - (codec.centre if codec.lossy else 0),
    )


@pytest.mark.parametrize("codec", ["float32", "int8"])
@pytest.mark.parametrize("dimension", [1, 16, 31, 32, 65, 600])
def test_distances_to_a_list_are_the_very_numbers_of_single_ones(codec, dimension):
    parts, stored, seen = stored_rows(codec, dimension)
    for query, point in ((stored[3], seen[3]), (frozen(seen[5] + 1), seen[5] + 1)):
        for count in (0, 1, 6, 39):
            out = np.full(40, -1, np.float32)
            squared_distances(parts, NODES[:count], query, out)
            np.testing.assert_allclose(
                out[:count], cdist([point], seen[NODES[:count]], "sqeuclidean")[0], 1e-5, 1e-5
            )
            assert out.tolist() == [squared_distance(query, stored[j]) for j in NODES[:count]] + [-1] * (
                40 - count
            )
    with pytest.raises(IndexError):
        squared_distances(parts, np.array([0, 39], np.uint32), stored[3], out)


@pytest.mark.parametrize("codec", ["float32", "int8"])
@pytest.mark.parametrize(("dimension", "columns"), [(3, 1), (65, 16), (256, 17), (600, 35)])
def test_a_table_of_distances(codec, dimension, columns):
    (parts, _, seen), out = stored_rows(codec, dimension), new_table(39, columns)
    out[:] = np.nan
    squared_distance_table(parts, NODES, columns, new_panel(), out)
    expected = cdist(seen[NODES], seen[NODES[:columns]], "sqeuclidean")
    np.testing.assert_allclose(out[:39, :columns], expected, 1e-5, 1e-5)


def test_a_strided_vector_is_refused():
    values = np.arange(80, dtype=np.float32)
    with pytest.raises(numba.TypingError, match="contiguous"):
        squared_distance(values[::2], values[:40])


@numba.njit
def _raise(values, exponent):
    for first in range(0, len(values), 16):
        store(values, first, power(load(values, first), exponent))


@pytest.mark.parametrize("exponent", [1 / 8, 1 / 2.2, 1, 1.5, 4.5, 8])
def test_a_power_is_right_over_every_float(exponent):
    values = np.geomspace(1e-37, 3e38, 16_000).astype(np.float32)
    expected = (values.astype(np.float64) ** exponent).clip(2.0**-125, 2.0**125)
    _raise(values, float(exponent))
    np.testing.assert_allclose(values, expected, rtol=2e-5)


@given(st.lists(st.integers(-5, 5) | st.integers(-(2**62), 2**62), max_size=40), st.sampled_from([8, 24]))
def test_sorted_insertion_keeps_the_smallest(keys, room):
    kept = aligned((room,), np.int64)
    kept[:] = empty = 2**63 - 1
    for key in keys:
        insert_sorted(kept, key)
    assert kept.tolist() == sorted(keys + [empty] * room)[:room]


def test_a_converted_value_reads_the_same_arrays_and_keeps_them_alive():
    @numba.njit(_nrt=False)
    def total(converted):
        (matrix, scale), flag = converted.value
        return matrix[1, 2] * scale + flag

    converted = Converted.of(((matrix := np.zeros((2, 3)), 0.5), True))
    matrix[1, 2], alive = 8, weakref.ref(matrix)
    del matrix
    gc.collect()
    copied = copy.deepcopy(converted)
    copied.value[0][0][1, 2] = 2
    assert (total(converted), total(copied)) == (5, 2)
    del converted
    assert alive() is None

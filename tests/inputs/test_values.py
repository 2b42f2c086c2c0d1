import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lpmt_plugin import InputError
from lpmt_plugin.contents.id_table import sort_ids
from lpmt_plugin.inputs.ids import as_ids
from lpmt_plugin.inputs.tags import as_tags
from lpmt_plugin.inputs.vectors import as_matrix

ROWS = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
FIXED = pa.list_(pa.float32(), 3)


@pytest.mark.parametrize(
    "values",
    [
        ROWS,
        np.asfortranarray(ROWS, np.int8),
        np.array(ROWS, ">f8"),
        pa.array(ROWS),
        pa.array([[0, 0, 0], *ROWS], FIXED)[1:],
        pa.chunked_array([ROWS[:1], ROWS[1:]], FIXED),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(ROWS, np.float16)),
        pd.Series(map(np.array, ROWS), index=[5, 1, 3]),
        pd.Series(ROWS, dtype=pd.ArrowDtype(FIXED)),
        pd.DataFrame(ROWS),
    ],
)
def test_vectors_in_any_container(values):
    matrix, nulls = as_matrix(values)
    assert (matrix.tolist(), nulls) == (ROWS, None)


@pytest.mark.parametrize("container", [list, pd.Series, pa.array, lambda rows: pa.array(rows, FIXED)])
def test_a_null_vector_keeps_its_place(container):
    matrix, nulls = as_matrix(container([ROWS[0], None, ROWS[2]]))
    assert (matrix[2].tolist(), nulls.tolist()) == (ROWS[2], [False, True, False])
    with pytest.raises(InputError, match=r"Row 2 .* dimension 1"):
        as_matrix([ROWS[0], None, [1]])


@given(
    st.one_of(
        *(
            st.lists(kind, min_size=2, unique=True)
            for kind in (st.text(), st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**64 - 1))
        )
    )
)
def test_any_ids_come_back_exactly(ids):
    table, order = sort_ids(as_ids(ids[1:]))
    rows = table.rows_of(as_ids(ids))
    assert rows[0] == -1
    assert table.take(rows[1:]).tolist() == ids[1:]
    assert order[rows[1:]].tolist() == list(range(len(ids) - 1))


@pytest.mark.parametrize("ids", [[1.5], [1, "2"], [None], [True], [-1, 2**63], "abc", pa.array([1, None])])
def test_unusable_ids_are_refused(ids):
    with pytest.raises(InputError, match=r"[Ii]d"):
        as_ids(ids)


def test_tags_that_are_ambiguous_or_too_many_are_refused():
    assert as_tags(["a, b|c"], "|").names == ["a, b", "c"]
    with pytest.raises(InputError, match="label_separator"):
        as_tags(["a, b|c"])
    with pytest.raises(InputError, match="limit"):
        as_tags(range(10**6))

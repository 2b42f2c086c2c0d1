"""Vectors as lists, NumPy, Arrow or pandas, turned into one numeric matrix."""

from typing import Any

import numpy as np

from lpmt_plugin.errors import InputError
from lpmt_plugin.inputs.lengths import length_of
from lpmt_plugin.inputs.nulls import is_null
from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.limits import MAX_DIMENSION, MAX_ROWS


def is_arrow(values: object) -> bool:
    """Whether this is a pyarrow object, without the cost of importing pyarrow."""
    return type(values).__module__.startswith("pyarrow")


def from_tensor(values: Any) -> Any:
    """A PyTorch tensor, or a list of them, as NumPy, whatever its device, gradient or type. Else ``values``."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [from_tensor(each) for each in values]
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu().to_dense()
    # NumPy has no bfloat16 or 8-bit floats.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def check_dimension(dimension: int) -> int:
    if not 1 <= dimension <= MAX_DIMENSION:
        raise InputError(f"Vectors have {dimension:,} dimensions; the limit is 1 to {MAX_DIMENSION:,}.")
    return dimension


def _check_lengths(values: Any, what: str) -> None:
    """Refuse too many rows, or too long a row, before any is converted."""
    if (rows := length_of(values)) > MAX_ROWS:
        raise InputError(f"The {what} have {rows:,} rows; the limit is {MAX_ROWS:,}.")
    if isinstance(values, range) and rows:
        raise InputError(f"The {what} must have shape (rows, dimensions); got ({rows},).")
    if isinstance(values, list | tuple) and (longest := max(map(length_of, values), default=0)):
        check_dimension(longest)


def as_matrix(values: Any, dimension: int | None = None, what: str = "vectors") -> tuple[Array, Array | None]:
    """An (n, d) matrix, not copied where possible, and a mask of the null rows, or None if there are none.

    A null row keeps its place as zeros, so that rows stay aligned with their ids.
    """
    _check_lengths(values, what)
    matrix, nulls = (
        _from_arrow(values, dimension, what) if is_arrow(values) else _from_python(values, dimension, what)
    )
    if matrix.ndim > 2:
        raise InputError(f"The {what} hold several vectors a row (a multivector). Give one vector a row.")
    if matrix.ndim < 2:
        raise InputError(f"The {what} must have shape (rows, dimensions); got {matrix.shape}.")
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"The {what} must hold real numbers; got {matrix.dtype}.")
    if check_dimension(matrix.shape[1]) != (dimension or matrix.shape[1]):
        raise InputError(f"The {what} have dimension {matrix.shape[1]}, but {dimension} is expected.")
    return matrix, nulls


def as_vector(value: Any, dimension: int | None) -> Array:
    """One query as a (1, d) matrix, of any length if ``dimension`` is None."""
    if type(value) is np.ndarray and value.shape == (dimension,) and value.dtype.kind == "f":
        return value[None]
    if isinstance(value, str):
        raise InputError("The query must be a vector, not text. Embed it with the model that made the rows.")
    is_wrapped = isinstance(value, list | tuple) and len(value) == 1
    if length := length_of(value[0] if is_wrapped else value):
        check_dimension(length)
    try:
        vector = np.asarray(value.as_py() if hasattr(value, "as_py") else from_tensor(value))
        vector = vector.astype(np.float64) if vector.dtype.kind in "OV" else vector
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"The query must be a list of {dimension or 'some'} numbers.") from error
    if vector.dtype.kind not in "fiub" or vector.ndim == 0:
        raise InputError(
            f"The query must be a list of {dimension or 'some'} real numbers; got {type(value).__name__}."
        )
    if vector.size != vector.shape[-1]:
        raise InputError(f"The query has shape {vector.shape}. Give one vector, or use the batch method.")
    if vector.size != (dimension or vector.size):
        raise InputError(f"The query has dimension {vector.size}, but the index has dimension {dimension}.")
    return vector.reshape(1, vector.size)


def _from_python(values: Any, dimension: int | None, what: str) -> tuple[Array, Array | None]:
    if hasattr(values, "toarray"):
        raise InputError(f"The {what} are a sparse matrix. Call .toarray() on it first.")
    try:
        matrix = np.asarray(values := from_tensor(values))
    except ValueError:
        matrix = np.fromiter(values, object)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"The {what} cannot be read as numbers: {error}") from error
    if matrix.dtype.kind == "V" and matrix.dtype.name.startswith(("bfloat", "float")):
        matrix = matrix.astype(np.float32)  # the narrow floats of JAX and TensorFlow
    if matrix.shape == (0,) and dimension:
        return np.empty((0, dimension), np.float32), None
    if matrix.dtype != object or matrix.ndim == 0:
        return matrix, None
    nulls = np.array([is_null(row) for row in matrix], np.bool_)
    try:
        rows = [np.asarray(row, np.float64) for row in matrix[~nulls]]
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The {what} must be one list of numbers a row: {error}") from error
    if any(row.ndim != 1 for row in rows):
        raise InputError(f"The {what} must be one list of numbers a row, not a number or a multivector.")
    width = _common_length(np.array([len(row) for row in rows]), nulls, dimension, what)
    return _with_null_rows(np.array(rows).reshape(-1, width), nulls)


def arrow_width(kind: Any, what: str) -> int | None:
    """The vectors' length in an Arrow column of this type, or None if the type leaves it open."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if not isinstance(kind, pa.FixedSizeListType | pa.ListType | pa.LargeListType):
        raise InputError(f"The {what} must be lists of numbers; the type is {kind}.")
    if pa.types.is_nested(kind.value_type):
        raise InputError(f"The {what} hold several vectors a row (a multivector). Give one vector a row.")
    if not (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)):
        raise InputError(f"The {what} must be lists of numbers; the type is {kind}.")
    return getattr(kind, "list_size", None)


def _from_arrow(column: Any, dimension: int | None, what: str) -> tuple[Array, Array | None]:
    import pyarrow as pa

    if not isinstance(column, pa.Array | pa.ChunkedArray):
        raise InputError(f"The {what} must be one Arrow column, such as table['vector'].")
    width = arrow_width(column.type, what)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    column = getattr(column, "storage", column)
    if width and not column.null_count:
        values = column.values.slice(column.offset * width, len(column) * width)
        return values.to_numpy(zero_copy_only=False).reshape(-1, width), None
    nulls = np.zeros(len(column), np.bool_)
    if column.null_count:
        nulls, column = column.is_null().to_numpy(zero_copy_only=False), column.drop_null()
    if width is None:
        width = _common_length(column.value_lengths().to_numpy(), nulls, dimension, what)
    return _with_null_rows(column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width), nulls)


def _common_length(lengths: Array, nulls: Array, dimension: int | None, what: str) -> int:
    if len(lengths) == 0 and dimension is None:
        raise InputError(f"The dimension of the {what} is unknown, since no row has a vector yet.")
    width = dimension or check_dimension(int(lengths[0]))
    if len(odd := np.flatnonzero(lengths != width)):
        row = np.flatnonzero(~nulls)[odd[0]]
        raise InputError(f"Row {row} of the {what} has dimension {lengths[odd[0]]}, but {width} is expected.")
    return width


def _with_null_rows(present: Array, nulls: Array) -> tuple[Array, Array | None]:
    if len(present) == len(nulls):
        return present, None
    matrix = np.zeros((len(nulls), present.shape[1]), present.dtype)
    matrix[~nulls] = present
    return matrix, nulls


def as_queries(values: Any, dimension: int | None, what: str = "queries") -> Array:
    """Several vectors, none of them null, as an (m, d) matrix."""
    matrix, nulls = as_matrix(values, dimension, what)
    if nulls is not None:
        raise InputError(f"Row {np.argmax(nulls)} of the {what} is null. Give a vector in every row.")
    return matrix


def listed_texts(values: Any) -> list[str]:
    """The values if they are a sequence of texts, and otherwise an empty list."""
    if isinstance(values, str) or not (isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1):
        return []
    return list(values) if all(isinstance(each, str) for each in values) else []

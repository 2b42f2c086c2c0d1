"""An Arrow type for a column whose values have several types, as a key of a store with no schema may."""

import json
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import pandas


class MixedValues(pa.ExtensionType):
    """Each value is held as JSON text, and ``to_pylist`` gives it back with its own type.

    Arrow's union type would do that too, but neither pandas nor Parquet accepts one.
    """

    def __init__(self) -> None:
        super().__init__(pa.string(), "lpmt.mixed_values")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> "MixedValues":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _MixedValue


class _MixedValue(pa.ExtensionScalar):
    def as_py(self, **options: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


def mixed_array(values: list[Any]) -> pa.Array:
    texts = [None if value is None else json.dumps(value, default=str) for value in values]
    return pa.ExtensionArray.from_storage(MixedValues(), pa.array(texts, pa.string()))


def data_frame(table: pa.Table) -> "pandas.DataFrame":
    """``table.to_pandas()``, in which mixed values are themselves and not their JSON text."""
    import pandas

    frame = table.to_pandas()
    for field in table.schema:
        if isinstance(field.type, MixedValues):
            frame[field.name] = pandas.Series(table[field.name].to_pylist(), dtype=object)
    return frame

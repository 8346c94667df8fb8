"""From the tables and columns of other libraries to Arrow's, with their types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from typing import Any, Callable

import numpy as np
import pyarrow as pa

from .._errors import InvalidArgument


def library_of(value: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def _always(name: str) -> bool:
    return True


def as_table(data: Any, is_read: Callable[[str], bool] = _always) -> pa.Table | None:
    """None unless it has columns by name. The index of a pandas frame is no column."""
    libraries = library_of(data)
    if "polars" in libraries:
        data = data.collect() if hasattr(data, "collect") else data
        data = (data.to_frame() if hasattr(data, "to_frame") else data).to_arrow()
    elif "pandas" in libraries and hasattr(data, "iloc"):
        frame = data.to_frame() if data.ndim == 1 else data
        return table_of(list(frame.items()), is_read)
    elif isinstance(data, Mapping):
        if all(map(_is_single, data.values())):
            data = {name: [value] for name, value in data.items()}
        return table_of(list(data.items()), is_read)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        return table_of([(name, data[name]) for name in data.dtype.names])
    elif isinstance(data, (pa.Array, pa.ChunkedArray)):
        return table_of([("0", data)])
    elif "pyarrow" in libraries and hasattr(data, "to_table"):
        data = data.to_table()
    if not hasattr(data, "__arrow_c_stream__"):
        return None
    table = data if isinstance(data, pa.Table) else pa.table(data)
    # pandas stores an index without a name as such a column.
    named = zip(table.column_names, table.columns)
    return table_of([item for item in named if not item[0].startswith("__index_level_")])


def table_of(columns: list[tuple[Any, Any]], is_read: Callable[[str], bool] = _always) -> pa.Table:
    """A column that is not read may hold anything."""
    names = [str(name) for name, _ in columns]
    arrays = []
    for name, (_, values) in zip(names, columns):
        try:
            arrays.append(as_column(values, f"column '{name}'"))
        except InvalidArgument:
            if is_read(name) or _is_single(values):
                raise
            arrays.append(pa.nulls(len(values), pa.string()))
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidArgument(f"the table has {count} columns named '{name}'")
    for name, array in zip(names, arrays):
        if len(array) != len(arrays[0]):
            raise InvalidArgument(
                f"column '{name}' has {len(array)} rows, and '{names[0]}' has {len(arrays[0])}",
                "shape_mismatch",
            )
    return pa.table(arrays, names=names)


def _is_single(value: object) -> bool:
    return isinstance(value, (str, bytes)) or not isinstance(value, (Iterable, Sized))


def as_column(values: Any, what: str) -> pa.ChunkedArray:
    if _is_single(values) and not hasattr(values, "shape"):
        raise InvalidArgument(f"{what} must have a value for each row, and not be {values!r:.60}")
    try:
        column = _converted(values)
    except (pa.ArrowException, TypeError, ValueError) as cause:
        raise InvalidArgument(f"can't use {what}: {cause}") from None
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if str(column.type) == "string_view":  # each slice of it would be written with all its text
        return column.cast(pa.large_string())
    return column.unify_dictionaries() if pa.types.is_dictionary(column.type) else column


def _converted(values: Any) -> Any:
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return values
    libraries = library_of(values)
    if "polars" in libraries:
        return values.to_arrow()
    if "pandas" in libraries and str(values.dtype).startswith("Sparse"):
        values = np.asarray(values)
    elif "pandas" not in libraries and hasattr(values, "__array__"):
        values = np.asanyarray(values)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        items = _converted(values.reshape(-1))
        return pa.FixedSizeListArray.from_arrays(items, values.shape[1])
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return _as_text(values)
    # Such as the intervals of pandas.cut, periods and UUIDs.
    return _as_text(values) if isinstance(leaf_type(column.type), pa.BaseExtensionType) else column


def _as_text(values: Any) -> pa.Array:
    """Of a column that mixes types, such as numbers and words."""
    items = list(values)
    for item in items:
        if isinstance(item, (list, dict, np.ndarray)):
            raise TypeError(f"its values don't have one type; one is {item!r:.60}")
    return pa.array([None if _is_missing(item) else str(item) for item in items], pa.large_string())


def _is_missing(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """Of the values in dictionaries and lists."""
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return kind


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def dtype_of(kind: pa.DataType) -> str:
    """The name of NumPy's nearest type, or "str"."""
    kind = leaf_type(kind)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return str(kind)
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_timestamp(kind):
        return f"datetime64[{kind.unit}]"
    return "datetime64[D]" if pa.types.is_date(kind) else "str"

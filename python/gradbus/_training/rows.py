"""Writes tables, arrays and sparse matrices, with their labels and weights, as Arrow files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from .._convert import Array
from .._errors import InvalidArgument
from .columns import as_column, as_table, dtype_of, is_number, leaf_type, library_of, table_of
from .layout import Layout

_BATCH_BYTES = 8 << 20
_FEWEST_ROWS, _MOST_ROWS = 256, 65_536
_EDGE_COLUMNS = ["source", "target", "weight"]


def write_rows(
    path: str, data: Any, labels: Any, weights: Any, layout: Layout, regresses: bool
) -> bool:
    """Records in `layout` what it has settled. Returns whether the columns had names."""
    table = as_table(data, layout.is_read)
    rows = _as_rows(data) if table is None else table
    is_named = isinstance(rows, pa.Table)
    count = rows.shape[0]
    label = None if labels is None else _one_for_each_row(labels, "labels", count)
    weight = None if weights is None else _one_for_each_row(weights, "weights", count)
    if layout.sparse is None:
        layout.sparse = _is_sparse(rows)
    if layout.sparse and not is_named:
        _write_sparse(path, rows, label, weight, layout, regresses)
        return False

    names = rows.column_names if is_named else layout.names_for(rows.shape[1], label is not None)
    added = {}
    if label is not None:
        layout.label = layout.label or _label_name(labels, label, names, rows)
        added[layout.label] = label
    if weight is not None:
        layout.weight = layout.weight or _unused("weight", [*names, *added])
        added[layout.weight] = weight
    if layout.label in added or (is_named and layout.label in names and label is None):
        _check_classes(rows[layout.label] if label is None else label)
    order = list(dict.fromkeys([*names, *added]))
    if not is_named and set(order) <= set(layout.columns):  # it may have to be matched by position
        order = [name for name in layout.columns if name in names or name in added]
    layout.columns = layout.columns or order
    blocks = [rows] if is_named else _dense_blocks(rows, names)
    _write(path, _joined(blocks, added, order))
    return is_named


def write_edges(path: str, data: Any, weights: Any) -> None:
    table = as_table(data)
    if table is None and _is_sparse(data):
        entries = data.tocoo()
        table = table_of(list(zip(_EDGE_COLUMNS, (entries.row, entries.col, entries.data * 1.0))))
    elif table is None:
        edges = _as_rows(data)
        if isinstance(edges, np.ndarray) and edges.shape[1] not in (2, 3):
            raise InvalidArgument(
                f"an edge is two nodes and perhaps a weight, but these have {edges.shape[1]} values"
            )
        table = (
            edges if isinstance(edges, pa.Table) else table_of(list(zip(_EDGE_COLUMNS, edges.T)))
        )
    if weights is not None:
        added = {"weight": _one_for_each_row(weights, "weights", len(table))}
        table = next(_joined([table], added, list(dict.fromkeys([*table.column_names, *added]))))
    _write(path, [table])


def write_text_table(path: str, data: Any) -> bool:
    """False if it is no table."""
    table = as_table(data)
    if table is not None:
        _write(path, [table])
    return table is not None


def column_dtypes(path: str) -> dict[str, str]:
    with pa.ipc.open_file(path) as file:
        return {field.name: dtype_of(field.type) for field in file.schema}


def _is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")


def _as_rows(data: Any) -> Any:
    """A CSR matrix, an array with two axes, or the table of a list of dictionaries."""
    if _is_sparse(data):
        array = data.tocsr()
    elif hasattr(data, "__array__"):
        array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    elif isinstance(data, Iterable):
        items = list(data)
        if items and all(isinstance(item, Mapping) for item in items):
            names = dict.fromkeys(name for item in items for name in item)
            return table_of([(name, [item.get(name) for item in items]) for name in names])
        array = np.array(items, object)
    else:
        raise InvalidArgument(f"data must be a path, a table or an array, not {data!r:.60}")
    if array.ndim < 2:
        raise InvalidArgument(
            f"data must have rows of one length, but its shape is {array.shape}", "shape_mismatch"
        )
    return array.reshape(len(array), int(np.prod(array.shape[1:]))) if array.ndim > 2 else array


def _one_for_each_row(values: Any, what: str, rows: int) -> pa.ChunkedArray:
    if isinstance(values, float) and what == "weights":
        values = np.full(rows, values)
    shape = list(getattr(values, "shape", ()))
    if len(shape) == 2 and shape[1] == 1:
        table = as_table(values)
        values = np.asarray(values)[:, 0] if table is None else table.column(0)
    elif len(shape) > 1:
        raise InvalidArgument(
            f"{what} must be one column, not of shape {tuple(shape)}", "shape_mismatch"
        )
    column = as_column(values, f"the {what}")
    if len(column) != rows:
        raise InvalidArgument(f"there are {len(column)} {what} for {rows} rows", "shape_mismatch")
    return column


def _label_name(given: Any, label: pa.ChunkedArray, names: list[str], rows: Any) -> str:
    """Labels that were taken from the table must not stay in it as a feature."""
    own = None
    if library_of(given) & {"pandas", "polars"}:
        own = given.columns[0] if len(given.shape) == 2 else getattr(given, "name", None)
    name = "label" if own is None or own == "" else str(own)
    if isinstance(rows, pa.Table) and name in names and rows[name].equals(label):
        return name
    return _unused(name, names)


def _check_classes(label: pa.ChunkedArray) -> None:
    """The trainers take texts that spell one number for one class, as befits a CSV file."""
    if dtype_of(label.type) != "str" or pa.types.is_nested(label.type):
        return
    spellings: dict[Decimal, str] = {}
    for text in label.unique().drop_null().to_pylist():
        with suppress(ArithmeticError, TypeError, ValueError):
            if (first := spellings.setdefault(Decimal(text), text)) != text:
                break
    else:
        return
    raise InvalidArgument(
        f"the labels {first!r} and {text!r} spell the same number, so they would be one class; "
        "rename one, or give the labels as numbers"
    )


def _unused(name: str, names: list[str]) -> str:
    while name in names:
        name += "_"
    return name


def _batch_rows(row_bytes: float) -> int:
    return int(np.clip(_BATCH_BYTES / max(row_bytes, 1), _FEWEST_ROWS, _MOST_ROWS))


def _dense_blocks(array: Any, names: list[str]) -> Iterator[pa.Table]:
    if array.dtype.kind not in "biuf" or np.ma.isMaskedArray(array):
        yield table_of(list(zip(names, array.T)))
        return
    step = _batch_rows(array.shape[1] * array.dtype.itemsize)
    for first in range(0, max(array.shape[0], 1), step):
        block = array[first : first + step]
        columns = np.ascontiguousarray((block.toarray() if _is_sparse(block) else block).T)
        # One conversion for all the columns, since there may be thousands.
        flat = as_column(columns.reshape(-1), "the array").chunk(0)
        size = columns.shape[1]
        yield pa.table([flat.slice(i * size, size) for i in range(len(names))], names=names)


def _joined(
    blocks: Iterable[pa.Table], added: dict[str, pa.ChunkedArray], order: list[str]
) -> Iterator[pa.Table]:
    first = 0
    for block in blocks:
        columns = dict(zip(block.column_names, block.columns))
        columns.update({name: column.slice(first, len(block)) for name, column in added.items()})
        first += len(block)
        yield pa.table([columns[name] for name in order], names=order)


def _write(path: str, tables: Iterable[pa.Table]) -> None:
    rest = iter(tables)
    table = next(rest)
    options = pa.ipc.IpcWriteOptions(unify_dictionaries=True)
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        while table is not None:
            writer.write_table(table, _batch_rows(table.nbytes / max(len(table), 1)))
            table = next(rest, None)


def _write_sparse(
    path: str,
    rows: Any,
    label: pa.ChunkedArray | None,
    weight: pa.ChunkedArray | None,
    layout: Layout,
    regresses: bool,
) -> None:
    layout.width = layout.width or rows.shape[1]
    if rows.shape[1] != layout.width:
        raise InvalidArgument(
            f"the matrix has {rows.shape[1]} columns, and the model {layout.width}",
            "shape_mismatch",
        )
    if _is_sparse(rows):
        starts, indices, values = rows.indptr, rows.indices, rows.data
    else:
        values, starts, indices = _compressed(rows)
    columns = {
        "indices": pa.LargeListArray.from_arrays(starts, indices),
        "values": pa.LargeListArray.from_arrays(starts, as_column(values, "the matrix").chunk(0)),
    }
    if label is not None:
        layout.label_dtype = layout.label_dtype or dtype_of(label.type)
        label = label.cast(leaf_type(label.type))
        columns["label"] = label if regresses else _as_numbers(label, layout)
    if weight is not None:
        columns["weight"] = weight
    _write(path, [pa.table(columns, metadata={"gradbus:sparse": ""})])


def _compressed(dense: Array) -> tuple[Array, Array, Array]:
    try:
        dense = dense if dense.dtype.kind in "biuf" else dense.astype(float)
    except (TypeError, ValueError) as cause:
        raise InvalidArgument(f"a model of sparse rows takes only numbers: {cause}") from None
    rows, indices = np.nonzero(dense)
    return dense[rows, indices], np.searchsorted(rows, np.arange(len(dense) + 1)), indices.copy()


def _as_numbers(label: pa.ChunkedArray, layout: Layout) -> Any:
    """Two classes become 0 and 1, unless they are numbers that the command keeps as they are."""
    if label.null_count:
        raise InvalidArgument(f"{label.null_count} of the labels are missing")
    if layout.coded_labels is None:
        numeric = is_number(label.type) or pa.types.is_boolean(label.type)
        classes = sorted(label.unique().to_pylist())
        if numeric and (len(classes) != 2 or -1 not in classes):
            return label
        if len(classes) != 2:
            raise InvalidArgument(
                f"the labels of sparse rows must have 2 classes, not {len(classes)}"
            )
        layout.coded_labels = classes if numeric else [str(value) for value in classes]
    encoded = label.combine_chunks().dictionary_encode()
    codes = [layout.code_of(value) for value in encoded.dictionary.to_pylist()]
    return np.array(codes, np.int8)[encoded.indices.to_numpy()]

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._batch import Demand
from ._connection import Connection, Future
from ._convert import KEY, Array, as_keys, as_numbers, as_values, wire_dtype
from ._errors import InvalidArgument
from ._layout import PIECE_BYTES, Columns, Layout, Piece, Share
from ._placement import Placement
from ._reservations import MOST_CLAIMED, cost_of_cells
from ._wire import Fields, Request

# A wider sparse row is not read or written without a list of columns.
_MOST_EXPANDED = 1 << 24


class Entries(NamedTuple):
    """What a sparse row stores, in column order, and the value of every other column."""

    cols: Array
    values: Array
    default: int | float


class _Cells(NamedTuple):
    rows: Array
    cols: Columns
    shape: tuple[int, ...]  # as the caller sees it: a single row or column has no axis


class Matrix:
    """A handle to a matrix on the shards. It follows the matrix through a rename.

    `rows` is one row or a list of them. `cols` is one column or a list of them, by default all.
    Values have an axis for each list. A write also takes one number for all its cells.
    """

    def __init__(self, connection: Connection, description: Fields) -> None:
        self._connection = connection
        self._placement = Placement(connection, description)
        self._id: int = description["object"]
        self.name: str = description["name"]
        self.dtype = wire_dtype(description["dtype"])
        self.sparse: bool = description["sparse"]
        self.rows: int = description["rows"]
        self.cols: int | None = description.get("cols")

    def __repr__(self) -> str:
        kind = "sparse" if self.sparse else "dense"
        shape = f"{self.rows} x {self.cols or '2^64'}"
        return f"<gradbus.Matrix {self.name!r}: {shape}, {kind} {self.dtype.name}>"

    def get(self, rows: ArrayLike | None = None, cols: ArrayLike | None = None) -> Array:
        """Reads cells into a new array. Without `rows`, it reads every row."""
        return self._get(rows, cols, pipelined=False).result()

    def set(self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None) -> None:
        """Overwrites cells. Of a cell that is named twice, the last value stays."""
        self._write("set", rows, values, cols, pipelined=False).result()

    def increment(self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None) -> None:
        """Adds to cells. A cell that is named twice counts twice."""
        self._write("increment", rows, values, cols, pipelined=False).result()

    def max_a(self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None) -> None:
        """Raises each cell to its value, if it is lower."""
        self._write("max_a", rows, values, cols, pipelined=False).result()

    def min_a(self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None) -> None:
        """Lowers each cell to its value, if it is higher."""
        self._write("min_a", rows, values, cols, pipelined=False).result()

    def psf(self, function: str, *args: Any, seed: int | None = None) -> Any:
        """Runs a function on the shards. Returns None, a number, an array or a dict of arrays."""
        return self._psf(function, args, seed, pipelined=False).result()

    def get_async(
        self, rows: ArrayLike | None = None, cols: ArrayLike | None = None
    ) -> Future[Array]:
        return self._get(rows, cols, pipelined=True)

    def set_async(
        self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None
    ) -> Future[None]:
        return self._write("set", rows, values, cols, pipelined=True)

    def increment_async(
        self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None
    ) -> Future[None]:
        return self._write("increment", rows, values, cols, pipelined=True)

    def max_a_async(
        self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None
    ) -> Future[None]:
        return self._write("max_a", rows, values, cols, pipelined=True)

    def min_a_async(
        self, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None = None
    ) -> Future[None]:
        return self._write("min_a", rows, values, cols, pipelined=True)

    def psf_async(self, function: str, *args: Any, seed: int | None = None) -> Future[Any]:
        return self._psf(function, args, seed, pipelined=True)

    def entries(self, row: int) -> Entries:
        """Reads all that a row of a sparse matrix stores."""
        index = _indices(row, self.rows, "row")
        if not self.sparse or index.ndim:
            raise InvalidArgument("entries reads one row of a sparse matrix")
        return self._placement.read(functools.partial(self._entries, int(index)))

    def _entries(self, row: int, layout: Layout) -> Entries:
        pages: list[Fields] = []
        cursors = dict.fromkeys(layout.shards, 0)
        while cursors:
            latest = self._next_pages(layout, row, cursors)
            pages += latest.values()
            cursors = {shard: page["cursor"] for shard, page in latest.items() if "cursor" in page}
        cols = np.concatenate([page["cols"] for page in pages])
        values = np.concatenate([page["values"] for page in pages])
        order = np.argsort(cols)
        return Entries(cols[order], values[order], pages[0]["default"])

    def _next_pages(self, layout: Layout, row: int, cursors: dict[int, int]) -> dict[int, Fields]:
        limit = PIECE_BYTES // (KEY.itemsize + self.dtype.itemsize)
        pages: dict[int, Fields] = {shard: {} for shard in cursors}

        def request(shard: int) -> tuple[int, Request]:
            fields = {**layout.address, "row": row, "cursor": cursors[shard], "limit": limit}
            take = pages[shard].update
            return shard, Request("entries", fields, on_reply=take, reply_bytes=PIECE_BYTES)

        return self._connection.start(map(request, cursors), lambda: pages).result()

    def _cells(self, rows: ArrayLike, cols: ArrayLike | None) -> _Cells:
        row_list = _indices(rows, self.rows, "row")
        if cols is None:
            if self.cols is None or (self.sparse and self.cols > _MOST_EXPANDED):
                raise InvalidArgument(
                    f"a sparse matrix of over {_MOST_EXPANDED} columns needs cols=[...]; "
                    "entries(row) reads what a row stores"
                )
            cols = range(self.cols)
        if isinstance(cols, range) and self._is_dense_run(cols):
            return _Cells(row_list.ravel(), cols, (*row_list.shape, len(cols)))
        col_list = _indices(cols, self.cols, "column")
        return _Cells(row_list.ravel(), col_list.ravel(), row_list.shape + col_list.shape)

    def _is_dense_run(self, cols: range) -> bool:
        inside = cols.start >= 0 and cols.stop <= (self.cols or 0)
        return inside and cols.step == 1 and not self.sparse

    def _get(
        self, rows: ArrayLike | None, cols: ArrayLike | None, pipelined: bool
    ) -> Future[Array]:
        cells = self._cells(np.arange(self.rows) if rows is None else rows, cols)
        block = np.empty((len(cells.rows), len(cells.cols)), self.dtype)

        def gather(piece: Piece, reply: Fields) -> None:
            block[piece.place] = reply["values"].reshape(piece.shape)

        def request(piece: Piece) -> tuple[int, Request]:
            size = piece.shape[0] * piece.shape[1] * block.itemsize
            take = functools.partial(gather, piece)
            return piece.shard, Request("get", piece.fields, on_reply=take, reply_bytes=size)

        layout = self._placement.layout
        shares = layout.shares(cells.cols)
        requests = map(request, layout.pieces(cells.rows, shares, block.itemsize))
        result = block.reshape(cells.shape)
        return self._connection.start(requests, lambda: result, pipelined)

    def _write(
        self, op: str, rows: ArrayLike, values: ArrayLike, cols: ArrayLike | None, pipelined: bool
    ) -> Future[None]:
        cells = self._cells(rows, cols)
        block = _as_block(as_values(values, self.dtype, "values"), cells)

        def request(piece: Piece) -> tuple[int, Request]:
            share = np.ascontiguousarray(block[piece.place], self.dtype)
            return piece.shard, Request(op, {**piece.fields, "values": share}, changes=True)

        layout = self._placement.layout
        shares = layout.shares(cells.cols)
        pieces = layout.pieces(cells.rows, shares, self.dtype.itemsize)
        first = list(itertools.islice(pieces, 2))
        # A single message needs no reservation to be applied whole or not at all.
        demand = (
            self._demand(layout, cells.rows, shares) if self.sparse and len(first) > 1 else None
        )
        requests = map(request, itertools.chain(first, pieces))
        return self._connection.start(requests, lambda: None, pipelined, demand)

    def _demand(self, layout: Layout, rows: Array, shares: list[Share]) -> Demand:
        # The caller may reuse its arrays before a claim needs them.
        if len(layout.shards) == 1:
            shares = [shares[0]._replace(cols=np.array(shares[0].cols))]
        cost = {share.shard: cost_of_cells(len(rows), len(share.cols)) for share in shares}
        pieces = functools.partial(_claim_pieces, rows.copy(), shares)
        return Demand(layout.address, cost, pieces)

    def _psf(
        self, function: str, args: tuple[Any, ...], seed: int | None, pipelined: bool
    ) -> Future[Any]:
        connection = self._connection
        signature = connection.functions.get(function) or connection.list_functions().get(function)
        if not signature:
            raise InvalidArgument(f"there is no function {function!r}", "unknown_function")
        params = signature["args"]
        required = sum(not param.get("optional") for param in params)
        if not required <= len(args) <= len(params):
            names = ", ".join(param["name"] for param in params)
            raise InvalidArgument(f"{function}({names}) can't take {len(args)} arguments")
        encoded = [self._argument(function, param, arg) for param, arg in zip(params, args)]
        fields = {"name": self.name, "object": self._id, "function": function, "args": encoded}
        request = Request("psf", {**fields, "seed": seed}, changes="writes" in signature["flags"])
        return connection.start_one("commands", request, _psf_result, pipelined)

    def _argument(self, function: str, param: Fields, given: Any) -> object:
        """The merger checks single numbers. Lists become raw arrays of the type that it wants."""
        what = f"argument '{param['name']}' of {function}"
        arrays = {"vector": self.dtype.name, "uint32s": "uint32", "floats": "float32"}
        if param["kind"] == "rows":
            return as_keys(given, what).ravel()
        if param["kind"] in arrays:
            dtype = wire_dtype(arrays[param["kind"]])
            return as_values(given, dtype, what).astype(dtype, copy=False).ravel()
        if isinstance(given, str):
            return given
        number = as_numbers(given, what)
        if number.ndim:
            raise InvalidArgument(f"{what} must be one {param['kind']}, not a list")
        return number


def _claim_pieces(rows: Array, shares: list[Share], shard: int) -> list[Fields]:
    cols = next(share.cols for share in shares if share.shard == shard)
    width = min(len(cols), MOST_CLAIMED)
    height = MOST_CLAIMED // width
    return [
        {"rows": rows[top : top + height], "cols": cols[left : left + width]}
        for top in range(0, len(rows), height)
        for left in range(0, len(cols), width)
    ]


def _indices(given: ArrayLike, count: int | None, what: str) -> Array:
    indices = as_keys(given, f"{what}s")
    if indices.ndim > 1:
        raise InvalidArgument(f"{what}s must be one index or a flat list, not {indices.shape}")
    if count is not None and indices.size and int(indices.max()) >= count:
        index = int(indices[indices >= np.uint64(count)][0])
        index -= 2**64 if index >= 2**63 > count else 0
        raise InvalidArgument(f"{what} {index} is not in 0..{count - 1}", "out_of_range")
    return indices


def _as_block(values: Array, cells: _Cells) -> Array:
    shape = len(cells.rows), len(cells.cols)
    if values.ndim == 0:
        return np.broadcast_to(values, shape)
    if values.shape != cells.shape and (values.size or all(shape)):
        raise InvalidArgument(
            f"got values of shape {values.shape} for cells of shape {cells.shape}", "shape_mismatch"
        )
    return values.reshape(shape)


def _psf_result(reply: Fields) -> Any:
    def owned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: owned(item) for key, item in value.items()}
        return value.copy() if isinstance(value, np.ndarray) else value

    return owned(reply.get("result"))

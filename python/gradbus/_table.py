from __future__ import annotations

import copy
import functools
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Callable, Literal, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _changes, _layout, _nearest
from ._changes import Changes
from ._connection import Connection, Future
from ._convert import KEY, Array, as_values
from ._errors import Error, InvalidArgument
from ._ids import as_table_keys
from ._nearest import Neighbours
from ._placement import Placement
from ._scan import scan_pages
from ._table_calls import FLOAT, WIRES, Format, Part, Pull, messages, push_parts, write_parts
from ._wire import Fields, Request

T = TypeVar("T")

# The merger checks their values, but would ignore a misspelt name.
_SETTINGS = (
    *("optimizer", "lr", "l1", "l2", "weight_decay", "momentum", "eps", "lr_decay"),
    *("initial_accumulator_value", "alpha", "rho", "beta", "beta1", "beta2"),
    *("init", "init_scale", "seed", "admit_after", "max_candidates", "max_age", "max_keys"),
)


class Table:
    """A handle to a table on the shards: any 64-bit key has `dim` floats and optimizer state.

    `keys` are integers or strings, may have any shape, and may repeat. Values and gradients have
    one more axis, of `dim`. Handles to the same table are equal.
    """

    def __init__(self, connection: Connection, description: Fields, wire: str) -> None:
        self._connection = connection
        self._id: int = description["object"]
        self.name: str = description["name"]
        self.dim: int = description["dim"]
        self.wire = wire
        self._placement = Placement(connection, description)

    @property
    def _format(self) -> Format:
        return Format(self.name, self._placement.layout, self.dim, self.wire)

    def __repr__(self) -> str:
        return f"<gradbus.Table {self.name!r}: dim {self.dim}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._id)

    def __deepcopy__(self, _: object) -> Table:
        """Stays on the client, so that the calls of both handles keep their order."""
        return copy.copy(self)

    def __len__(self) -> int:
        return sum(reply["count"] for reply in self._ask_shards("count_keys", {}))

    def settings(self) -> dict[str, Any]:
        """The optimizer and every other setting as they are now, named as in `create_table`."""
        description = self._connection.ask("lookup", name=self.name, object=self._id)
        return {name: value for name, value in description.items() if name in _SETTINGS}

    def set_lr(self, lr: float) -> None:
        """Changes the learning rate of all clients' later pushes."""
        self._connection.change("commands", "set_lr", name=self.name, object=self._id, lr=lr)

    @overload
    def pull(
        self, keys: ArrayLike, *, create: bool = False, return_found: Literal[False] = False
    ) -> Array: ...
    @overload
    def pull(
        self, keys: ArrayLike, *, create: bool = False, return_found: Literal[True]
    ) -> tuple[Array, Array]: ...
    def pull(self, keys: ArrayLike, *, create: bool = False, return_found: bool = False) -> Any:
        """Reads rows into a new array. An absent key reads as its initial value.

        `create` adds such keys. `return_found` also returns whether each key was there before.
        """
        return self._pull(keys, create, return_found, pipelined=False).result()

    def push(self, keys: ArrayLike, gradients: ArrayLike, *, lr: float | None = None) -> None:
        """One step of the optimizer, on the sum of each key's gradients. `lr` is for it alone."""
        start_push(self._connection, [Push(self, keys, gradients, lr)], pipelined=False).result()

    def set(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Adds or overwrites keys. Of a key that is named twice, the last row stays."""
        self._set(keys, values, pipelined=False).result()

    def delete(self, keys: ArrayLike) -> None:
        """Removes those of the keys that are there, with their optimizer state."""
        self._delete(keys, pipelined=False).result()

    @overload
    def pull_async(
        self, keys: ArrayLike, *, create: bool = False, return_found: Literal[False] = False
    ) -> Future[Array]: ...
    @overload
    def pull_async(
        self, keys: ArrayLike, *, create: bool = False, return_found: Literal[True]
    ) -> Future[tuple[Array, Array]]: ...
    def pull_async(
        self, keys: ArrayLike, *, create: bool = False, return_found: bool = False
    ) -> Future[Any]:
        return self._pull(keys, create, return_found, pipelined=True)

    def push_async(
        self, keys: ArrayLike, gradients: ArrayLike, *, lr: float | None = None
    ) -> Future[None]:
        return start_push(self._connection, [Push(self, keys, gradients, lr)], pipelined=True)

    def set_async(self, keys: ArrayLike, values: ArrayLike) -> Future[None]:
        return self._set(keys, values, pipelined=True)

    def delete_async(self, keys: ArrayLike) -> Future[None]:
        return self._delete(keys, pipelined=True)

    def scan(self) -> Iterator[tuple[Array, Array]]:
        """Every key and its row, as pages of (keys, values) in no order."""
        for page in self._pages(state=False):
            if len(page["keys"]):
                yield page["keys"].copy(), page["values"].reshape(-1, self.dim).copy()

    def changes(
        self, since: str | None = None, *, keep: int = _changes.DEFAULT_KEEP_SECONDS
    ) -> Changes:
        """What has changed since the `cursor` of an earlier result, or else the whole table.

        The new cursor lasts for `keep` seconds. One that is too old raises `CursorExpired`.
        """
        if not isinstance(keep, int) or not 1 <= keep <= _changes.MAX_KEEP_SECONDS:
            raise InvalidArgument(f"keep must be 1 to {_changes.MAX_KEEP_SECONDS} whole seconds")
        table = _changes.table_word(self._connection.cluster.id or 0, self._id)
        fields = {"since": None if since is None else _changes.parse(since, table), "keep": keep}

        def read(layout: _layout.Layout) -> Changes:
            ask = functools.partial(self._ask_for_changes, {**layout.address, **fields})
            return _changes.read(ask, layout.shards, table, self.dim)

        for pause in (0.02 * attempt for attempt in range(50)):
            try:
                return self._placement.read(read)
            except Error as error:  # the parts of a cursor must all be of one map
                if error.code != "stale_map":
                    raise
            time.sleep(pause)
        raise Error(f"the shards of '{self.name}' kept changing while it was read", "stale_map")

    def nearest(
        self, vector: ArrayLike, k: int = 10, metric: str = "cosine", *, exclude: Any = ()
    ) -> Neighbours:
        """The `k` keys whose rows are most like `vector`, by "cosine" or "dot".

        `vector` may be a matrix of many. `exclude` has keys to leave out, or a list for each.
        """
        given = as_values(vector, FLOAT, "vector")
        many = given.ndim == 2
        found = []
        for fields in _nearest.requests(
            self._rows(given, given.shape[:many], "vector"), k, exclude
        ):
            replies = self._ask_shards("nearest", {**fields, "metric": metric})
            found += [_nearest.best(each, k) for each in zip(*(r["results"] for r in replies))]
        return _nearest.stacked(found) if many else found[0]

    def _identity(self) -> tuple[int | None, int]:
        return self._connection.cluster.id, self._id

    def _pages(self, state: bool) -> Iterator[Fields]:
        """The replies to `scan`, at least one from each shard."""
        limit = max(_layout.PIECE_BYTES // (KEY.itemsize + self.dim * FLOAT.itemsize), 1)
        return scan_pages(self._connection, self._placement, {"limit": limit, "state": state})

    def _ask_for_changes(self, common: Fields, own: dict[int, Fields]) -> dict[int, Fields]:
        pages: dict[int, Fields] = {shard: {} for shard in own}
        requests = [
            (shard, Request("changes", {**common, **fields}, on_reply=pages[shard].update))
            for shard, fields in own.items()
        ]
        return self._connection.start(requests, lambda: pages).result()

    def _ask_shards(self, op: str, fields: Fields) -> list[Fields]:
        def ask(layout: _layout.Layout) -> list[Fields]:
            replies: list[Fields] = []
            requests = [
                (shard, Request(op, {**layout.address, **fields}, on_reply=replies.append))
                for shard in layout.shards
            ]
            return self._connection.start(requests, lambda: replies).result()

        return self._placement.read(ask)

    def _rows(self, given: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
        """A row for each key of an array of this shape. It is copied only if it must be."""
        array = as_values(given, FLOAT, what)
        wanted = (*shape, self.dim)
        if array.ndim == 0 or not (array.size or all(shape)):
            array = np.full(wanted, array if array.size else 0, FLOAT)
        elif array.shape != wanted and (array.shape != shape or self.dim > 1):
            raise InvalidArgument(
                f"got {what} of shape {array.shape} where '{self.name}' needs {wanted}",
                "shape_mismatch",
            )
        return np.ascontiguousarray(array, FLOAT).reshape(-1, self.dim)

    def _pull(self, keys: ArrayLike, create: bool, found: bool, pipelined: bool) -> Future[Any]:
        def only(pulled: dict[Table, Any]) -> Any:
            return pulled[self]

        return start_pull(self._connection, {self: keys}, create, found, only, pipelined)

    def _set(self, keys: ArrayLike, values: ArrayLike, pipelined: bool) -> Future[None]:
        listed = as_table_keys(keys, "keys")
        rows = self._rows(values, listed.shape, "values")
        parts = write_parts(self._format, listed.flatten(), values=rows)
        return self._write("set_keys", parts, pipelined)

    def _delete(self, keys: ArrayLike, pipelined: bool) -> Future[None]:
        parts = write_parts(self._format, as_table_keys(keys, "keys").ravel())
        return self._write("delete_keys", parts, pipelined)

    def _write(self, op: str, parts: list[Part], pipelined: bool) -> Future[None]:
        requests, demand = messages(op, [parts], changes=True)
        return self._connection.start(requests, lambda: None, pipelined, demand)


class Push(NamedTuple):
    table: Table
    keys: ArrayLike
    gradients: ArrayLike
    lr: float | None


def check_settings(names: Iterable[str]) -> None:
    for name in names:
        if name not in _SETTINGS:
            raise InvalidArgument(f"a table has no setting {name!r}, only {', '.join(_SETTINGS)}")


def check_wire(wire: str) -> None:
    if wire not in WIRES:
        raise InvalidArgument(f"wire must be one of {', '.join(WIRES)}, not {wire!r}")


def start_pull(
    connection: Connection,
    keys: Mapping[Table, ArrayLike],
    create: bool,
    found: bool,
    value: Callable[[dict[Table, Any]], T],
    pipelined: bool,
) -> Future[T]:
    _check_tables(connection, keys)
    create, found = bool(create), bool(found)
    pulls = {
        table: Pull(table._format, as_table_keys(listed, "keys"), create, found)
        for table, listed in keys.items()
    }

    def pulled() -> T:
        if found:
            return value({table: (pull.values(), pull.found()) for table, pull in pulls.items()})
        return value({table: pull.values() for table, pull in pulls.items()})

    parts = [pull.parts for pull in pulls.values()]
    requests, demand = messages("pull", parts, changes=create, keep_found=create and found)
    return connection.start(requests, pulled, pipelined, demand)


def start_push(connection: Connection, pushes: Sequence[Push], pipelined: bool) -> Future[None]:
    """Checks every push before it sends any. Each is for another table."""
    _check_tables(connection, [push.table for push in pushes])
    parts = []
    for table, keys, gradients, lr in pushes:
        listed = as_table_keys(keys, "keys")
        rows = table._rows(gradients, listed.shape, "gradients")
        parts.append(push_parts(table._format, listed.flatten(), rows, lr))
    requests, demand = messages("push", parts, changes=True)
    return connection.start(requests, lambda: None, pipelined, demand)


def _check_tables(connection: Connection, tables: Collection[Table]) -> None:
    for table in tables:
        if not isinstance(table, Table) or table._connection.cluster.id != connection.cluster.id:
            raise InvalidArgument(f"{table!r} is not a table of this cluster")
    # A handle from before a resharding would have the others' messages refused too.
    if len(tables) > 1 and len({table._placement.layout.spread for table in tables}) > 1:
        for table in tables:
            table._placement.renew()

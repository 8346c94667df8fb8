"""Turns pulls and writes of one or more tables into messages to their shards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Callable, NamedTuple

import numpy as np

from ._batch import Demand
from ._convert import KEY, Array, wire_dtype
from ._errors import InvalidArgument
from ._layout import Layout
from ._reservations import MOST_CLAIMED, cost_of_keys
from ._wire import BFLOAT16, Fields, Request

FLOAT = np.dtype("<f4")
# How rows can travel, and the least magnitude that each type rounds to infinity.
WIRES = {"float32": np.inf, "float16": 65520.0, "bfloat16": 2.0**128 - 2.0**119}
_MOST_TABLES = 1024
# No message holds enough gradients below this for their sum to overflow.
_SAFE_TO_SUM = 2.0**100
# Twice what matrices use, since a push that has to be split must first be summed.
_PART_BYTES = 4 << 20
# Sorting keys to find repeats takes about as long as pulling rows of half this size.
_DIM_WORTH_SORTING = 48
_SAMPLED_KEYS = 1024


class Format(NamedTuple):
    """What it takes to address a table and to encode its rows."""

    name: str
    layout: Layout
    dim: int
    wire: str


class Part(NamedTuple):
    """Some keys of one table on one shard. Its fields are made when there is room to send them."""

    shard: int
    size: int
    table: Format
    keys: Array  # of the whole call; those of a change are not the caller's own array
    positions: Array  # of this part's keys among them
    fields: Callable[[], Fields]
    lr: float | None = None
    on_reply: Callable[[Fields], None] | None = None


class _Run(NamedTuple):
    shard: int
    positions: Array  # among the keys of the call
    last: bool  # on its shard


def _keys_a_message(table: Format) -> int:
    return max(_PART_BYTES // _key_bytes(table), 1)


def _key_bytes(table: Format) -> int:
    return KEY.itemsize + table.dim * FLOAT.itemsize


def _runs(table: Format, keys: Array) -> list[_Run]:
    """At least one for each shard, though it may be empty."""
    most = _keys_a_message(table)
    return [
        _Run(shard, positions[first : first + most], first + most >= len(positions))
        for shard, positions in zip(table.layout.shards, table.layout.split(keys))
        for first in range(0, max(len(positions), 1), most)
    ]


def _part(
    table: Format, keys: Array, run: _Run, rest: Callable[[Array], Fields], lr: float | None = None
) -> Part:
    def fields() -> Fields:
        return {**table.layout.address, "keys": keys.take(run.positions), **rest(run.positions)}

    size = len(run.positions) * _key_bytes(table)
    return Part(run.shard, size, table, keys, run.positions, fields, lr)


def _repeats_cost_much(table: Format, keys: Array) -> bool:
    if table.dim < _DIM_WORTH_SORTING or len(keys) < _SAMPLED_KEYS:
        return False
    sample = np.sort(keys[:: len(keys) // _SAMPLED_KEYS])
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) > len(sample) // 8)


class Pull:
    """The parts of one table's pull, and the arrays that their replies fill."""

    def __init__(self, table: Format, keys: Array, create: bool, found: bool) -> None:
        self._shape, self._dim = keys.shape, table.dim
        self._places: Array | None = None
        keys = keys.flatten() if create else keys.ravel()
        # A key in two messages would be sighted twice, and found by the second.
        if (create and len(keys) > _keys_a_message(table)) or _repeats_cost_much(table, keys):
            keys, self._places = np.unique(keys, return_inverse=True)
        runs = _runs(table, keys)
        self._values = np.empty((len(keys), table.dim), FLOAT)
        self._found = np.empty(len(keys) if found else 0, np.bool_)
        options = {"wire": table.wire, "create": create, "found": found}
        self.parts = [
            _part(table, keys, run, lambda _: options)._replace(
                on_reply=functools.partial(_gather, self._values, self._found, run.positions)
            )
            for run in runs
            if len(run.positions) or not len(keys)
        ]

    def values(self) -> Array:
        return self._as_asked(self._values).reshape(*self._shape, self._dim)

    def found(self) -> Array:
        return self._as_asked(self._found).reshape(self._shape)

    def _as_asked(self, array: Array) -> Array:
        return array if self._places is None else array.take(self._places, 0)


def _gather(values: Array, found: Array, positions: Array, reply: Fields) -> None:
    # Moving a row as one item is four times as fast as assigning to an index.
    row = np.dtype((np.void, values.shape[1] * FLOAT.itemsize))
    values.view(row).put(positions, _widened(reply["values"]).view(row))
    if "found" in reply:
        found[positions] = reply["found"]


def push_parts(table: Format, keys: Array, gradients: Array, lr: float | None) -> list[Part]:
    """Every shard gets a part, so that all count the step."""
    runs = _runs(table, keys)
    whole = all(run.last for run in runs)
    # A shard sums faster, so that is left to it wherever the outcome is the same.
    if not (whole and table.wire == "float32" and _all_below(gradients, _SAFE_TO_SUM)):
        keys, gradients = _summed(keys, gradients)
        _check_finite(table, keys, gradients)
        runs = _runs(table, keys)
    encoded = _narrowed(gradients, table.wire)

    def rest(more: bool, positions: Array) -> Fields:
        return {"gradients": encoded.take(positions, 0), "lr": lr, "more": more}

    return [_part(table, keys, run, functools.partial(rest, not run.last), lr) for run in runs]


def write_parts(table: Format, keys: Array, **columns: Array) -> list[Part]:
    """Of a set, whose `columns` have a row for each key, or without them of a delete."""

    def rest(positions: Array) -> Fields:
        return {name: rows.take(positions, 0) for name, rows in columns.items()}

    runs = [run for run in _runs(table, keys) if len(run.positions) or not len(keys)]
    return [_part(table, keys, run, rest) for run in runs]


def _summed(keys: Array, gradients: Array) -> tuple[Array, Array]:
    """Adds in the order given, as a shard would."""
    distinct, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    if len(distinct) == len(keys):
        return keys, gradients
    sums = gradients.take(firsts, 0)
    later = np.delete(np.arange(len(keys)), firsts)
    dim = gradients.shape[1]
    step = max(_PART_BYTES // (dim * KEY.itemsize), 1)
    for first in range(0, len(later), step):
        some = later[first : first + step]
        # NumPy has a fast path for flat indices only.
        cells = places[some, None] * dim + np.arange(dim)
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(sums.ravel(), cells.ravel(), gradients.take(some, 0).ravel())
    return distinct, sums


def _all_below(values: Array, limit: float) -> bool:
    return not values.size or bool(-limit < values.min() <= values.max() < limit)


def _check_finite(table: Format, keys: Array, gradients: Array) -> None:
    """The shards check too, but one's refusal would not undo the others' steps."""
    limit = WIRES[table.wire]
    if not _all_below(gradients, limit):
        key = keys[(np.abs(gradients) < limit).all(1).argmin()]
        raise InvalidArgument(
            f"the gradient of key {key} of '{table.name}' is not a finite {table.wire}"
        )


def _narrowed(gradients: Array, wire: str) -> Array:
    if wire != "bfloat16":
        return gradients.astype(wire_dtype(wire), copy=False)
    bits = gradients.view("<u4")
    rounded: Array = (bits + (np.uint32(0x7FFF) + (bits >> 16 & 1))) >> 16  # halves to even
    return rounded.astype("<u2").view(BFLOAT16)


def _widened(values: Array) -> Array:
    if values.dtype == BFLOAT16:
        values = np.left_shift(values.view("<u2"), 16, dtype="<u4").view(FLOAT)
    return values.astype(FLOAT, copy=False)


def messages(
    op: str, tables: Sequence[Sequence[Part]], changes: bool, keep_found: bool = False
) -> tuple[Iterator[tuple[int, Request]], Demand | None]:
    """The requests of a call, and the memory to reserve for them."""
    groups = _groups(tables)
    # A single message is applied whole or not at all.
    divided = changes and len(groups) > 1
    # What makes a shard refuse one table, such as its having been dropped, must make it refuse
    # every message. So each names all the tables, or else a claim checks them first.
    names_all = divided and 1 < len(tables) <= _MOST_TABLES
    blanks = [parts[0] for parts in tables] if names_all else []
    requests = (
        (group[0].shard, _message(op, group, blanks, changes, keep_found)) for group in groups
    )
    if not divided or op == "delete_keys":
        return requests, None
    return requests, _demand(tables)


def _groups(tables: Sequence[Sequence[Part]]) -> list[list[Part]]:
    """Parts of different tables share a message where they fit. The shards take turns."""
    if len(tables) == 1 and len({part.shard for part in tables[0]}) == len(tables[0]):
        return [[part] for part in tables[0]]
    queues: dict[int, list[list[Part]]] = {}
    room: dict[int, int] = {}
    for parts in tables:
        for part in parts:
            queue = queues.setdefault(part.shard, [])
            if not queue or part.size > room[part.shard] or len(queue[-1]) == _MOST_TABLES:
                queue.append([])
                room[part.shard] = _PART_BYTES
            queue[-1].append(part)
            room[part.shard] -= part.size
    return list(filter(None, itertools.chain(*itertools.zip_longest(*queues.values()))))


def _demand(tables: Sequence[Sequence[Part]]) -> Demand | None:
    cost: dict[int, int] = {}
    for part in itertools.chain(*tables):
        if len(part.positions) or len(tables) > _MOST_TABLES:
            cost[part.shard] = cost.get(part.shard, 0) + cost_of_keys(
                len(part.positions), part.table.dim
            )
    pieces = functools.partial(_claim_pieces, tables)
    address = tables[0][0].table.layout.address
    return Demand(address, cost, pieces, len(tables) > _MOST_TABLES) if cost else None


def _claim_pieces(tables: Sequence[Sequence[Part]], shard: int) -> list[Fields]:
    """A shard can tell exactly what a table's keys take only if they come together."""
    pieces: list[list[Fields]] = []
    room = 0
    for parts in tables:
        if not (own := [part.positions for part in parts if part.shard == shard]):
            continue
        keys = parts[0].keys.take(np.concatenate(own))
        for first in range(0, max(len(keys), 1), MOST_CLAIMED):
            some = keys[first : first + MOST_CLAIMED]
            if not pieces or len(some) > room or len(pieces[-1]) == _MOST_TABLES:
                pieces.append([])
                room = MOST_CLAIMED
            pieces[-1].append({**parts[0].table.layout.address, "keys": some})
            room -= len(some)
    return [{"tables": items} for items in pieces]


def _message(
    op: str, parts: list[Part], blanks: list[Part], changes: bool, keep_found: bool
) -> Request:
    takers = [part.on_reply for part in parts]

    def deliver(reply: Fields) -> None:
        for take, item in zip(takers, reply.get("tables", [reply])):
            if take:
                take(item)

    items = [part.fields() for part in parts]
    if len(parts) < len(blanks):
        named = {item["object"] for item in items}
        nothing = {"keys": (), "gradients": (), "more": True}
        items += [
            {**part.table.layout.address, **nothing, "lr": part.lr}
            for part in blanks
            if part.table.layout.address["object"] not in named
        ]
    fields = items[0] if len(items) == 1 else {"tables": items}
    request = Request(
        op,
        {**fields, "keep_found": True} if keep_found else fields,
        changes=changes,
        on_reply=deliver,
        reply_bytes=sum(part.size for part in parts if part.on_reply),
        adopt=True,
    )
    if op == "push" and parts[0].shard == 0:
        request.steps = frozenset(item["object"] for item in items if not item["more"])
    return request

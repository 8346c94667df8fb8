"""A table's whole state: reading it out, writing it back in place, and copying it on the shards."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _layout
from ._client import Client
from ._convert import KEY, Array
from ._table import Table
from ._table_calls import FLOAT, write_parts

AGE = np.dtype("<u4")
_BYTES_AT_ONCE = 8 << 20

# `keys`, and some of `values`, `state` and `ages`, with a row for each key.
Columns = dict[str, Array]


def step_of(table: Table) -> int:
    return int(max(reply["step"] for reply in table._ask_shards("count_keys", {})))


def set_step(table: Table, step: int) -> None:
    table._connection.change("commands", "set_step", name=table.name, object=table._id, step=step)


def state_width(table: Table) -> int:
    """How many floats of the optimizer's each key has."""
    return int(table._connection.ask("lookup", name=table.name, object=table._id)["state_width"])


def pages(table: Table) -> Iterator[Columns]:
    """There is at least one, which may be empty. Only a table that evicts has `ages`."""
    widths = {"values": table.dim, "state": state_width(table)}
    for page in table._pages(state=True):
        rows = {name: page[name].reshape(len(page["keys"]), n) for name, n in widths.items()}
        yield {name: page[name] for name in ("keys", "ages") if name in page} | rows


def write(table: Table, columns: Mapping[str, Array]) -> None:
    """Copies little at a time, since the columns may be mapped from a file."""
    row_bytes = sum(column[:1].nbytes for column in columns.values())
    count = max(_BYTES_AT_ONCE // max(row_bytes, 1), 1)
    for first in range(0, len(columns["keys"]), count):
        some = {name: column[first : first + count] for name, column in columns.items()}
        table._write("set_keys", write_parts(table._format, **some), pipelined=False).result()


def keys_beyond(table: Table, keys: Array) -> Array:
    """The table's keys that are not among these."""
    held = [np.empty(0, KEY), *(page for page, _ in table.scan())]
    return np.setdiff1d(np.concatenate(held), keys)


def clear_state(table: Table, keys: Array, age: int) -> None:
    """Gives keys the optimizer state of new ones."""
    start = table.settings().get("initial_accumulator_value", 0)
    state = np.broadcast_to(np.array(start, FLOAT), (len(keys), state_width(table)))
    write(table, {"keys": keys, "state": state, "ages": np.full(len(keys), age, AGE)})


def temporary_copy(table: Table) -> Table:
    """A table on the same cluster that lasts as long as its handles in this process."""
    fields: dict[str, Any] = {**table.settings(), "dim": table.dim, "step": step_of(table)}
    if fields["max_keys"]:  # so that each shard's share has room
        counts = np.zeros(len(table._format.layout.slots), KEY)
        for keys, _ in table.scan():
            np.add.at(counts, _layout.slots_of(keys), 1)
        fields["slot_keys"] = counts
    name = f"{table.name[:40]}.copy-{os.urandom(6).hex()}"
    connection = table._connection
    description = connection.change("commands", "create_table", name=name, **fields)
    copy = Client(connection)._open_table(description, table.wire)
    connection.drop_with(copy._placement, name, copy._id)  # copies of the handle share it
    for page in pages(table):
        write(copy, page)
    return copy

"""Which shard holds which columns, and how a block of cells is cut into messages."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Union

import numpy as np

from ._convert import KEY, Array
from ._wire import Fields

# A range of a dense matrix's columns, or any keys.
Columns = Union[range, Array]

PIECE_BYTES = 2 << 20
_SLOT_BITS = 10
# Up to here, a pass over the keys for each shard is faster than sorting them.
_FEW_SHARDS = 8


def slots_of(keys: Array) -> Array:
    """The slot of each key: (key + mix(key div 1024)) mod 1024, with SplitMix64's finaliser."""
    mixed: Array = keys >> np.uint64(_SLOT_BITS)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    mixed += keys
    mixed &= np.uint64((1 << _SLOT_BITS) - 1)
    return mixed.view(np.int64)


class Piece(NamedTuple):
    """The cells of one message, and where they are in the block of the whole call."""

    shard: int
    fields: Fields
    place: tuple[slice, slice | Array]
    shape: tuple[int, int]


class Share(NamedTuple):
    shard: int
    cols: Columns
    positions: Columns  # among the columns of the call


class Layout:
    def __init__(self, description: Fields) -> None:
        split = description["map"]
        self.shards: list[int] = split["shards"]
        self.version: int = split["version"]
        self.address = {"object": description["object"], "map_version": split["version"]}
        self._bounds: list[int] = split.get("bounds", [])
        self.slots = np.array(split.get("slots", []), np.uint8)
        self.spread = self.slots.tobytes()  # equal for all tables of a cluster, at any one time

    def shares(self, cols: Columns) -> list[Share]:
        """Of the shards that have any of the columns."""
        return [share for share in self._shares(cols) if len(share.cols)]

    def pieces(self, rows: Array, shares: list[Share], item_bytes: int) -> Iterator[Piece]:
        """The shards take turns, so that all have work. Each gets its cells in row-major order."""
        cuts = [self._cut(share, rows, item_bytes) for share in shares]
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*cuts)))

    def split(self, keys: Array) -> list[Array]:
        """For each of `shards`, the positions of its keys in rising order."""
        if len(self.shards) == 1:
            return [np.arange(len(keys))]
        parts = self._parts_of(keys)
        if len(self.shards) <= _FEW_SHARDS:
            return [(parts == part).nonzero()[0] for part in range(len(self.shards))]
        ends = np.bincount(parts, minlength=len(self.shards)).cumsum()
        return np.split(np.argsort(parts, kind="stable"), ends[:-1])

    def _shares(self, cols: Columns) -> Iterator[Share]:
        if isinstance(cols, range):
            for shard, first, end in zip(self.shards, self._bounds, self._bounds[1:]):
                held = range(max(first, cols.start), min(end, cols.stop))
                yield Share(shard, held, range(held.start - cols.start, held.stop - cols.start))
        elif len(self.shards) == 1:
            yield Share(self.shards[0], cols, range(len(cols)))
        else:
            for shard, positions in zip(self.shards, self.split(cols)):
                yield Share(shard, cols.take(positions), positions)

    def _parts_of(self, cols: Array) -> Array:
        if self._bounds:
            return np.array(self._bounds[1:], KEY).searchsorted(cols, "right").astype(np.uint8)
        return self.slots.take(slots_of(cols))

    def _cut(self, share: Share, rows: Array, item_bytes: int) -> Iterator[Piece]:
        column_bytes = item_bytes + (0 if isinstance(share.cols, range) else KEY.itemsize)
        width = min(len(share.cols), PIECE_BYTES // column_bytes)
        whole_rows = width == len(share.cols)
        height = max(PIECE_BYTES // (width * item_bytes + KEY.itemsize), 1) if whole_rows else 1
        for top in range(0, len(rows), height):
            band = slice(top, top + height)
            for left in range(0, len(share.cols), width):
                cols, at = share.cols[left : left + width], share.positions[left : left + width]
                fields: Fields = {**self.address, "rows": rows[band]}
                if isinstance(cols, range):
                    fields.update(start=cols.start, count=len(cols))
                else:
                    fields["cols"] = cols
                place = band, slice(at.start, at.stop) if isinstance(at, range) else at
                yield Piece(share.shard, fields, place, (len(fields["rows"]), len(cols)))

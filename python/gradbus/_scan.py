"""Goes through a table part by part. If the map changes meanwhile, it starts over and leaves out
the keys that it has given. So it does while a shard is tidying up after a move."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ._connection import Connection
from ._convert import KEY, Array
from ._errors import MOVED, Error
from ._layout import Layout, slots_of
from ._placement import Placement
from ._wire import Fields, Request


def scan_pages(connection: Connection, placement: Placement, fields: Fields) -> Iterator[Fields]:
    done = np.zeros(len(placement.layout.slots), np.bool_)  # the slots that were given whole
    given: Array | None = None  # the keys from other slots that may come again
    while True:
        layout = placement.layout
        lately = [np.empty(0, KEY)]
        try:
            for part, shard in enumerate(layout.shards):
                for page in _pages_of(connection, layout, shard, fields):
                    if given is not None:
                        _leave_out(page, done[slots_of(page["keys"])] | _among(page["keys"], given))
                    lately.append(page["keys"].copy())
                    if page.get("may_repeat"):
                        given = _merged(given, lately)
                        del lately[1:]
                    yield page
                done |= layout.slots == part
                del lately[1:]
            return
        except Error as error:
            if error.code != MOVED:
                raise
        given = _merged(given, lately)


def _merged(ordered: Array | None, more: list[Array]) -> Array:
    """A stable sort passes quickly over what is in order."""
    return np.sort(np.concatenate(more if ordered is None else [ordered, *more]), kind="stable")


def _pages_of(
    connection: Connection, layout: Layout, shard: int, fields: Fields
) -> Iterator[Fields]:
    page: Fields = {"cursor": None}
    while "cursor" in page:
        request = Request("scan", {**layout.address, **fields, "cursor": page["cursor"]})
        page = connection.start_one(shard, request, dict).result()
        yield page


def _among(keys: Array, ordered: Array) -> Array:
    found: Array = ordered.searchsorted(keys, "right") > ordered.searchsorted(keys)
    return found


def _leave_out(page: Fields, unwanted: Array) -> None:
    if not unwanted.any():
        return
    for name in page.keys() & {"keys", "values", "state", "ages"}:
        rows = page[name].reshape(len(unwanted), page[name].size // len(unwanted))
        page[name] = rows[~unwanted].ravel()

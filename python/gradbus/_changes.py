"""Following a table. protocol/cursor.c writes and reads the same cursors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Callable, NamedTuple

import numpy as np

from ._convert import KEY, Array
from ._errors import CursorExpired, Error, InvalidArgument
from ._wire import Fields

DEFAULT_KEEP_SECONDS = 3 * 86400
MAX_KEEP_SECONDS = 90 * 86400

_MASK = 2**64 - 1
_STEP = 0x9E3779B97F4A7C15


class Changes(NamedTuple):
    """The keys that were added or changed with their rows, and those that are gone, both sorted."""

    keys: Array
    values: Array
    deleted: Array
    cursor: str


def _mix(x: int) -> int:
    x &= _MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def table_word(cluster: int, table: int) -> int:
    return _mix(_mix(cluster) + table)


def _checksum(table: int, parts: Sequence[int]) -> int:
    digest = _mix(table + _STEP)
    for word in parts:
        digest = _mix(digest + _STEP + word)
    return digest & 0xFFFFFFFF


def _text(table: int, parts: Sequence[int]) -> str:
    shown = [word - parts[i - 1] if i % 3 == 2 else word for i, word in enumerate(parts)]
    return "c1" + "".join(f"-{word:x}" for word in (table, *shown, _checksum(table, parts)))


def parse(cursor: str, table: int) -> Array:
    """The field `since`: an era, a version and what was seen, for each shard."""
    if isinstance(cursor, str) and (later := re.match(r"c([2-9])-", cursor.strip())):
        message = f"the cursor has format version {later[1]}, and this release reads 1"
        raise InvalidArgument(message, "unsupported_version")
    if not isinstance(cursor, str) or not cursor.strip().startswith("c1-"):
        raise InvalidArgument(f"{cursor!r:.60} is not a cursor, which begins with c1-")
    if re.fullmatch(r"c1(-[0-9a-f]{1,16}){2}((-[0-9a-f]{1,16}){3})+", cursor.strip()):
        own, *shown, checksum = (int(word, 16) for word in cursor.strip().split("-")[1:])
        parts = [
            word + shown[i - 1] & _MASK if i % 3 == 2 else word for i, word in enumerate(shown)
        ]
        if checksum == _checksum(own, parts):
            if own != table:
                raise CursorExpired(
                    "the cursor is of another table, or this one has been restored or made anew"
                )
            return np.array(parts, KEY)
    raise InvalidArgument("the cursor is cut short or mistyped")


def read(
    ask: Callable[[dict[int, Fields]], dict[int, Fields]],
    shards: Sequence[int],
    table: int,
    dim: int,
) -> Changes:
    """`ask` sends each shard `changes` with these further fields, and gives its page."""
    pages: dict[int, list[Fields]] = {shard: [] for shard in shards}
    wanted: dict[int, Fields] = {shard: {} for shard in shards}
    while wanted:
        try:
            replies = ask(wanted)
        except Error as error:
            if error.code == CursorExpired.code:
                raise CursorExpired(str(error)) from None
            raise
        for shard, page in replies.items():
            pages[shard].append(page)
            if page["era"] != pages[shard][0]["era"]:  # it may have lost what earlier pages had
                raise Error(f"shard {shard} was restarted while its table was read", "stale_map")
        wanted = {s: {"place": page["place"]} for s, page in replies.items() if "place" in page}

    def joined(field: str) -> Array:
        return np.concatenate([page[field] for own in pages.values() for page in own])

    # A key that changes meanwhile may come twice, and its later row counts.
    keys, places = np.unique(joined("keys")[::-1], return_index=True)
    parts = [
        word
        for own in pages.values()
        for word in (own[0]["era"], own[0]["version"], own[-1]["version"])
    ]
    values = joined("values").reshape(-1, dim)[::-1][places]
    return Changes(keys, values, np.setdiff1d(joined("deleted"), keys), _text(table, parts))

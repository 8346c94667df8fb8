"""Cuts a search for neighbours into requests, and joins the shards' answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._convert import KEY, Array
from ._errors import InvalidArgument
from ._ids import as_table_keys
from ._wire import Fields

# A shard serves nobody else during a request.
_MOST_VECTORS, _MOST_KEYS = 32, 1 << 20


class Neighbours(NamedTuple):
    """The nearest keys, best first, and their scores. For many vectors, both have a row each."""

    keys: Array
    scores: Array


def requests(vectors: Array, k: int, exclude: Any) -> Iterator[Fields]:
    """`exclude` is ids for all the vectors, or a collection of ids for each."""
    each = _for_each(exclude, len(vectors))
    shared = _flat(exclude) if each is None else None
    count = int(np.clip(_MOST_KEYS // max(k, 1), 1, _MOST_VECTORS))
    for first in range(0, len(vectors), count):
        fields: Fields = {"vectors": vectors[first : first + count], "k": k, "exclude": shared}
        if each is not None:
            own = each[first : first + count]
            fields["exclude"] = np.concatenate(own)
            fields["exclude_counts"] = np.array([len(keys) for keys in own], KEY)
        yield fields


def best(results: Sequence[Fields], k: int) -> Neighbours:
    """Of each shard's result for one vector."""
    keys, scores = (np.concatenate([each[name] for each in results]) for name in Neighbours._fields)
    order = np.lexsort((keys, -scores))[:k]
    return Neighbours(keys[order], scores[order])


def stacked(rows: Sequence[Neighbours]) -> Neighbours:
    """A row that its exclusions left shorter ends in scores of -inf."""
    shape = len(rows), max((len(row.keys) for row in rows), default=0)
    found = Neighbours(np.zeros(shape, KEY), np.full(shape, -np.inf, np.float32))
    for keys, scores, row in zip(*found, rows):
        keys[: len(row.keys)], scores[: len(row.keys)] = row
    return found


def _is_collection(given: object) -> bool:
    return isinstance(given, (list, tuple, set, frozenset, range)) or np.ndim(given) > 0  # type: ignore[arg-type]


def _flat(ids: Any) -> Array:
    listed = list(ids) if isinstance(ids, (set, frozenset)) else ids
    return as_table_keys(listed, "exclude").ravel()


def _for_each(exclude: Any, count: int) -> list[Array] | None:
    if not _is_collection(exclude) or not _is_collection(next(iter(exclude), None)):
        return None
    if len(exclude) != count:
        raise InvalidArgument(
            f"exclude has {len(exclude)} lists, for {count} vectors", "shape_mismatch"
        )
    return [_flat(ids) for ids in exclude]

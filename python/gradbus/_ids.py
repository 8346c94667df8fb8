"""The keys of a table's ids, which are integers or strings."""

from __future__ import annotations

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from ._convert import KEY, Array, as_keys
from ._errors import InvalidArgument


def keys_of(ids: ArrayLike) -> Array:
    """The 64-bit keys that a table stores these ids under, in the same shape.

    An integer is its own key. That of a string is the XXH3 hash of its UTF-8.
    """
    return as_table_keys(ids, "ids")


def as_table_keys(given: ArrayLike, what: str) -> Array:
    try:
        if _has_text(given):
            # An array of NumPy's strings would turn numbers into text, and drop NULs at the end.
            items = np.array(given, object)
            hashes = map(xxhash.xxh3_64_intdigest, map(_utf8, items.flat))
            return np.fromiter(hashes, KEY, items.size).reshape(items.shape)
    except (TypeError, ValueError) as cause:
        raise InvalidArgument(f"{what}: {cause}") from None
    return as_keys(given, what)


def _has_text(given: object) -> bool:
    """Goes by the first id, so that a list of numbers is not read twice."""
    while isinstance(given, (list, tuple)) and given:
        given = given[0]
    if not isinstance(given, (str, bytes)) and hasattr(given, "__array__"):
        array = np.asarray(given)
        given = array.flat[0] if array.size and array.dtype.kind in "OSUT" else None
    return isinstance(given, (str, bytes))


def _utf8(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return item
    raise TypeError(f"{item!r} is among strings; give all strings or all integers")

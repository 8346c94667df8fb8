"""Checks what callers pass as numbers, so that no key or integer changes on its way."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._errors import InvalidArgument

Array = NDArray[Any]

KEY = np.dtype("<u8")


def wire_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype).newbyteorder("<")
    except TypeError as cause:
        raise InvalidArgument(f"{dtype!r} is not a dtype") from cause


def as_numbers(given: ArrayLike, what: str) -> Array:
    """Real numbers in any dtype. An array is not copied."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as cause:
        raise InvalidArgument(f"{what}: {cause}") from cause
    if array.dtype.kind == "O":
        for item in array.flat:
            if not isinstance(item, (numbers.Real, np.bool_)):
                raise InvalidArgument(f"{what}: {item!r} is not a real number")
    elif array.dtype.kind not in "biuf":
        raise InvalidArgument(f"{what} must be real numbers, not {array.dtype}")
    return array


def as_values(given: ArrayLike, dtype: np.dtype[Any], what: str) -> Array:
    """Numbers that `astype(dtype)` keeps exactly, or only rounds if that is a type of float."""
    if dtype.kind != "f":
        return _integers(given, dtype, what)
    array = as_numbers(given, what)
    try:
        return array.astype(dtype) if array.dtype.kind == "O" else array
    except OverflowError as cause:
        raise InvalidArgument(f"{what}: {cause}", "out_of_range") from cause


def as_keys(given: ArrayLike, what: str) -> Array:
    """Unsigned 64-bit keys. A negative one stands for the key with the same bits."""
    array = _integers(given, KEY, what)
    if array.dtype.kind == "b":
        raise InvalidArgument(f"{what} must be integers, not booleans")
    if array.dtype.kind == "O":
        return np.array([key % 2**64 for key in array.flat], KEY).reshape(array.shape)
    return (array.astype(np.int64) if array.dtype.kind == "f" else array).astype(KEY, copy=False)


def _integers(given: ArrayLike, dtype: np.dtype[Any], what: str) -> Array:
    array = as_numbers(given, what)
    if array.dtype == dtype or (array.dtype.kind in "iu" and dtype == KEY):
        return array
    # NumPy makes floats of a list that mixes signed and unsigned integers, or integers and floats.
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and not hasattr(given, "__array__")):
        items = [_integer(item, what) for item in np.array(given, object).flat]
        array = np.array(items, object).reshape(array.shape)
    elif array.dtype.kind == "f":
        _check_whole(array, what)
    least, room = (-(2**63), "64 bits") if dtype == KEY else (np.iinfo(dtype).min, dtype)
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not least <= extreme <= np.iinfo(dtype).max:
            raise InvalidArgument(f"{what}: {extreme} does not fit in {room}", "out_of_range")
    return array


def _integer(item: Any, what: str) -> int:
    if isinstance(item, float) and item.is_integer() and abs(item) < 2**53:
        return int(item)
    if isinstance(item, (float, np.floating, np.ndarray)):
        return int(_integers(np.asarray(item), KEY, what))
    if item != int(item):
        raise InvalidArgument(f"{what}: {item} is not an integer")
    return int(item)


def _check_whole(array: Array, what: str) -> None:
    bits = min(np.finfo(array.dtype).nmant + 1, 63)
    exact = (np.trunc(array) == array) & (np.abs(array) < 2.0**bits)
    if not exact.all():
        raise InvalidArgument(
            f"{what}: {array[~exact][0]} is not an exact integer; "
            f"a {array.dtype.name} must be whole and below 2^{bits} to count as one"
        )

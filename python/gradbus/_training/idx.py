"""Writes arrays of images as IDX files, which a network scales as images and reads fastest."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._convert import Array
from .._errors import InvalidArgument
from .layout import Layout

# The format's codes, from the narrowest type to the widest.
_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
_BLOCK_VALUES = 1 << 20


def are_images(data: object) -> bool:
    return isinstance(data, np.ndarray) and data.ndim > 2 and data.dtype.kind in "biuf"


def write_items(path: str, data: Any) -> None:
    data = data.toarray() if hasattr(data, "toarray") else data
    items = np.asarray(data if hasattr(data, "__array__") else list(data))
    if items.ndim < 2 or items.dtype.kind not in "biuf":
        raise InvalidArgument(
            "a model of images takes an array of numbers, with an item in each row"
        )
    _write(path, items)


def write_labels(path: str, given: Any, layout: Layout) -> None:
    labels = np.asarray(given)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        message = f"labels must be one column, not of shape {labels.shape}"
        raise InvalidArgument(message, "shape_mismatch")
    is_number = labels.dtype.kind in "biuf"
    layout.label_dtype = layout.label_dtype or (
        labels.dtype.name if is_number or labels.dtype.kind == "M" else "str"
    )
    if layout.coded_labels or not is_number:
        if not is_number and any(label is None or label != label for label in labels.tolist()):
            raise InvalidArgument("some of the labels are missing")
        classes, places = np.unique(labels.astype(str), return_inverse=True)
        layout.coded_labels = layout.coded_labels or classes.tolist()
        labels = np.array([layout.code_of(name) for name in classes.tolist()])[places]
    elif labels.dtype.kind == "f":
        labels = labels.astype(float)
    # Only labels of a type for integers are taken for classes.
    fits = labels.dtype.kind != "f" and np.array_equal(labels.astype(np.int32), labels)
    _write(path, labels.astype(np.int32) if fits else labels)


def _write(path: str, array: Array) -> None:
    dtype = next((name for name in _CODES if np.can_cast(array.dtype, name)), "f8")
    step = max(_BLOCK_VALUES * len(array) // max(array.size, 1), 1)
    with open(path, "xb") as file:
        file.write(
            bytes([0, 0, _CODES[dtype], array.ndim]) + np.array(array.shape, ">u4").tobytes()
        )
        for first in range(0, len(array), step):
            file.write(array[first : first + step].astype(f">{dtype}").tobytes())

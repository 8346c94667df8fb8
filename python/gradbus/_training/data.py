"""Gives the command whatever the user has as data: paths as they are, and the rest in files."""

from __future__ import annotations

import errno
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import Error, InvalidArgument
from .._folder import PrivateFolder
from .idx import are_images, write_items, write_labels
from .layout import Layout
from .model_file import file_error
from .sentences import write_sentences


@dataclass
class Handed:
    """Data that the command can read."""

    paths: list[str]
    keywords: dict[str, object] = field(default_factory=dict)  # that it needs for them
    dtypes: dict[str, str] = field(default_factory=dict)  # of the columns, if it was in memory
    lacks_label: bool = False  # it was an array, and came without labels

    def only_path(self, what: str) -> str:
        if len(self.paths) != 1:
            raise InvalidArgument(f"{what} takes one path, which may be a folder or a pattern")
        return self.paths[0]


def is_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def is_column_name(value: object) -> bool:
    return value is None or isinstance(value, (str, int, np.integer))


def as_path(value: Any) -> str:
    if not is_path(value):
        raise InvalidArgument(f"expected a path, not {value!r:.60}")
    return os.path.expanduser(os.fsdecode(value))


def _paths_or_data(data: Any) -> tuple[list[str] | None, Any]:
    """It may have to look at the first item of a generator, so it gives the data back."""
    if is_path(data):
        return [as_path(data)], data
    is_table = any(hasattr(type(data), name) for name in ("shape", "schema", "__array__"))
    if is_table or isinstance(data, Mapping) or not isinstance(data, Iterable):
        return None, data
    rest = iter(data)
    for first in rest:
        items = itertools.chain([first], rest)
        if not is_path(first):
            return None, items
        if isinstance(first, str) and len(first.split()) > 1 and not _may_be_path(first):
            raise InvalidArgument(
                f"a list of strings is a list of files, and there is no file {first!r:.60}; "
                "for text, pass lists of tokens, such as [line.split() for line in lines]"
            )
        return [as_path(item) for item in items], data
    raise InvalidArgument("the data is empty")


def _may_be_path(text: str) -> bool:
    return "://" in text.split()[0] or os.path.exists(os.path.dirname(text) or text) or "*" in text


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        # Others may come from the user's own generator.
        if isinstance(cause, Error) or cause.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise file_error("write", f"a copy of the data to {os.path.dirname(path)}", cause) from None


def hand_over_rows(
    folder: PrivateFolder,
    name: str,
    data: Any,
    labels: Any,
    weight: Any,
    layout: Layout,
    regresses: bool = False,
) -> Handed:
    """`data` may be a tuple of rows, labels and perhaps weights. `weight` may name a column."""
    if labels is None and _is_bundle(data):
        data, labels, weight = (*data, weight)[:3]
    paths, data = _paths_or_data([data.to_dict()] if layout.is_row(data) else data)
    weights: Any = None if is_column_name(weight) else weight
    keywords: dict[str, object] = {"weight": weight} if weights is None else {}
    if paths is not None:
        layout.idx = bool(layout.idx)
        if np.ndim(weights) > 0 or not (labels is None or is_path(labels)):
            raise InvalidArgument("a file's labels and weights must be columns of it")
        return Handed(paths, keywords | ({} if labels is None else {"labels": labels}))
    if is_path(labels):
        raise InvalidArgument(f"to name the column of labels, pass label={labels!r}")
    if layout.idx is None:
        layout.idx = are_images(data) and weight is None
    if layout.idx:
        return _hand_over_images(folder, name, data, labels, weight, layout)

    from .rows import column_dtypes, write_rows  # pyarrow is slow to load

    path = folder.file(f"{name}.arrow")
    with _writing(path):
        is_named = write_rows(path, data, labels, weights, layout, regresses)
    if not layout.sparse and weights is not None:
        keywords["weight"] = layout.weight
    if not layout.sparse and labels is not None:
        keywords["label"] = layout.label
    return Handed([path], keywords, column_dtypes(path), labels is None and not is_named)


def _hand_over_images(
    folder: PrivateFolder, name: str, data: Any, labels: Any, weight: Any, layout: Layout
) -> Handed:
    if weight is not None:
        raise InvalidArgument("a model of images that was trained without weights takes none")
    items, answers = folder.file(f"{name}.idx"), folder.file(f"{name}_labels.idx")
    with _writing(items):
        write_items(items, data)
        if labels is None:
            return Handed([items], lacks_label=True)
        write_labels(answers, labels, layout)
    return Handed([items], {"labels": answers})


def _is_bundle(data: object) -> bool:
    if not isinstance(data, tuple) or len(data) not in (2, 3) or is_path(data[0]):
        return False
    rows = data[0]
    if isinstance(rows, (list, tuple)):
        return len(rows) > 0 and isinstance(rows[0], (list, tuple, Mapping, np.ndarray))
    return getattr(rows, "ndim", 2) > 1


def hand_over_edges(folder: PrivateFolder, data: Any, weight: Any) -> Handed:
    paths, data = _paths_or_data(data)
    weights = None if is_column_name(weight) else weight
    if paths is not None and weights is not None:
        raise InvalidArgument("a file's weights must be a column of it")
    if paths is not None:
        return Handed(paths, {"weight": weight})

    from .rows import column_dtypes, write_edges

    path = folder.file("data.arrow")
    with _writing(path):
        write_edges(path, data, weights)
    return Handed([path], {"weight": weight if weights is None else "weight"}, column_dtypes(path))


def hand_over_text(folder: PrivateFolder, name: str, given: Any) -> Handed:
    paths, data = _paths_or_data(given)
    if paths is not None:
        return Handed(paths)
    if not isinstance(data, (itertools.chain, np.ndarray)):
        from .rows import column_dtypes, write_text_table

        path = folder.file(f"{name}.arrow")
        with _writing(path):
            if write_text_table(path, data):
                return Handed([path], dtypes=column_dtypes(path))
    if not isinstance(data, Iterable):
        raise InvalidArgument(f"data must be a path, a table or lists of tokens, not {data!r:.60}")
    path = folder.file(f"{name}.txt")
    with _writing(path):
        integers = write_sentences(given if type(given) is list else data, path)
    return Handed([path], {"format": "text"}, {"text": "int64" if integers else "str"})

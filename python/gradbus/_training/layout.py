"""What a model expects of its rows, and the types that its labels had in Python."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._convert import Array
from .._errors import InvalidArgument
from .._wire import Fields
from .model_file import ModelFile

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_FRACTION = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def are_integers(names: Sequence[str]) -> bool:
    return all(map(_INTEGER.fullmatch, names))


@dataclass
class Layout:
    """Handing over the training data fills it in, so that `valid` is handed over alike."""

    columns: list[str] = field(default_factory=list)
    label: str | None = None
    weight: str | None = None
    sparse: bool | None = None  # whether rows must be so, if that is settled
    idx: bool | None = False  # likewise, whether they are the items of an IDX file
    label_dtype: str | None = None
    # Sparse rows and IDX files have only numbers for labels, so their places stand for these.
    coded_labels: list[Any] | None = None
    ignored: list[str] = field(default_factory=list)
    width: int | None = None  # of the sparse matrix, which the trainers don't keep

    @staticmethod
    def of(file: ModelFile) -> Layout:
        columns = file.settings.get("columns", [])
        by_role = {column["role"]: column["name"] for column in columns}
        return Layout(
            [column["name"] for column in columns],
            by_role.get("label"),
            by_role.get("weight"),
            not columns and file.format == "gradbus.clicks",
            not columns and file.format == "gradbus.mlp",
            file.types.get("label_dtype"),
            file.types.get("coded_labels"),
            [column["name"] for column in columns if column["role"].startswith("ignored")],
            file.types.get("width"),
        )

    def types(self) -> Fields:
        return {"label_dtype": self.label_dtype, "coded_labels": self.coded_labels}

    def is_read(self, name: str) -> bool:
        return name not in self.ignored and (name in self.columns or not self.columns)

    def is_row(self, data: Any) -> bool:
        """Whether it is a pandas Series such as `frame.iloc[0]`, and not a column."""
        if not hasattr(data, "iloc") or data.ndim != 1 or str(data.name) in self.columns:
            return False
        return any(name in data.index for name in self.columns)

    def names_for(self, width: int, labelled: bool) -> list[str]:
        """An array's columns are the model's in order, or else are numbered as pandas does."""
        features = [name for name in self.columns if name not in (self.label, self.weight)]
        choices = [features]
        if not labelled:
            choices += [[name for name in self.columns if name != self.weight], self.columns]
        for names in choices:
            if len(names) == width:
                return names
        if features:
            raise InvalidArgument(
                f"the array has {width} columns, and the model {len(features)}", "shape_mismatch"
            )
        return [str(index) for index in range(width)]

    def code_of(self, label: object) -> int:
        known = self.coded_labels or []
        for code, value in enumerate(known):
            if value in (label, str(label)):
                return code
        raise InvalidArgument(f"the label {label!r} is none of the classes {known!r:.100}")

    def classes(self, names: Sequence[str]) -> Array:
        """The model has its classes as text."""
        values: Sequence[Any] = names
        if self.coded_labels and set(names) <= set(map(str, range(len(self.coded_labels)))):
            values = [str(self.coded_labels[int(name)]) for name in names]
        for dtype in self.label_dtype, _evident_dtype(values):
            with suppress(ValueError, TypeError, OverflowError):
                if dtype:
                    return _parsed(values, dtype)
        return _parsed(values, "str")


def _evident_dtype(names: Sequence[str]) -> str:
    if are_integers(names):
        return "int64"
    if all(name.lower() in ("true", "false") for name in names):
        return "bool"
    fractions = all(map(_FRACTION.fullmatch, names)) and any("." in name for name in names)
    return "float64" if fractions else "str"


def _parsed(names: Sequence[str], dtype: str) -> Array:
    if dtype == "str":
        return np.array(names, object)
    if dtype == "bool":
        return np.array([["false", "true", "0", "1"].index(n.lower()) % 2 for n in names], bool)
    return np.array([name.removesuffix("+00:00").removesuffix("Z") for name in names]).astype(dtype)

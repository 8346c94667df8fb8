"""Turns the arguments of `TrainedModel.recommend` into a run of `gradbus recommend`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._command import run_command
from .._errors import InvalidArgument
from .._flags import Flags
from .._folder import PrivateFolder
from .data import hand_over_rows, is_path
from .layout import Layout


def recommend(
    folder: PrivateFolder,
    model: str,
    layout: Layout,
    column: str,
    given: Any,
    flags: dict[str, Any],
) -> list[Any]:
    command = Flags("recommend")
    command.check(flags)
    if "queries" in flags:
        raise InvalidArgument("the queries come second, as in recommend('item', users)")
    given = given.to_dict() if layout.is_row(given) else given
    is_one = given is None or _is_one_query(given)
    pairs = []
    if is_one and given is not None and _needs_types(given, layout):
        given = [given]
    elif is_one and given is not None:
        pairs, given = _spelled(given), None
    tables = {
        "queries": None if given is None else _as_table(given),
        "candidates": _as_candidates(flags.get("candidates"), column),
        "seen": flags.get("seen"),
    }
    paths = {
        name: hand_over_rows(folder, name, table, None, None, layout).only_path(name)
        for name, table in tables.items()
        if table is not None
    }
    outcome = run_command(command, [model, column, *pairs], {**flags, **paths}, folder=folder)
    lists = [
        list(zip(found["values"], map(float, found["scores"])))
        for found in outcome.result["recommendations"]
    ]
    return lists[0] if is_one else lists


def _is_one_query(given: Any) -> bool:
    return isinstance(given, Mapping) and all(np.ndim(value) == 0 for value in given.values())


def _needs_types(query: Mapping[Any, Any], layout: Layout) -> bool:
    """Only the trainers know how they spell a date or a float. A wrong name goes as text, though,
    since a table's unknown columns raise no error."""
    is_plain = all(isinstance(value, (str, int, np.integer)) for value in query.values())
    return not is_plain and all(str(name) in layout.columns for name in query)


def _spelled(query: Mapping[Any, Any]) -> list[str]:
    return [f"{name}={'' if value is None else value}" for name, value in query.items()]


def _as_table(queries: Any) -> Any:
    """A dictionary may have single values beside its columns, which hold for every query."""
    if not is_path(queries) and np.isscalar(queries):
        raise InvalidArgument(f"a query names its column, as in {{'user': {queries!r:.40}}}")
    if not isinstance(queries, Mapping):
        return queries
    count = next(len(values) for values in queries.values() if np.ndim(values) > 0)
    return {name: own if np.ndim(own) else [own] * count for name, own in queries.items()}


def _as_candidates(candidates: Any, column: str) -> Any:
    """They may be a table, or just the values."""
    if isinstance(candidates, (set, frozenset, range)):
        candidates = list(candidates)
    if isinstance(candidates, (list, tuple)):
        is_plain = not any(isinstance(item, Mapping) for item in candidates)
    else:
        is_plain = len(getattr(candidates, "shape", ())) == 1
    return {column: candidates} if is_plain else candidates

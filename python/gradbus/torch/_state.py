"""What a table adds to the state_dict of a layer and of an optimizer, and how that is loaded.

All ranks may load the same state at once, so no step of loading undoes another rank's.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from .. import _table_state
from .._errors import Error, InvalidArgument
from .._table import Table
from ._rows import as_columns, gather

LAYER_ENTRIES = "keys", "weight", "ages", "settings", "_extra_state"
# These decide which keys exist and how they start. The others are the optimizer's.
_LAYER_SETTINGS = "init", "init_scale", "seed", "admit_after", "max_age", "max_keys"


def layer_state(table: Table) -> dict[str, torch.Tensor]:
    """Only tensors, as tools for a module's state expect."""
    rows = gather(table, "values")
    settings = {name: value for name, value in table.settings().items() if name in _LAYER_SETTINGS}
    text = torch.frombuffer(bytearray(json.dumps(settings).encode()), dtype=torch.uint8)
    return {"weight": rows.pop("values"), **rows, "settings": text}


def load_layer(table: Table, state: Mapping[str, torch.Tensor]) -> None:
    """The state of a torch.nn layer has only `weight`, whose rows are the keys from 0 on."""
    if "weight" not in state:
        _accept_without_rows(table, state["_extra_state"])
        return
    weight = state["weight"]
    keys = state.get("keys")
    columns = as_columns(
        keys=torch.arange(len(weight)) if keys is None else keys,
        values=weight,
        ages=state.get("ages"),
    )
    _check_shapes(table, columns, "values", table.dim)
    if "settings" in state:
        saved = json.loads(bytes(state["settings"].to(torch.uint8).tolist()))
        _compare_settings(table, saved)
    table.delete(_table_state.keys_beyond(table, columns["keys"]))
    _table_state.write(table, columns)
    if (lost := len(weight) - len(table)) > 0 and table.settings()["max_keys"]:
        raise Error(
            f"table '{table.name}' had room for all but {lost} of the keys, since each shard has "
            "only its share of max_keys; make the table with a larger max_keys",
            "limit_exceeded",
        )


def optimizer_state(table: Table) -> dict[str, Any]:
    left_out = {"lr", "max_candidates", *_LAYER_SETTINGS}
    settings = {name: value for name, value in table.settings().items() if name not in left_out}
    rows = gather(table, "state") if _table_state.state_width(table) else {}
    return {"step": _table_state.step_of(table), "settings": settings, **rows}


def check_optimizer(table: Table, state: Mapping[str, Any]) -> None:
    saved, own = state["settings"]["optimizer"], table.settings()["optimizer"]
    if saved != own:
        raise InvalidArgument(f"the state is of {saved}, and table '{table.name}' has {own}")
    if "keys" in state:
        _check_shapes(table, _state_columns(state), "state", _table_state.state_width(table))
    _compare_settings(table, state["settings"])


def load_optimizer(table: Table, state: Mapping[str, Any]) -> None:
    if "keys" in state:
        columns = _state_columns(state)
        # The layer's state will remove the others. Till then, they are the first to be evicted.
        oldest = int(columns["ages"].max(initial=0)) if "ages" in columns else 0
        age = oldest + (not table.settings()["max_age"])
        _table_state.clear_state(table, _table_state.keys_beyond(table, columns["keys"]), age)
        _table_state.write(table, columns)
    _table_state.set_step(table, state["step"])


def _state_columns(state: Mapping[str, Any]) -> _table_state.Columns:
    return as_columns(keys=state["keys"], state=state["state"], ages=state.get("ages"))


def _check_shapes(table: Table, columns: _table_state.Columns, name: str, width: int) -> None:
    count = columns["keys"].size
    for each, column in columns.items():
        wanted = (count, width) if each == name else (count,)
        if column.shape != wanted:
            raise InvalidArgument(
                f"the state has {each} of shape {column.shape}, where table '{table.name}' of dim "
                f"{table.dim} needs {wanted}",
                "shape_mismatch",
            )


def _compare_settings(table: Table, saved: Mapping[str, Any]) -> None:
    own = table.settings()
    if others := [f"{name}={value!r}" for name, value in saved.items() if own.get(name) != value]:
        warnings.warn(
            f"the state is of a table with {', '.join(others)}, unlike table '{table.name}', so "
            "training will not go on exactly as it would have",
            stacklevel=2,
        )


def _accept_without_rows(table: Table, summary: torch.Tensor) -> None:
    """Release 1.0.0 saved only the dim and a count of steps, and left the rows to a checkpoint."""
    if (dim := int(summary[0])) != table.dim:
        raise InvalidArgument(
            f"the state is of a layer of dim {dim}, and table '{table.name}' has dim {table.dim}",
            "shape_mismatch",
        )
    warnings.warn(
        f"the state is from gradbus 1.0.0 and has no rows, so table '{table.name}' stays as it is, "
        f"with {len(table)} keys; restore the checkpoint that was taken with it",
        stacklevel=2,
    )

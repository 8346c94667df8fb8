from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from ._connection import Connection, Future
from ._convert import Array, as_values, wire_dtype
from ._errors import InvalidArgument, NotFound, Timeout
from ._wire import Fields, Request


@dataclass(frozen=True, eq=False)
class ModelState:
    """A model as the merger had it when it answered."""

    converged: bool
    weights: list[Array]
    momentum: list[Array]
    merges: int
    reason: str | None  # why it converged: "error_rose", "merge_limit" or "validation_rose"
    window_mean: float | None  # the mean error of the last full window
    round: int | None  # a member's next round, if the model is bounded or synchronous


class Model:
    """A handle to a list of weight arrays that the merger averages updates into."""

    def __init__(self, connection: Connection, description: Fields) -> None:
        self._connection = connection
        self._id: int = description["object"]
        self.name: str = description["name"]
        self.dtype = wire_dtype(description["dtype"])
        self.mode: str = description["mode"]
        self.shapes = _read_shapes(description)

    def __repr__(self) -> str:
        return f"<gradbus.Model {self.name!r}: {self.dtype.name} {self.shapes}>"

    def get(self) -> ModelState:
        """Reads the model without counting a merge."""
        request = Request("lookup", {"name": self.name, "object": self._id, "contents": True})
        return self._connection.start_one("models", request, self._state).result()

    def join(self, worker: str | int) -> Member:
        """Takes part in the rounds. A worker that returns under its id goes on where it was."""
        return Member(self, str(worker))

    def merge(
        self,
        error: SupportsFloat,
        updates: Iterable[ArrayLike],
        momentum: Iterable[ArrayLike] | None = None,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> ModelState:
        """Adds updates / workers to the weights, and counts `error` towards convergence.

        `momentum` / workers replaces the model's. `metrics` go into the merge's event.
        """
        return self._merge(error, updates, momentum, metrics, pipelined=False).result()

    def merge_async(
        self,
        error: SupportsFloat,
        updates: Iterable[ArrayLike],
        momentum: Iterable[ArrayLike] | None = None,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> Future[ModelState]:
        return self._merge(error, updates, momentum, metrics, pipelined=True)

    def _merge(
        self,
        error: SupportsFloat,
        updates: Iterable[ArrayLike],
        momentum: Iterable[ArrayLike] | None,
        metrics: Mapping[str, SupportsFloat] | None,
        pipelined: bool,
        **member: object,
    ) -> Future[ModelState]:
        fields: Fields = {"name": self.name, "object": self._id, **member}
        fields["error"] = _real(error, "error")
        fields["updates"] = self._matching(updates, "updates")
        if momentum is not None:
            fields["momentum"] = self._matching(momentum, "momentum")
        if metrics:
            fields["metrics"] = {str(key): _real(value, key) for key, value in metrics.items()}
        reply_bytes = 2 * sum(array.nbytes for array in fields["updates"])
        request = Request("merge", fields, changes=True, reply_bytes=reply_bytes)
        return self._connection.start_one("models", request, self._state, pipelined=pipelined)

    def _matching(self, given: Iterable[ArrayLike], what: str) -> list[Array]:
        """The merger checks counts and sizes, but would take a transposed array."""
        arrays = as_arrays(given, self.dtype, what)
        for index, (array, shape) in enumerate(zip(arrays, self.shapes)):
            if array.shape != shape and len(shape) > 1:
                raise InvalidArgument(
                    f"{what}[{index}] has shape {array.shape}, and the model's {shape}",
                    "shape_mismatch",
                )
        return [array.ravel() for array in arrays]

    def _state(self, reply: Fields) -> ModelState:
        def shaped(key: str) -> list[Array]:
            arrays = reply.get(key, ())  # a merger keeps its own momentum to itself
            return [array.reshape(shape).copy() for array, shape in zip(arrays, self.shapes)]

        return ModelState(
            converged=reply["converged"],
            weights=shaped("weights"),
            momentum=shaped("momentum"),
            merges=reply["merges"],
            reason=reply.get("reason"),
            window_mean=reply.get("window_mean"),
            round=reply.get("round"),
        )


class Member:
    """One worker's place in a model's rounds. As a context manager, it leaves at the end."""

    def __init__(self, model: Model, worker: str) -> None:
        self._model = model
        self.worker = worker
        self.state = model._state(self._ask("join_model"))  # the latest that it has heard

    def __repr__(self) -> str:
        return f"<gradbus.Member {self.worker!r} of {self._model.name!r}>"

    def __enter__(self) -> Member:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After a timeout the merger is away, and will let this member expire.
        if kind is None or not issubclass(kind, Timeout):
            self.leave()

    def merge(
        self,
        error: SupportsFloat,
        updates: Iterable[ArrayLike],
        momentum: Iterable[ArrayLike] | None = None,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> ModelState:
        """Merges this round, and returns once the slowest member is near enough for the next."""
        self.state = self._model._merge(
            error, updates, momentum, metrics, False, worker=self.worker, round=self.state.round
        ).result()
        return self.state

    def leave(self) -> None:
        """Lets the others go on without this worker."""
        with suppress(NotFound):
            self._ask("leave_model")

    def _ask(self, op: str) -> Fields:
        model = self._model
        return model._connection.change(
            "models", op, name=model.name, object=model._id, worker=self.worker
        )


def as_arrays(given: Iterable[ArrayLike], dtype: np.dtype[Any], what: str) -> list[Array]:
    return [
        as_values(array, dtype, f"{what}[{index}]").astype(dtype, copy=False)
        for index, array in enumerate(given)
    ]


def shape_settings(arrays: list[Array]) -> Fields:
    """The merger knows only sizes, so shapes go into the model's settings: "784x256,256"."""
    return {"shapes": ",".join("x".join(map(str, array.shape)) for array in arrays)}


def _read_shapes(description: Fields) -> list[tuple[int, ...]]:
    """Flat, unless the settings have shapes that fit: any script may have written them."""
    sizes, text = description["sizes"], description.get("settings", {}).get("shapes")
    if isinstance(text, str) and re.fullmatch("[0-9x,]*", text):
        shapes = [tuple(int(n) for n in shape.split("x") if n) for shape in text.split(",")]
        if list(map(math.prod, shapes)) == sizes:
            return shapes
    return [(size,) for size in sizes]


def _real(given: SupportsFloat, what: str) -> float:
    try:
        return float(given)
    except (TypeError, ValueError, OverflowError) as cause:
        raise InvalidArgument(f"{what} must be a number, not {given!r}") from cause

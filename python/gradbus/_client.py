from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._command import run_command
from ._connection import Connection, Future
from ._convert import as_numbers, wire_dtype
from ._errors import InvalidArgument
from ._events import follow
from ._flags import Flags
from ._matrix import Matrix
from ._model import Model, as_arrays, shape_settings
from ._services import Services
from ._table import Push, Table, check_settings, check_wire, start_pull, start_push
from ._wire import Fields


class Client:
    """A cluster, from `connect` or `local`. Threads share it; other processes get a copy."""

    def __init__(self, connection: Connection, services: Services | None = None) -> None:
        self._connection, self._services = connection, services

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._connection,)

    def __repr__(self) -> str:
        return f"<gradbus.Client {self.endpoint}>"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(flush=kind is None)

    @property
    def endpoint(self) -> str:
        """The merger's address, for `connect` and for `gradbus --merger`."""
        return self._connection.cluster.merger

    def create_matrix(
        self,
        name: str,
        rows: int,
        cols: int | None = None,
        dtype: DTypeLike = "float32",
        *,
        sparse: bool = False,
        exist_ok: bool = False,
    ) -> Matrix:
        """Makes a matrix of zeros. A sparse one without `cols` has all 2^64 columns.

        With `exist_ok`, one of that name is opened instead if its settings are the same.
        """
        description = self._connection.change(
            "commands",
            "create_matrix",
            name=name,
            rows=rows,
            cols=None if sparse and cols == 2**64 else cols,
            dtype=wire_dtype(dtype).name,
            sparse=sparse,
            exist_ok=exist_ok,
        )
        return self._open_matrix(description)

    def matrix(self, name: str) -> Matrix:
        """Opens a matrix that exists."""
        return self._open_matrix(self._look_up(name, "matrix"))

    def create_table(
        self,
        name: str,
        dim: int,
        optimizer: str = "sgd",
        lr: float | None = None,
        *,
        wire: str = "float32",
        exist_ok: bool = False,
        **settings: float | str | None,
    ) -> Table:
        """Makes an empty table. `settings` are the optimizer's, and `init`, `init_scale`, `seed`,
        `admit_after`, `max_candidates`, `max_age` and `max_keys`. `wire` is as for `table`.

        With `exist_ok`, one of that name is opened instead if its settings are the same.
        """
        check_wire(wire)
        check_settings(settings)
        fields = {"name": name, "dim": dim, "optimizer": optimizer, "lr": lr, **settings}
        description = self._connection.change(
            "commands", "create_table", **fields, exist_ok=exist_ok
        )
        return self._open_table(description, wire)

    def table(self, name: str, *, wire: str = "float32") -> Table:
        """Opens a table that exists. The handle's pulled values and pushed gradients travel as
        `wire`: "float32", "float16" or "bfloat16".
        """
        check_wire(wire)
        return self._open_table(self._look_up(name, "table"), wire)

    def pull(
        self, keys: Mapping[Table, ArrayLike], *, create: bool = False, return_found: bool = False
    ) -> dict[Table, Any]:
        """`Table.pull` for several tables, in one round trip."""
        return start_pull(self._connection, keys, create, return_found, dict, False).result()

    def push(self, pushes: Mapping[Table, tuple[ArrayLike, ArrayLike]]) -> None:
        """`Table.push` for several tables, each with its keys and gradients, in one round trip."""
        self._push(pushes, pipelined=False).result()

    def pull_async(
        self, keys: Mapping[Table, ArrayLike], *, create: bool = False, return_found: bool = False
    ) -> Future[dict[Table, Any]]:
        return start_pull(self._connection, keys, create, return_found, dict, True)

    def push_async(self, pushes: Mapping[Table, tuple[ArrayLike, ArrayLike]]) -> Future[None]:
        return self._push(pushes, pipelined=True)

    def create_model(
        self,
        name: str,
        weights: Iterable[ArrayLike],
        *,
        workers: int = 1,
        mode: str = "async",
        staleness: int | None = None,
        expiry: float | None = None,
        window: int | None = None,
        patience: int = 1,
        merge_limit: int | None = None,
        dtype: DTypeLike | None = None,
        exist_ok: bool = False,
    ) -> Model:
        """Makes a model that holds float32 if that can hold all of `weights`, or else float64.

        In the modes "bounded" (by `staleness` rounds) and "sync", workers `join` it and merge in
        rounds; one that is silent for `expiry` seconds, by default 30, is no longer waited for.

        It converges after `merge_limit` merges, or when the mean error of `window` merges has been
        above the best mean `patience` times in a row. With `exist_ok`, a model of that name is
        opened instead if its shapes and settings are the same, and keeps its weights.
        """
        given = [as_numbers(array, f"weights[{index}]") for index, array in enumerate(weights)]
        if dtype is None:
            narrow = all(np.can_cast(array.dtype, np.float32) for array in given)
            dtype = "float32" if narrow else "float64"
        description = self._connection.change(
            "models",
            "create_model",
            name=name,
            weights=[array.ravel() for array in as_arrays(given, wire_dtype(dtype), "weights")],
            dtype=wire_dtype(dtype).name,
            settings=shape_settings(given),
            workers=workers,
            mode=mode,
            staleness=staleness,
            expiry=expiry,
            window=window,
            patience=patience,
            merge_limit=merge_limit,
            exist_ok=exist_ok,
        )
        return Model(self._connection, description)

    def model(self, name: str) -> Model:
        """Opens a model that exists."""
        return Model(self._connection, self._look_up(name, "model"))

    def drop(self, name: str) -> None:
        """Deletes an object. Its handles then raise NotFound, even if the name is used again."""
        self._connection.wait_for_earlier()
        self._connection.change("commands", "drop", name=name)

    def rename(self, name: str, to: str, *, replace: bool = False) -> None:
        """Renames an object in one step. With `replace`, it drops what had the name `to`."""
        self._connection.wait_for_earlier()
        self._connection.change("models", "rename", name=name, to=to, replace=replace)

    def checkpoint(
        self,
        directory: str | os.PathLike[str],
        *,
        only: str | Iterable[str] | None = None,
        replace: bool = False,
        force: bool = False,
    ) -> dict[str, Any]:
        """Saves the objects as they are at one moment, as `gradbus checkpoint` does.

        It returns the `directory`, its size in `bytes` and the names of the `objects`.
        """
        return self._back_up("checkpoint", directory, only, replace=replace, force=force)

    def restore(
        self,
        directory: str | os.PathLike[str],
        *,
        only: str | Iterable[str] | None = None,
        replace: bool = False,
    ) -> dict[str, Any]:
        """Loads all of a checkpoint's objects or none, as `gradbus restore` does."""
        return self._back_up("restore", directory, only, replace=replace)

    def objects(self) -> dict[str, dict[str, Any]]:
        """Describes every object, by name."""
        return {item["name"]: item for item in self._connection.ask("list")["objects"]}

    def functions(self) -> dict[str, dict[str, Any]]:
        """Describes every function that `Matrix.psf` can run, by name."""
        return dict(self._connection.list_functions())

    def status(self) -> dict[str, Any]:
        """The merger's report on its shards, workers, objects and jobs."""
        return self._connection.ask("status")

    def events(
        self, since: int | None = None, *, timeout: float | None = None
    ) -> Generator[dict[str, Any], None, None]:
        """The events after number `since`, or from now on, each once and in order.

        It ends when it has waited `timeout` seconds for one. It raises DataLost rather than skip.
        """
        events = follow(self._connection, since, timeout)
        next(events)
        return events

    def flush(self) -> None:
        """Waits for the pipelined calls, and raises the first error that nobody has asked for."""
        self._connection.flush()

    def close(self) -> None:
        """Flushes and disconnects. In the process that started a local cluster, it stops that."""
        self._close(flush=True)

    def _close(self, flush: bool) -> None:
        try:
            self._connection.close(flush)
        finally:
            if self._services:
                self._services.stop()

    def _back_up(
        self,
        command: str,
        directory: str | os.PathLike[str],
        only: str | Iterable[str] | None,
        **switches: bool,
    ) -> Fields:
        names = only if only is None or isinstance(only, str) else list(only)
        if names == []:  # which the command would take for all
            raise InvalidArgument("only must name at least one object")
        self.flush()
        return run_command(
            Flags(command),
            [os.path.expanduser(directory)],
            {"only": names, **switches},
            cluster=self._connection.cluster,
        ).result

    def _look_up(self, name: str, kind: str) -> Fields:
        description = self._connection.ask("lookup", name=name)
        if description["kind"] != kind:
            raise InvalidArgument(f"'{name}' is a {description['kind']}, not a {kind}")
        return description

    def _push(
        self, pushes: Mapping[Table, tuple[ArrayLike, ArrayLike]], pipelined: bool
    ) -> Future[None]:
        listed = [Push(table, keys, gradients, None) for table, (keys, gradients) in pushes.items()]
        return start_push(self._connection, listed, pipelined)

    def _open_table(self, description: Fields, wire: str) -> Table:
        self._connection.locate_shards()
        return Table(self._connection, description, wire)

    def _open_matrix(self, description: Fields) -> Matrix:
        self._connection.locate_shards()
        return Matrix(self._connection, description)

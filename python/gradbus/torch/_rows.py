"""Gathers all of a table's rows into tensors, in memory or on disk."""

from __future__ import annotations

import contextvars
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import torch

from .. import _table_state
from .._convert import KEY, Array
from .._errors import Error, InvalidArgument
from .._table import Table

# Tensors are signed, since PyTorch can do little with unsigned ones.
_DTYPES = {"keys": "int64", "values": "float32", "state": "float32", "ages": "int32"}
_folder: contextvars.ContextVar[str | None] = contextvars.ContextVar("folder", default=None)


@contextmanager
def rows_on_disk(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Within it, `state_dict` maps rows from nameless files in `folder`, and takes no memory for
    them. Read what you saved with `torch.load(path, mmap=True)`."""
    token = _folder.set(os.fspath(folder))
    try:
        yield
    finally:
        _folder.reset(token)


def gather(table: Table, column: str) -> dict[str, torch.Tensor]:
    """`keys`, this column, and any `ages`. In memory, they are sorted by key."""
    if (folder := _folder.get()) is not None:
        return _as_tensors(_collect(table, column, folder))
    width = table.dim if column == "values" else _table_state.state_width(table)
    size = len(table) * (KEY.itemsize + 4 * width)
    if 2 * size <= _free_memory():  # sorting makes a copy
        with suppress(MemoryError):
            columns = _collect(table, column, None)
            _, order = np.unique(columns["keys"], return_index=True)
            return _as_tensors({name: rows[order] for name, rows in columns.items()})
    raise Error(
        f"table '{table.name}' has {size / 2**20:,.0f} MiB to save, which is too much for this "
        "process; call state_dict within `with gradbus.torch.rows_on_disk(folder):`, and read the "
        "file with torch.load(path, mmap=True)",
        "out_of_memory",
    )


def as_columns(**tensors: torch.Tensor | None) -> _table_state.Columns:
    """The reverse of `gather`. It copies only tensors of another dtype or device."""
    unsigned = {"keys": KEY, "ages": _table_state.AGE}
    columns = {}
    for name, tensor in tensors.items():
        if tensor is not None:
            if name in unsigned and tensor.is_floating_point():
                raise InvalidArgument(
                    f"the state's {name} are {tensor.dtype}, which rounds them; convert or average "
                    "only the tensors of a state_dict for which is_floating_point() is true"
                )
            array = tensor.detach().to("cpu", getattr(torch, _DTYPES[name])).contiguous().numpy()
            columns[name] = array.view(unsigned.get(name, array.dtype))
    return columns


def _collect(table: Table, column: str, folder: str | None) -> _table_state.Columns:
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        count = 0
        for page in _table_state.pages(table):
            count += len(page["keys"])
            for name in filter(page.__contains__, ("keys", column, "ages")):
                if name not in files:
                    files[name] = (
                        io.BytesIO()
                        if folder is None
                        else stack.enter_context(tempfile.TemporaryFile(dir=folder))
                    )
                files[name].write(page[name].tobytes())
        return {
            name: _contents(file, _DTYPES[name]).reshape(count, *page[name].shape[1:])
            for name, file in files.items()
        }


def _contents(file: IO[bytes], dtype: str) -> Array:
    if isinstance(file, io.BytesIO):
        return np.frombuffer(file.getbuffer(), dtype)
    file.flush()
    return np.memmap(file, dtype, "r+") if file.tell() else np.empty(0, dtype)


def _as_tensors(columns: _table_state.Columns) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(rows) for name, rows in columns.items()}


def _free_memory() -> float:
    """Going beyond the machine's memory or a container's is no MemoryError, but a kill."""

    def kilobytes(path: str, field: str) -> int:
        return int(Path(path).read_text().split(f"{field}:")[1].split()[0])

    if not Path("/proc/self/cgroup").exists():
        return float("inf")
    free = 1024 * kilobytes("/proc/meminfo", "MemAvailable")
    used = 1024 * kilobytes("/proc/self/status", "RssAnon")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in Path(group), *Path(group).parents:
            with suppress(OSError, ValueError):  # it has no limit
                limit = Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}").read_text()
                free = min(free, int(limit) - used)
    return free

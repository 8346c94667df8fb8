"""Messages: one msgpack map, then the raw frames that it refers to as arrays."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, Callable

import msgpack
import numpy as np

from ._convert import Array, wire_dtype
from ._errors import Error, InvalidArgument

Fields = dict[str, Any]

_VERSION = 1
_MESSAGE_BYTES = 256 << 20
_FRAMES = 4096
_HEADER_VALUES = 1 << 22
_MAP_FIELDS = 1024
_NESTING = 16
_ENVELOPE_BYTES = 256
_ENVELOPE_VALUES = 18
_VALUES_OF_AN_ARRAY = 4
_FLAT = {int, float, str, bool, type(None), np.ndarray}
_NONE: frozenset[int] = frozenset()
_READ_NO_VALUES = {"reserve", "release"}
_DTYPES = {
    name: wire_dtype(name)
    for name in ["float16", "float32", "float64", "int32", "int64", "uint8", "uint32", "uint64"]
}
# NumPy has no such type, so this one only carries the bits.
BFLOAT16 = _DTYPES["bfloat16"] = np.dtype([("bfloat16", "<u2")])
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class _PerThread(threading.local):
    """Making a packer takes longer than packing an envelope."""

    def __init__(self) -> None:
        self.pack: Callable[[Fields], bytes] = msgpack.Packer().pack


_THREAD = _PerThread()


class Request:
    """An operation, encoded at once, that can be sent many times.

    It copies its arrays, unless it is to `adopt` them: then nobody may change them.
    """

    def __init__(
        self,
        op: str,
        fields: Fields,
        *,
        changes: bool = False,
        on_reply: Callable[[Fields], None] | None = None,
        reply_bytes: int = 0,
        adopt: bool = False,
    ) -> None:
        self.op, self.changes = op, changes
        self.on_reply = on_reply
        self.extra: Fields = {}  # fields that are known only when it is sent
        # Its objects, each with the version of the map that it goes by, or 0.
        self.maps: dict[int, int] = {}
        if "tables" in fields:
            self.maps = {item["object"]: item.get("map_version", 0) for item in fields["tables"]}
        elif "object" in fields:
            self.maps[fields["object"]] = fields.get("map_version", 0)
        self.objects = set(self.maps)
        self.steps: frozenset[int] = _NONE  # the tables in which it ends a push on shard 0
        self.reads_values = op == "pull" or not (changes or op in _READ_NO_VALUES)
        self._adopt = adopt
        self._frames: list[bytes | memoryview] = []
        fields = {"v": _VERSION, "op": op, **fields}
        self._field_count = len(fields)
        try:
            self._pairs = _pack_pairs(fields, self._encode)
        except (OverflowError, TypeError, ValueError) as cause:
            raise InvalidArgument(f"can't send this '{op}': {cause}") from cause
        size = len(self._pairs) + sum(map(len, self._frames))
        try:
            _check_limits(fields, size, len(self._frames))
        except OverflowError as cause:
            raise Error(f"can't send this '{op}': {cause}", "limit_exceeded") from None
        self.traffic = size + reply_bytes

    def _encode(self, value: object) -> object:
        if isinstance(value, np.ndarray) and value.ndim:
            if value.dtype not in _NAMES:
                raise TypeError(f"no message can hold an array of {value.dtype}")
            frame = value.ravel().view(np.uint8).data if self._adopt else value.tobytes()
            self._frames.append(frame)
            return {"dtype": _NAMES[value.dtype], "frame": len(self._frames)}
        if isinstance(value, (np.ndarray, np.generic)):
            return float(value) if value.dtype.kind == "f" else value.item()
        if isinstance(value, int):
            raise OverflowError(f"{value} does not fit in 64 bits")
        raise TypeError(f"{value!r} is not a number, a string or an array")

    def fields(self) -> Fields:
        """Those that it was made with. Their arrays are flat."""
        header = b"\xde" + self._field_count.to_bytes(2, "big") + self._pairs
        return decode([memoryview(frame) for frame in (header, *self._frames)])

    def frames(self, envelope: Fields) -> list[bytes | memoryview]:
        envelope.update(self.extra)
        map16 = b"\xde" + (self._field_count + len(envelope)).to_bytes(2, "big")
        pairs = _THREAD.pack(envelope)[1:]  # it has under 16 fields
        return [map16 + pairs + self._pairs, *self._frames]


def _count_values(container: Any, depth: int) -> int:
    """Those inside a map or list, which is `depth` levels below the header's."""
    if container and depth >= _NESTING:
        raise OverflowError(f"it nests deeper than the limit of {_NESTING}")
    count = len(container)
    if isinstance(container, dict):
        if count > _MAP_FIELDS:
            raise OverflowError(f"a map of {count} fields is over the limit of {_MAP_FIELDS}")
        count, container = 2 * count, container.values()
    for item in container:
        if isinstance(item, (dict, list, tuple)):
            count += _count_values(item, depth + 1)
    return count


def _check_limits(fields: Fields, size: int, arrays: int) -> None:
    """A service would refuse it unread or hang up, and the session would be left with a gap."""
    if size + _ENVELOPE_BYTES > _MESSAGE_BYTES or arrays >= _FRAMES:
        raise OverflowError(
            f"{size} bytes in {arrays + 1} frames are over the limit of {_MESSAGE_BYTES} bytes or "
            f"{_FRAMES} frames"
        )
    if _FLAT.issuperset(map(type, fields.values())):
        return
    if _count_values(fields, 0) + _VALUES_OF_AN_ARRAY * arrays + _ENVELOPE_VALUES > _HEADER_VALUES:
        raise OverflowError(f"its header has more than the limit of {_HEADER_VALUES} values")


def _pack_pairs(fields: Fields, default: Callable[[object], object]) -> bytes:
    """A packed map without the length that starts it."""
    packed: bytes = msgpack.packb(fields, default=default)
    return packed[1 if len(fields) < 16 else 3 :]


def decode(frames: Sequence[memoryview]) -> Fields:
    """A message whose arrays are views of its frames, and may be unaligned."""

    def resolve(fields: Fields) -> Fields | Array:
        if fields.keys() != {"dtype", "frame"}:
            return fields
        return np.frombuffer(frames[fields["frame"]], _DTYPES[fields["dtype"]])

    message: Fields = msgpack.unpackb(
        frames[0], object_hook=resolve if len(frames) > 1 else None, strict_map_key=False
    )
    return message

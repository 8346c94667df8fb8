"""A model's .safetensors file, in memory."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from typing import IO, Any

import numpy as np

from .._convert import Array
from .._errors import Error, InvalidArgument, NotFound, PermissionDenied
from .._wire import Fields

VECTORS = "gradbus.vectors"
_LARGEST_HEADER = 100_000_000
_DTYPES = {"F32": "<f4", "I64": "<i8", "U8": "u1"}


def file_error(verb: str, path: str, cause: OSError) -> Error:
    text = f"can't {verb} {path}: {cause.strerror or cause}"
    if isinstance(cause, FileNotFoundError):
        return NotFound(text)
    return PermissionDenied(text) if isinstance(cause, PermissionError) else Error(text, "io_error")


class ModelFile:
    def __init__(self, header: bytes, tensors: bytes) -> None:
        self._header, self._tensors = header, tensors
        self._entries: Fields = json.loads(header)
        self.metadata: dict[str, str] = self._entries.get("__metadata__", {})
        self.format = self.metadata.get("format", "")
        own = self.metadata if self.format.startswith("gradbus.") else {}
        self.settings: Fields = json.loads(own.get("settings") or own.get("model") or "{}")
        # What the trainers don't keep: the types that labels and names had in Python.
        self.types: Fields = json.loads(own.get("python", "{}"))

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFile, (self._header, self._tensors)

    @staticmethod
    def read(path: str, *, header_only: bool = False) -> ModelFile | None:
        """None if the file is in some other format."""
        try:
            with open(path, "rb") as file:
                size = int.from_bytes(file.read(8), "little")
                if size > _LARGEST_HEADER or file.peek(1)[:1] != b"{":
                    return None
                header = file.read(size)
                rest = max(os.fstat(file.fileno()).st_size - 8 - size, 0)
                model = ModelFile(header, b"" if header_only else file.read(rest))
            ends = [e["data_offsets"][1] for e in model._entries.values() if "data_offsets" in e]
            if max(ends, default=0) != rest or not isinstance(model.settings, dict):
                raise ValueError("it doesn't agree with its header")
        except OSError as cause:
            raise file_error("read", path, cause) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as cause:
            raise InvalidArgument(f"{path} is cut short or damaged: {cause}", "malformed") from None
        return model

    def with_types(self, types: Fields) -> ModelFile:
        metadata = {**self.metadata, "python": json.dumps(types)}
        header = json.dumps({**self._entries, "__metadata__": metadata}).encode()
        return ModelFile(header + b" " * (-len(header) % 8), self._tensors)

    def tensor(self, name: str) -> Array:
        """A read-only view."""
        try:
            entry = self._entries[name]
            start, end = entry["data_offsets"]
            flat = np.frombuffer(memoryview(self._tensors)[start:end], _DTYPES[entry["dtype"]])
            return flat.reshape(entry["shape"])
        except (ValueError, TypeError, LookupError):
            raise InvalidArgument(f"the model's '{name}' are damaged", "malformed") from None

    def write(self, file: IO[bytes]) -> None:
        file.write(len(self._header).to_bytes(8, "little") + self._header)
        file.write(self._tensors)

    def hand_over(self, path: str) -> str:
        try:
            with open(path, "xb") as file:
                self.write(file)
        except OSError as cause:
            raise file_error("write", path, cause) from None
        return path

    def save(self, path: str) -> None:
        """The path keeps its old contents until the new are whole, and then its permissions."""
        target = os.path.realpath(path)
        draft = os.path.join(os.path.dirname(target), f".gradbus-{os.urandom(8).hex()}.part")
        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                self.write(file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        except OSError as cause:
            raise file_error("write", path, cause) from None
        finally:
            with suppress(OSError):
                os.unlink(draft)

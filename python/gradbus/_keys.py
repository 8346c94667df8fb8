"""Key files, as `gradbus keygen` writes them."""

from __future__ import annotations

import json
import os
import re
import struct
from dataclasses import dataclass, field
from multiprocessing.reduction import ForkingPickler
from typing import Any

import zmq
from zmq.utils import z85

from ._errors import Error, InvalidArgument

_FORMAT, _FORMAT_VERSION = "gradbus.key", 1
_MOST_BYTES = 4096
_Z85_KEY = re.compile(r"[-0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#]{40}")


@dataclass(frozen=True)
class Identity:
    """All that it takes to connect to one cluster. The keys are in Z85."""

    cluster: bytes
    public: bytes
    secret: bytes = field(repr=False)

    def as_file(self) -> bytes:
        keys = {"cluster": self.cluster.decode(), "secret": self.secret.decode()}
        return json.dumps({"format": _FORMAT, "format_version": _FORMAT_VERSION, **keys}).encode()


class KeyFile:
    """A pickle of it has only the path, since a saved PyTorch module must not hold a secret.

    What multiprocessing sends to another process has the key too, as the file may be gone by then.
    """

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self._path, self._identity = path, identity

    @staticmethod
    def read(path: str | os.PathLike[str]) -> KeyFile:
        return KeyFile(os.path.abspath(path), _read_identity(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyFile, (self._path,)

    def __deepcopy__(self, _: object) -> KeyFile:
        return self

    def identity(self) -> Identity:
        if not self._identity:
            elsewhere = not os.path.exists(self._path) and os.environ.get("GRADBUS_KEY")
            self._identity = _read_identity(elsewhere or self._path)
        return self._identity


ForkingPickler.register(KeyFile, lambda key: (KeyFile, (key._path, key._identity)))


def _read_identity(path: str | os.PathLike[str]) -> Identity:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES)
    except OSError as cause:
        raise Error(f"can't read the key file {path}: {cause.strerror}", "io_error") from None
    if not content:
        raise InvalidArgument(f"the key file {path} is empty", "malformed")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):  # their messages may quote a secret
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise InvalidArgument(f"{path} is not a .key file from 'gradbus keygen'", "malformed")
    version = fields.get("format_version")
    if type(version) is not int or version < 1:
        raise InvalidArgument(f"{path}: 'format_version' is not a whole number from 1", "malformed")
    if version != _FORMAT_VERSION:
        message = f"{path} has format version {version}, and this release reads {_FORMAT_VERSION}"
        raise InvalidArgument(message, "unsupported_version")

    def key(name: str) -> bytes:
        text = fields.get(name)
        if not isinstance(text, str) or not _Z85_KEY.fullmatch(text) or not _decodes(text):
            message = f"{path}: '{name}' is not a key of 40 characters in Z85"
            raise InvalidArgument(message, "malformed")
        return text.encode()

    return Identity(key("cluster"), zmq.curve_public(key("secret")), key("secret"))


def _decodes(text: str) -> bool:
    try:
        z85.decode(text.encode())
    except struct.error:  # five digits can spell more than 32 bits
        return False
    return True

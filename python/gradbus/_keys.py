"""Key files, as `gradbus keygen` writes them."""

from __future__ import annotations

import json
import os
import re
import struct
from dataclasses import dataclass, field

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


def read_identity(path: str | os.PathLike[str]) -> Identity:
    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read(_MOST_BYTES))
    except OSError as cause:
        raise Error(f"can't read the key file {path}: {cause.strerror}", "io_error") from None
    except (ValueError, RecursionError):  # their messages may quote a secret
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise InvalidArgument(f"{path} is not a .key file from 'gradbus keygen'", "malformed")
    if fields.get("format_version") != _FORMAT_VERSION:
        message = f"{path} is not in version {_FORMAT_VERSION} of its format"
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

"""Endpoints separated by commas, which name the copies of one service."""

from __future__ import annotations

import re

from ._errors import InvalidArgument

# A comma in an ipc:// path is part of it, unless another endpoint follows.
_ITEM = re.compile(r"ipc://.*?(?=,[\s,]*(?:ipc://|tcp://|\Z)|\Z)|[^\s,][^,]*", re.DOTALL)
_ENDPOINT = re.compile(r"ipc://.+|tcp://(?:[0-9A-Za-z][-.\w]*|\[[0-9A-Fa-f:.]+\]):(\d+)", re.ASCII)
_LOOPBACK = re.compile(r"tcp://(127\.[\d.]+|localhost|\[::1\]):")


def split(endpoints: str) -> list[str]:
    """Each once, without the spaces around it."""
    return list(dict.fromkeys(item.rstrip() for item in _ITEM.findall(endpoints)))


def check(endpoints: object) -> None:
    if not isinstance(endpoints, str):
        raise InvalidArgument(
            f"{endpoints!r} is not an endpoint; give one string, with commas between several"
        )
    for endpoint in split(endpoints) or [endpoints]:
        match = _ENDPOINT.fullmatch(endpoint)
        if not match or not 0 < int(match[1] or 1) < 2**16:
            raise InvalidArgument(
                f"'{endpoint}' is not an endpoint such as tcp://host:7700 or ipc:///path"
            )


def are_loopback(endpoints: str) -> bool:
    return all(_LOOPBACK.match(endpoint) for endpoint in split(endpoints))

from __future__ import annotations

# The code of a shard that has not applied a request, and never will, since the map has changed.
MOVED = "moved"


class Error(Exception):
    """Any failure. `code` is the protocol's name for it, such as "out_of_memory"."""

    code = "failed"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class InvalidArgument(Error, ValueError):
    """An index, shape, value or function name that can't be used. Nothing was changed."""

    code = "invalid_argument"


class NotFound(Error, LookupError):
    """There is no such object, or it was dropped."""

    code = "not_found"


class AlreadyExists(Error):
    """The name is taken."""

    code = "already_exists"


class DataLost(Error):
    """A service came back without data that it had acknowledged."""

    code = "data_lost"


class PermissionDenied(Error, PermissionError):
    """The key is missing, wrong, revoked, or read-only."""

    code = "permission_denied"


class Timeout(Error, TimeoutError):
    """A service stayed away. A change may or may not have been applied."""

    code = "timeout"


class CursorExpired(Error):
    """The table can't tell what has changed since that cursor. Read it whole again."""

    code = "out_of_range"


# Tracebacks and pickles then have the public names.
for _kind in Error, *Error.__subclasses__():
    _kind.__module__ = "gradbus"

_CLASSES: dict[str, type[Error]] = {
    **{kind.code: kind for kind in Error.__subclasses__()},
    **dict.fromkeys(["out_of_range", "shape_mismatch", "unknown_function"], InvalidArgument),
}


def error_for(code: str, message: str) -> Error:
    return _CLASSES.get(code, Error)(message, code)

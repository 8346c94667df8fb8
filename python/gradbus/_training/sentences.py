"""Writes lists of tokens as lines of text, which is quicker than any other way to pass them."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import InvalidArgument

_BLOCK_TOKENS = 200_000
# As the command reads a column of lists: a token is one word, whatever it holds.
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
JOINED = dict.fromkeys([*range(ord(" ") + 1), *map(ord, _WIDE_SPACES)], "_")


def write_sentences(sentences: Iterable[Any], path: str) -> bool:
    """Goes through them once. Returns whether all the tokens were integers."""
    only_integers, first = True, 0
    rest = iter(sentences)
    with open(path, "xb") as file:
        while block := _next_block(rest, first, reused=type(sentences) is not list):
            text = _plain_text(block)
            if text is None:
                kinds = set(map(type, itertools.chain.from_iterable(block)))
                only_integers &= not any(issubclass(kind, (str, bytes)) for kind in kinds)
                text = _spelled_text(block, first, kinds)
            else:
                only_integers &= not any(block)
            file.write(text + b"\n")
            first += len(block)
    return only_integers


def _next_block(sentences: Iterable[Any], first: int, reused: bool) -> list[list[Any]]:
    """A generator may fill the same list again, so `reused` ones are copied."""
    block: list[list[Any]] = []
    size = 0
    for sentence in sentences:
        if type(sentence) is list:
            tokens = sentence.copy() if reused else sentence
        elif isinstance(sentence, (str, bytes)) or not isinstance(sentence, Iterable):
            raise InvalidArgument(
                f"sentence {first + len(block)} must be a list of tokens, not {sentence!r:.60}"
            )
        else:
            tokens = sentence.tolist() if hasattr(sentence, "tolist") else list(sentence)
        block.append(tokens)
        size += len(tokens) + 1
        if size >= _BLOCK_TOKENS:
            break
    return block


def _plain_text(block: list[list[Any]]) -> bytes | None:
    """None unless all the tokens are strings without white space."""
    try:
        text = "\n".join(map(" ".join, block)).encode()
    except (TypeError, UnicodeError):
        return None
    codes = np.frombuffer(text, np.uint8)
    beyond_ascii = codes[codes > 127].tobytes().decode()
    if any(space in beyond_ascii for space in _WIDE_SPACES):
        return None
    separators = sum(map(len, block)) + block.count([]) - 1
    return text if np.count_nonzero(codes <= ord(" ")) == separators else None


def _spelled_text(block: list[list[Any]], first: int, kinds: set[type]) -> bytes:
    if kinds == {int}:
        return "\n".join(" ".join(map(str, tokens)) for tokens in block).encode()
    lines = []
    for number, tokens in enumerate(block, first):
        try:
            lines.append(" ".join(map(_word, tokens)).encode())
        except ValueError as cause:
            raise InvalidArgument(f"sentence {number}: {cause}") from None
    return b"\n".join(lines)


def _word(token: Any) -> str:
    if isinstance(token, (str, bytes)):
        return (token if isinstance(token, str) else token.decode()).translate(JOINED)
    if token is None or (isinstance(token, numbers.Real) and token != token):
        return ""
    is_number = isinstance(token, numbers.Real) and not isinstance(token, bool)
    if is_number and token % 1 == 0:
        return str(int(token))
    raise ValueError(f"the token {token!r:.60} is neither text nor an id")

"""Reads the values of swept keys, from Python or from a flag, and names folders after them."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite.analysis.sweeps.combinations import SweptValues, as_text
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError

_PORTABLE_NAME = re.compile(r"[a-z0-9._+-]{0,39}[a-z0-9]")  # Some file systems ignore case.


def read(over: Mapping[str, Any]) -> SweptValues:
    """Checks each swept key's values as the config would, and drops repeats.

    Args:
      over: For each dotted key, a list of values, or the text of a `--sweep` flag.

    Raises:
      UserError: For an unknown key, an empty list, or a value that the key cannot take.
    """
    swept = read_stored(over)
    for key, options in swept.items():
        for value in options:
            config.size_limits.check({key: value})
    return swept


def read_stored(over: Mapping[str, Any]) -> SweptValues:
    """Returns a tuple of checked, distinct values for each dotted key in `over`.

    Unlike `read`, it sets no limit on sizes, since it is for a sweep that has already run.
    """
    if not hasattr(over, "items"):
        raise UserError(f"over must map keys to values, as {{'seed': (0, 1)}} does, not {over!r}.")
    return {key: _read_values(key, options) for key, options in over.items()}


def _read_values(key: str, options: Any) -> tuple[Any, ...]:
    if key not in config.KEYS:
        raise config.unknown_key(str(key))
    if isinstance(options, str):
        options = split(key, options)
    if not isinstance(options, Iterable) or not (options := list(options)):
        raise UserError(f"The sweep over {key} needs a list of one value or more.")
    by_identity: dict[str, Any] = {}
    for option in options:
        with config.about(f"The sweep over {key}"):
            value = config.KEYS[key].metadata["read"](option)
        if by_identity.setdefault(identity(value), value) != value:
            raise UserError(
                f"The sweep over {key} has two values that are both called {as_text(value)}, so "
                "its table could not tell them apart. Give each function a name of its own."
            )
    return tuple(by_identity.values())


def split(key: str, flag: str) -> list[str]:
    """Splits the text of a key's flag, such as `32,64` or `(32,64)`, into that of each value.

    For a key whose value is a list, `(1,2)` is one value and `(1,2),(3,4)` is two.
    """
    pieces = _split_at_commas(flag)
    if len(pieces) == 1 and _is_bracketed(flag.strip()):
        inner = _split_at_commas(pieces[0][1:-1])
        is_list = "tuple" in str(config.KEYS[key].type)
        if not is_list or (inner and all(map(_is_bracketed, inner))):
            pieces = inner
    return [_unquoted(piece) for piece in pieces]


def _split_at_commas(flag: str) -> list[str]:
    """Splits text at each comma that is outside all brackets and quotes."""
    pieces, depth, quote = [""], 0, ""
    for letter in flag:
        if quote:
            quote = "" if letter == quote else quote
        elif letter in "'\"" and pieces[-1].rstrip()[-1:] in "([{,:":
            quote = letter  # It begins a value, so it is not an apostrophe.
        elif letter == "," and not depth:
            pieces.append("")
            continue
        else:
            depth += (letter in "([{") - (letter in ")]}")
        pieces[-1] += letter
    if depth or quote:
        raise UserError(
            f"A bracket or a quote in {flag} is not closed. Put such a value in quotes."
        )
    return [piece.strip() for piece in pieces if piece.strip()]


def _is_bracketed(piece: str) -> bool:
    return piece[0] + piece[-1] in ("()", "[]")


def _unquoted(piece: str) -> str:
    try:
        return str(ast.literal_eval(piece)) if piece[0] in "'\"" else piece
    except (SyntaxError, ValueError):
        return piece


def identity(value: Any) -> str:
    """Returns a config value as JSON, which is the same before and after a folder has stored it."""
    return json.dumps(values.plain(value), sort_keys=True)


def slug(value: Any) -> str:
    """Returns a config value as part of a folder's name, which no other value shares.

    A value that a file's name cannot spell exactly is shortened, and a digest is added.
    """
    spelled = as_text(value)
    if value is None or isinstance(value, bool):
        return spelled
    if isinstance(value, tuple) and all(isinstance(item, int | float) for item in value):
        spelled = "_".join(map(as_text, value))
    if _PORTABLE_NAME.fullmatch(spelled):
        return spelled
    hint = "-".join(re.findall(r"[A-Za-z0-9]+", spelled))[-24:]
    return f"{hint}@{digest(identity(value))}"


def digest(content: str | bytes) -> str:
    """Returns the first twelve hexadecimal digits of the content's SHA-256."""
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:12]

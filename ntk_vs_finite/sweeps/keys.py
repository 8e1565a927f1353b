"""The swept keys: their values, from Python or from a flag's text, and how each is spelled."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError

Over = dict[str, tuple[Any, ...]]

SEEDS = ("seed", "data.seed")
_PORTABLE = re.compile(r"[a-z0-9._+-]{0,39}[a-z0-9]")  # Some file systems ignore case.


def read(over: Mapping[str, Any]) -> Over:
    """Each key's values, checked as that key's own are, in their order and with no repeats."""
    swept = read_stored(over)
    for key, options in swept.items():
        for value in options:
            config.size_limits.check({key: value})
    return swept


def read_stored(over: Mapping[str, Any]) -> Over:
    """Does what `read` does for a sweep that has already run, whose sizes have no limit."""
    if not hasattr(over, "items"):
        raise UserError(f"over must map keys to values, as {{'seed': (0, 1)}} does, not {over!r}.")
    return {key: _values(key, given) for key, given in over.items()}


def _values(key: str, given: Any) -> tuple[Any, ...]:
    if key not in config.KEYS:
        raise config.unknown_key(str(key))
    if isinstance(given, str):
        given = split(key, given)
    if not isinstance(given, Iterable) or not (given := list(given)):
        raise UserError(f"The sweep over {key} needs a list of one value or more.")
    found: dict[str, Any] = {}
    for item in given:
        with config.about(f"The sweep over {key}"):
            value = config.KEYS[key].metadata["read"](item)
        if found.setdefault(identity(value), value) != value:
            raise UserError(
                f"The sweep over {key} has two values that are both called {text(value)}, so its "
                "table could not tell them apart. Give each function a name of its own."
            )
    return tuple(found.values())


def split(key: str, flag: str) -> list[str]:
    """`32,64` or `(32,64)` into its values. For a key that is a list, `(1,2)` is one value."""
    pieces = _pieces(flag)
    if len(pieces) == 1 and _is_bracketed(flag.strip()):
        inner = _pieces(pieces[0][1:-1])
        is_list = "tuple" in str(config.KEYS[key].type)
        if not is_list or (inner and all(map(_is_bracketed, inner))):
            pieces = inner
    return [_unquoted(piece) for piece in pieces]


def _pieces(flag: str) -> list[str]:
    """Cut at each comma that is outside all brackets and quotes."""
    pieces, depth, quote = [""], 0, ""
    for letter in flag:
        if quote:
            quote = "" if letter == quote else quote
        elif letter in "'\"" and pieces[-1].rstrip()[-1:] in "([{,:":  # And not an apostrophe.
            quote = letter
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
    """The same for a value and for what a folder gives back of it."""
    return json.dumps(values.plain(value), sort_keys=True)


def text(value: Any) -> str:
    plain = str(value) if isinstance(value, values.Code) else values.plain(value)
    return f"({', '.join(map(text, plain))})" if isinstance(plain, list) else str(plain)


def cell(value: Any) -> Any:
    """In a table: a number, a truth value or None as it is, and all else as text."""
    return value if value is None or isinstance(value, int | float) else text(value)


def slug(value: Any) -> str:
    """In a folder's name. Where that cannot spell it exactly, a digest keeps it from any other."""
    spelled = text(value)
    if value is None or isinstance(value, bool):
        return spelled
    if isinstance(value, tuple) and all(isinstance(item, int | float) for item in value):
        spelled = "_".join(map(text, value))
    if _PORTABLE.fullmatch(spelled):
        return spelled
    hint = "-".join(re.findall(r"[A-Za-z0-9]+", spelled))[-24:]
    return f"{hint}@{digest(identity(value))}"


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[
        :12
    ]

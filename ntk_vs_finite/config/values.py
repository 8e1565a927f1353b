"""Readers of config values, and the way in which values are written back to JSON.

A reader takes a Python value or the text of a flag, and returns the value in its checked form. For
a bad value it raises a `ValueError`, to whose message the caller adds the key's name.
"""

import ast
import dataclasses
import itertools
import json
import math
import numbers
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

Reader = Callable[[Any], Any]
Width = int | tuple[int, ...]  # One width for all hidden layers, or one for each.

_MAX_ITEMS = 1_000_000  # A range or a generator may be too long to hold, or have no end.


def key(default: Any, read: Reader, doc: str) -> Any:
    """Declares a config key, as a field of one of the settings' dataclasses.

    Args:
      default: The value if the config sets none.
      read: The reader that checks and converts a value.
      doc: The key's description, for `--helpfull` and for `docs/reference/config.md`.
    """
    return dataclasses.field(default=default, metadata={"read": read, "doc": doc})


def literal(value: Any) -> Any:
    """Parses text as a Python literal, in which a bare word such as `inf` counts as a string.

    Text that is no literal, and any value that is not text, is returned unchanged.
    """
    if not isinstance(value, str):
        return value

    class Quote(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.Constant:
            return ast.Constant(node.id)

    try:
        return ast.literal_eval(Quote().visit(ast.parse(value.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        return value


def listed(value: Any) -> tuple[Any, ...]:
    """Reads an iterable, a single value, or text such as `64,128` or `(64,128)`, as a tuple."""
    value = literal(value)
    if isinstance(value, str):
        return (value,) if value else ()
    if isinstance(value, tuple | list):
        return tuple(value)
    if not isinstance(value, Iterable):
        return (value,)
    items = tuple(itertools.islice(value, _MAX_ITEMS + 1))
    if len(items) > _MAX_ITEMS:
        raise ValueError(f"it has more than {_MAX_ITEMS:,} values.")
    return items


def optional(read: Reader) -> Reader:
    """Returns a reader that takes None, "" and "None" as unset, and passes the rest to `read`."""

    def read_optional(value: Any) -> Any:
        unset = value is None or (isinstance(value, str) and value in ("", "None"))
        return None if unset else read(value)

    return read_optional


def many(read: Reader, at_least: int = 0, order: Reader = lambda item: item) -> Reader:
    """Returns a reader of lists, which gives a sorted tuple without repeats.

    Args:
      read: The reader of each item.
      at_least: The fewest items that are allowed.
      order: Gives the key by which items are sorted. Two items with the same key are refused.
    """

    def read_many(value: Any) -> tuple[Any, ...]:
        items = sorted({read(item) for item in listed(value)}, key=order)
        if len(items) < at_least:
            raise ValueError("it needs at least one value.")
        for a, b in itertools.pairwise(items):
            if order(a) == order(b):
                raise ValueError(f"the table could not tell {a} from {b}. Run them separately.")
        return tuple(items)

    return read_many


def choice(*allowed: str) -> Reader:
    """Returns a reader that accepts only these names."""

    def read_choice(value: Any) -> str:
        if value not in allowed:
            raise ValueError(f"{value!r} is not one of {', '.join(allowed)}.")
        return value

    return read_choice


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        raise ValueError(f"{value!r} is not a number.")
    try:
        return float(value)
    except ValueError:
        raise ValueError(f"{value!r} is not a number.") from None
    except OverflowError:
        raise ValueError("the number is too large.") from None


def integer(at_least: int, at_most: float = math.inf) -> Reader:
    """Returns a reader of whole numbers from `at_least` to `at_most`, both included."""

    def read_integer(value: Any) -> int:
        number = _number(value)
        if not number.is_integer():
            raise ValueError(f"{value!r} is not a whole number.")
        if number < at_least:
            raise ValueError(f"{value} is too small. It must be at least {at_least}.")
        if number > at_most:
            raise ValueError(f"{value} is too large. It must be at most {at_most}.")
        return int(number)

    return read_integer


def real(
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float | None = None,
    infinite: bool = False,
    at_most: float = math.inf,
) -> Reader:
    """Returns a reader of real numbers, which always refuses NaN.

    Args:
      above: An exclusive lower bound.
      at_least: An inclusive lower bound.
      below: An exclusive upper bound.
      infinite: Whether infinity is allowed.
      at_most: An inclusive upper bound.
    """

    def read_real(value: Any) -> float:
        number = _number(value)
        if math.isnan(number) or (math.isinf(number) and not infinite):
            raise ValueError(f"{value} is not a finite number.")
        if number < at_least:
            raise ValueError(f"{value} is negative or too small. It must be at least {at_least:g}.")
        if number > at_most:
            raise ValueError(f"{value} is too large. It must be at most {at_most:g}.")
        if number <= above:
            raise ValueError(f"{value} is too small. It must be above {above:g}.")
        if below is not None and number >= below:
            raise ValueError(f"{value} is too large. It must be below {below:g}.")
        return number

    return read_real


seed = integer(0, 2**32 - 1)


def width(value: Any) -> Width:
    """Reads an entry of `finite.widths`: one width, or a tuple with one for each hidden layer."""
    if not isinstance(value, tuple | list):
        return integer(1)(value)
    if not value:
        raise ValueError("an entry is empty. It needs a width for each hidden layer.")
    return tuple(integer(1)(item) for item in value)


def first_width(value: Width) -> int:
    """Returns the width of the first hidden layer, by which tables and folders name an ensemble."""
    return value if isinstance(value, int) else value[0]


def last_width(width: Width) -> int:
    """Returns the width of the last hidden layer, which feeds the read-out."""
    return width if isinstance(width, int) else width[-1]


def boolean(value: Any) -> bool:
    """Reads `True`, `False`, `1` or `0`, as a value or as text in any case."""
    spelled = str(value).lower()
    if spelled not in ("true", "false", "1", "0"):
        raise ValueError(f"{value!r} is neither True nor False.")
    return spelled in ("true", "1")


def text(value: Any) -> str:
    """Reads a string that is not empty."""
    if not isinstance(value, str) or not value:
        raise ValueError(f"{value!r} is not a name.")
    return value


def path(value: Any) -> str:
    """Reads a string or a path object, and returns a string."""
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def names(value: Any) -> tuple[str, ...]:
    """Reads column names, given as a list or as text: `y`, `a,b` or `('mass (kg)', 'b, dry')`."""
    if value is None:
        return ()
    if isinstance(value, str) and value.startswith(("(", "[")):
        value = literal(value)
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return tuple(str(name) for name in listed(value))


def options(value: Any) -> tuple[tuple[str, Any], ...]:
    """Reads a dict of keyword arguments as sorted pairs, in the form that JSON gives back."""
    value = literal(value) or {}
    try:
        plain = value.to_dict() if hasattr(value, "to_dict") else dict(value)
        return tuple(sorted(json.loads(json.dumps(plain)).items()))
    except (TypeError, ValueError):
        raise ValueError(
            f"{value!r} is not a dict of plain values, as {{'sep': ';'}} is."
        ) from None


def factory(value: Any) -> Any:
    """Reads `model.module`: a callable, or the name under which a run's folder records one.

    The callable is later called as `module(width=…)`, and must return a Flax module.
    """
    if not callable(value) and not isinstance(value, str):
        raise ValueError(f"{value!r} cannot be called with a width.")
    return value


@dataclasses.dataclass(frozen=True)
class Code:
    """A user's function, as the value of a key that may also be a built-in name.

    Attributes:
      name: The function's name, which is all that a run's folder holds of it.
      function: The function, or None in a config that was read from a folder.
    """

    name: str
    function: Callable[..., Any] | None = None

    def __str__(self) -> str:
        return self.name

    def to_json(self) -> dict[str, str]:
        """Returns the form in which `config.json` holds it."""
        return {"function": self.name}


def name_or_function(value: Any) -> str | Code:
    """Reads `finite.optimizer`: a name, a function, or the saved form of a `Code`.

    One of Optax's own functions becomes a name such as `optax.lion`, by which it can be found again
    when the run is loaded. Any other function becomes a `Code`.
    """
    match value:
        case str() | Code():
            return value
        case {"function": str(name)}:
            return Code(name)
    if not callable(value):
        raise ValueError(
            f"a {type(value).__name__} is neither a name nor a function that returns an Optax "
            "transformation, as `lambda learning_rate: optax.sgd(learning_rate)` does."
        )
    name = name_of(value)
    in_optax = getattr(sys.modules.get("optax"), name, None) is value
    return f"optax.{name}" if in_optax else Code(name, value)


def name_of(code: object) -> str:
    """Returns the name that a run's folder records for a function, a class or a partial of one."""
    if isinstance(code, str):
        return code
    inner = getattr(code, "func", code)
    keywords = "".join(f" {k}={plain(v)}" for k, v in getattr(code, "keywords", {}).items())
    return getattr(inner, "__qualname__", type(inner).__qualname__) + keywords


def plain(value: Any) -> Any:
    """Converts a config value to strict JSON, with infinity as "inf" and code as its name."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if callable(value):
        return name_of(value)
    if hasattr(value, "to_json"):  # A layer, or `Code`.
        return value.to_json()
    return "inf" if value == math.inf else value

"""A config key as a field of a dataclass."""

import dataclasses
from collections.abc import Callable
from typing import Any


def key(default: Any, read: Callable[[Any], Any], doc: str) -> Any:
    """`read` takes a Python value or a flag's text, or raises ValueError."""
    return dataclasses.field(default=default, metadata={"read": read, "doc": doc})

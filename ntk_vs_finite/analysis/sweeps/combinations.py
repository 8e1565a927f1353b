"""A combination of a sweep's values, and how such values are written in tables and titles."""

import dataclasses
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite.config import values

SweptValues = dict[str, tuple[Any, ...]]  # The values of each swept key, by its dotted name.

SEED_KEYS = ("seed", "data.seed")  # Runs that differ only in these keys are averaged.


@dataclasses.dataclass(frozen=True)
class Combination:
    """One value for each swept key, which makes one run.

    Attributes:
      name: The name of the run's folder.
      values: The value of each swept key.
      settings: The run's whole config.
    """

    name: str
    values: dict[str, Any]
    settings: config.Settings

    @property
    def title(self) -> str:
        """The run's name in messages, such as `model.depth=2, seed=0`."""
        return ", ".join(f"{key}={as_text(value)}" for key, value in self.values.items())

    @property
    def cells(self) -> dict[str, Any]:
        """What the run's rows have in the column of each swept key."""
        return {key: as_cell(value) for key, value in self.values.items()}


def as_text(value: Any) -> str:
    """Returns a config value as a reader sees it: a list in brackets, and code by its name."""
    plain = str(value) if isinstance(value, values.Code) else values.plain(value)
    return f"({', '.join(map(as_text, plain))})" if isinstance(plain, list) else str(plain)


def as_cell(value: Any) -> Any:
    """Returns a config value for a table: a number, a bool or None as it is, and else as text."""
    return value if value is None or isinstance(value, int | float) else as_text(value)

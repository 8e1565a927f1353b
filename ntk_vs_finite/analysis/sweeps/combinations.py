"""A combination of a sweep's values, and how such values are written in tables and titles."""

import dataclasses
import math
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.width_fits.trends import Exponent

SweptValues = dict[str, tuple[Any, ...]]  # The values of each swept key, by its dotted name.

SEED_KEYS = ("seed", "data.seed")  # Runs that differ only in these keys are averaged.
TIME_KEYS = ("taus", "finite.max_tau", "finite.steps")  # These set the length of training.
RATE_KEY = "finite.learning_rate"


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


def as_number(value: Any) -> float:
    """Returns a config value that is a number or a list of one as a float, and any other as NaN."""
    scalar = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    return float(scalar) if type(scalar) in (int, float) else math.nan


def in_words(exponent: Exponent) -> str:
    """Returns an exponent with its interval, or the one bound that is known of it, as text."""
    if not math.isnan(exponent.value):
        return exponent.spelled_out
    if math.isinf(exponent.low) and math.isinf(exponent.high):
        return "unknown"
    side, bound = ("most", exponent.high) if math.isinf(exponent.low) else ("least", exponent.low)
    return f"at {side} {bound:z.2f}".replace("-", "−")


def as_cell(value: Any) -> Any:
    """Returns a config value for a table: a number, a bool or None as it is, and else as text."""
    return value if value is None or isinstance(value, int | float) else as_text(value)

"""Carries the error of a sampled limit into the width needed.

All widths are compared with the same draws, so that error does not average out over the widths.

A sampled limit is estimated from draws, which are random untrained networks. A gap is a quantity's
value at a finite width minus its value in the limit, or the distance between their outputs. The
width needed is that at which the gap meets the tolerance.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.width_fits.gap_laws import GapLaw
from ntk_vs_finite.width_fits.series import WidthSeries

HAS_FLOOR = (
    "The kernel stays random at any width, so the gap levels off, and no width beyond the trained "
    "ones can be named."
)
_DEVIATIONS = 2.0  # The half-length of a 95% interval, in standard errors.
_MARGIN = 4.0  # A verdict needs the limit's error to be this many times below what it judges.


class SharedError(NamedTuple):
    """The part of one quantity's gaps at one time that is due to the limit.

    Attributes:
      by_width: Its standard error at each width.
      draws: The number of draws behind the limit.
      has_floor: Whether the networks stay some way from the limit at any width.
    """

    by_width: dict[float, float]
    draws: int
    has_floor: bool

    def widened(self, law: GapLaw, gaps: WidthSeries) -> GapLaw:
        """Returns the law with an interval that also covers a shift of all the gaps together."""
        fitted = gaps.widths >= law.fitted_from
        if not fitted.any():
            return law
        shared = np.array([self.by_width[width] for width in gaps.widths[fitted]])
        predicted = np.abs(law.at(gaps.widths[fitted]))
        weights = gaps.errors[fitted] ** -2 if gaps.has_errors else gaps.widths[fitted]
        share = _DEVIATIONS * (weights * predicted) @ shared / (weights @ predicted**2)
        lower, higher = (
            (law.width_needed + law.offset) * (max(1 + side * share, 0) ** (1 / law.power) - 1)
            for side in (-1, 1)
        )
        needed = law.width_needed
        return law._replace(
            width_low=needed - math.hypot(needed - law.width_low, lower),
            width_high=needed + math.hypot(law.width_high - needed, higher),
        )

    def advice(self, gaps: WidthSeries, target: float) -> str:
        """Returns a sentence on how many draws would do, or "" if more would not help.

        `target` is the largest acceptable gap, in the quantity's units.
        """
        error, wanted = self.by_width[gaps.widths[-1]], max(target, abs(gaps.values[-1])) / _MARGIN
        if not error > max(wanted, gaps.errors[-1] / 2):
            return ""
        draws = 2 ** math.ceil(math.log2(self.draws * (error / wanted) ** 2))
        return (
            " The limit's own sampling error is too large as well, and more members will not lower "
            f"it. For this row, set infinite.draws={draws}."
        )


def shared_errors(rows: Iterable) -> dict[tuple[Key, float], SharedError]:
    """Indexes the rows of `limit_errors.csv` at one weight variance by quantity and time."""
    errors: dict[tuple[Key, float], SharedError] = {}
    for row in rows:
        key = Key(row.quantity, row.split, 0 if pd.isna(row.layer) else int(row.layer))
        time = row.step if pd.isna(row.tau) else row.tau
        error = errors.setdefault((key, time), SharedError({}, row.draws, row.has_floor))
        error.by_width[row.width] = row.limit_stderr
    return errors

"""Whether a positive quantity grows with width, holds or falls."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ntk_vs_finite.estimators.estimate import MAX_GROUPS
from ntk_vs_finite.width_fits.series import WidthSeries


class Exponent(NamedTuple):
    """Of width, with its 95% interval. All NaN where there is none."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def falls(self) -> bool:
        return self.high < -0.25

    @property
    def grows(self) -> bool:
        return self.low > 0.25

    @property
    def likely_grows(self) -> bool:
        return self.value > 0.25 and self.low > 0

    @property
    def holds(self) -> bool:
        """Whether the interval excludes ±½, and also contains 0 or lies within ±¼."""
        reach = max(-self.low, self.high)
        return reach <= 0.25 or (reach < 0.5 and self.low <= 0 <= self.high)

    @property
    def spelled_out(self) -> str:
        return str(self).replace("(", "(95% interval: ")

    def __str__(self) -> str:
        return "{:z.2f} ({:z.2f} to {:z.2f})".format(*self).replace("-", "−")


def fit(series: WidthSeries) -> Exponent:
    """A straight line through the logs of `width` and `value`, from at least three widths.

    Its error is that which the rows' `stderr` implies, or their scatter about it, if that is more.
    """
    if len(series) < 3 or not (series.values > 0).all():
        return Exponent()
    x, y = np.log(series.widths), np.log(series.values)
    x, y = x - x.mean(), y - y.mean()
    slope = x @ y / (x @ x)
    # In logs the lower bar is the longer. It matters where one member outweighs the rest.
    relative = np.minimum(series.errors / series.values, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        claimed = np.linalg.norm(x * np.log1p(-relative)) / (x @ x)
    scatter = np.linalg.norm(y - slope * x) / math.sqrt((len(series) - 2) * (x @ x))
    # The narrowest and the widest ensembles carry most of the error.
    margin = special.stdtrit(2 * (min(series.members, MAX_GROUPS) - 1), 0.975) * max(
        claimed, scatter
    )
    return Exponent(float(slope), float(slope - margin), float(slope + margin))


def at_last_time(rows: pd.DataFrame) -> pd.DataFrame:
    """Those of the last time after the start that three widths reached."""
    times = rows.tau.fillna(rows.step.astype(float))
    reached = rows.width[times > 0].groupby(times).nunique()
    return rows[times == reached.index[reached >= 3].max()].sort_values("width", kind="stable")

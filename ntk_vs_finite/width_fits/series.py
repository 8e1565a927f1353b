"""The input of every fit: one quantity, with its standard errors, at several widths.

Each width has one ensemble of networks, which are called its members.
"""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd

from ntk_vs_finite.estimators.estimate import Estimate


@dataclasses.dataclass(frozen=True)
class WidthSeries:
    """The values of one quantity in ensembles of several widths.

    Attributes:
      widths: `(widths,)`, in increasing order.
      values: `(widths,)`, the quantity in each ensemble.
      errors: `(widths,)`, the standard errors of the values, from a jackknife over the members.
        An ensemble that is too small for that has NaN.
      members: The size of each ensemble, which sets how well the errors themselves are known.
      estimates: The values with their errors by source, if those are known. Without them the
        errors at different widths count as independent.
    """

    widths: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    members: int
    estimates: tuple[Estimate, ...] = ()

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, members: int) -> Self:
        """Reads the series from a table that has the columns `width`, `value` and `stderr`."""
        widths, values, errors = (rows[c].to_numpy(float) for c in ("width", "value", "stderr"))
        return cls(widths, values, errors, members)

    @classmethod
    def from_estimates(cls, by_width: Mapping[int, Estimate], members: int) -> Self:
        """Makes the series from an estimate at each width, and keeps their errors by source."""
        values, errors = np.array([(e.value, e.stderr) for e in by_width.values()]).T
        # Errors from the members can be matched across the widths only in ensembles of one size.
        alike = len({np.shape(e.members) for e in by_width.values()}) == 1
        estimates = tuple(by_width.values()) if alike else ()
        return cls(np.array(list(by_width), float), values, errors, members, estimates)

    @property
    def has_errors(self) -> bool:
        """Whether every value has an error. If not, a fit must go by the scatter about its law."""
        return not np.isnan(self.errors).any()

    def __len__(self) -> int:
        return len(self.widths)

    def without_narrowest(self, count: int) -> "WidthSeries":
        """Returns the series without its first `count` widths."""
        widths, values, errors = self.widths[count:], self.values[count:], self.errors[count:]
        return WidthSeries(widths, values, errors, self.members, self.estimates[count:])

    def weighted_sum(self, weights: np.ndarray) -> Estimate:
        """Returns the sum of the values times the `(widths,)` weights, with its error."""
        if not self.estimates:
            return Estimate(float(weights @ self.values), members=weights * self.errors)
        terms = (e * weight for e, weight in zip(self.estimates, weights, strict=True))
        return sum(terms, Estimate(0.0))

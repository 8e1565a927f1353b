"""The input of every fit: one quantity, with its standard errors, at several widths."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd


@dataclasses.dataclass(frozen=True)
class WidthSeries:
    """The values of one quantity in ensembles of several widths.

    Attributes:
      widths: `(widths,)`, in increasing order.
      values: `(widths,)`, the quantity in each ensemble.
      errors: `(widths,)`, the standard errors of the values, from a jackknife over the members.
      members: The size of each ensemble, which sets how well the errors themselves are known.
    """

    widths: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    members: int

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, members: int) -> Self:
        """Reads the series from a table that has the columns `width`, `value` and `stderr`."""
        widths, values, errors = (rows[c].to_numpy(float) for c in ("width", "value", "stderr"))
        return cls(widths, values, errors, members)

    def __len__(self) -> int:
        return len(self.widths)

    def without_narrowest(self, count: int) -> Self:
        """Returns the series without its first `count` widths."""
        widths, values, errors = self.widths[count:], self.values[count:], self.errors[count:]
        return dataclasses.replace(self, widths=widths, values=values, errors=errors)

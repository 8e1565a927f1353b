"""Fits `a + b/width`, the first two terms of an ensemble average's expansion in 1/width.

`a` is the average at infinite width. Each width is weighted as if the variance between its members
fell as 1/width. The weights therefore depend on the widths alone, and apply to whole arrays too.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.width_fits import least_squares
from ntk_vs_finite.width_fits.series import WidthSeries


class WidthExpansion(NamedTuple):
    """`value = limit + coefficient/width`."""

    limit: Estimate
    coefficient: Estimate


def fit(series: WidthSeries) -> WidthExpansion:
    """Fits the expansion to a series of at least three widths.

    The errors are propagated from those of the values. Where the values scatter about the law by
    more than that, the errors are widened to match the scatter.
    """
    basis, deviations = _design(series.widths)
    terms = map(series.weighted_sum, least_squares.linear_weights(basis, deviations))
    from_scatter = least_squares.errors_from_scatter(basis, deviations, series.values)
    return WidthExpansion(*map(_with_error_of_at_least, terms, from_scatter))


def limit_weights(widths: Sequence[int]) -> np.ndarray:
    """Returns the `(widths,)` weights whose sum over a value at each width gives the limit."""
    return least_squares.linear_weights(*_design(np.asarray(widths, float)))[0]


def _design(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the law's two terms at each width, and the values' relative standard deviations."""
    return widths[:, None] ** [0, -1], widths**-0.5


def _with_error_of_at_least(term: Estimate, stderr: float) -> Estimate:
    missing_variance = max(stderr**2 - np.nan_to_num(term.stderr) ** 2, 0)
    return dataclasses.replace(term, draws=math.sqrt(term.draws**2 + missing_variance))

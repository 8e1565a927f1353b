"""Fits `a + b/width`, the first two terms of an ensemble average's expansion in 1/width.

`a` is the average at infinite width. Under feature learning each width is weighted as if the
variance between its networks fell as 1/width. In the kernel regime that variance stays constant,
and all widths weigh the same. The weights depend on the widths alone, and so apply to whole arrays
too.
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
    """The two fitted terms of `value = limit + coefficient/width`, with their errors."""

    limit: Estimate
    coefficient: Estimate


def fit(series: WidthSeries, equal_weights: bool = False) -> WidthExpansion:
    """Fits the expansion to a series of at least three widths.

    The errors are propagated from those of the values. Where the values scatter about the law by
    more than that, the errors are widened to match the scatter. Values without errors have only the
    scatter.
    """
    basis, deviations = _design(series.widths, equal_weights)
    weights = least_squares.linear_weights(basis, deviations)
    terms = map(series.weighted_sum, weights)
    if not series.has_errors:
        terms = map(Estimate, weights @ series.values)
    from_scatter = least_squares.errors_from_scatter(basis, deviations, series.values)
    return WidthExpansion(*map(_with_error_of_at_least, terms, from_scatter))


def limit_weights(widths: Sequence[int], equal_weights: bool = False) -> np.ndarray:
    """Returns the `(widths,)` weights whose sum over a value at each width gives the limit."""
    return least_squares.linear_weights(*_design(np.asarray(widths, float), equal_weights))[0]


def runs_away(series: WidthSeries) -> bool:
    """Whether the values are seen to go on changing with width, and to approach no limit.

    That is so if `a + b/width` describes them significantly worse than a law without a limit does:
    `a + b · f(width)`, where `f` is the logarithm, or the power ½, 1 or 2.
    """
    if not (series.errors > 0).all():
        return False

    def chi2(term: np.ndarray) -> float:
        basis = np.column_stack([np.ones(len(series)), term])
        fitted = basis @ least_squares.linear_weights(basis, series.errors) @ series.values
        return np.square((fitted - series.values) / series.errors).sum()

    widths = series.widths / series.widths[-1]
    endless = min(map(chi2, (np.log(widths), widths**0.5, widths, widths**2)))
    return bool(chi2(1 / widths) > endless + least_squares.chi2_margin(series, endless))


def is_rejected(series: WidthSeries) -> bool:
    """Whether the values miss `a + b/width` by more than their errors and higher orders allow."""
    if not (series.errors > 0).all():
        return False
    basis, deviations = _design(series.widths, equal_weights=True)
    fitted = basis @ least_squares.linear_weights(basis, deviations) @ series.values
    return least_squares.rejects(series, fitted)


def _design(widths: np.ndarray, equal_weights: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the law's two terms at each width, and the values' relative standard deviations."""
    return widths[:, None] ** [0, -1], widths ** (0 if equal_weights else -0.5)


def _with_error_of_at_least(term: Estimate, stderr: float) -> Estimate:
    missing_variance = max(stderr**2 - np.nan_to_num(term.stderr) ** 2, 0)
    return dataclasses.replace(term, draws=math.sqrt(term.draws**2 + missing_variance))

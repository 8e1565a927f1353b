"""Measures how fast an information that has no limit grows with the width."""

import numpy as np

from ntk_vs_finite.estimators.estimate import Estimate


def per_doubling(widths: np.ndarray, values: np.ndarray, errors: np.ndarray) -> Estimate:
    """Returns the slope of a straight line through the values against `log₂(width)`.

    Its error is propagated from those of the values, or taken from their scatter about the line if
    that is larger.

    Args:
      widths: `(widths,)`, at least three.
      values: `(widths,)`, the information at each width.
      errors: `(widths,)`, the standard errors of the values.
    """
    doublings = np.log2(widths) - np.log2(widths).mean()
    weights = doublings / (doublings @ doublings)
    slope = weights @ values
    residuals = values - values.mean() - slope * doublings
    scatter = np.linalg.norm(residuals) / np.sqrt(len(widths) - 2)
    error = max(np.linalg.norm(weights * errors), np.linalg.norm(weights) * scatter)
    return Estimate(float(slope), draws=float(error))

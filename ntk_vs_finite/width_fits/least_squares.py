"""Weighted least squares, and the 95% intervals that all fits against width share.

Every law has two free parameters. Where both enter linearly, `linear_weights` solves for them.
Where one does not, it is scanned over a grid, and `fit_amplitudes` solves for the other.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ntk_vs_finite.estimators.estimate import MAX_GROUPS
from ntk_vs_finite.width_fits.series import WidthSeries

_PARAMETERS = 2
MIN_WIDTHS = _PARAMETERS + 1  # With fewer widths any law fits, so none can be tested.

# A law holds only to leading order in 1/width, so a value may miss it by this share of itself.
_HIGHER_ORDER_SHARE = 0.05


class AmplitudeFits(NamedTuple):
    """The best multiple of each of several candidate curves. All arrays are `(candidates,)`.

    Attributes:
      amplitudes: The factor that brings each curve closest to the values.
      precisions: One over the variance of each amplitude.
      chi2: The sum of the squared residuals, each in units of its standard error.
    """

    amplitudes: np.ndarray
    precisions: np.ndarray
    chi2: np.ndarray

    @property
    def best(self) -> int:
        """The index of the candidate that fits best."""
        return int(np.argmin(self.chi2))


def fit_amplitudes(series: WidthSeries, curves: np.ndarray) -> AmplitudeFits:
    """Fits `amplitude · curve` to the series, for each row of `(candidates, widths)` curves."""
    curves, values = curves / series.errors, series.values / series.errors
    precisions = np.square(curves).sum(1)
    amplitudes = curves @ values / precisions
    chi2 = np.square(values - amplitudes[:, None] * curves).sum(1)
    return AmplitudeFits(amplitudes, precisions, chi2)


def linear_weights(basis: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Returns the matrix that maps a value at each width to the coefficients of a linear law.

    Args:
      basis: `(widths, terms)`, each term of the law at each width.
      deviations: `(widths,)`, the standard deviations of the values, up to a common factor.

    Returns:
      `(terms, widths)`.
    """
    return np.linalg.pinv(basis / deviations[:, None]) / deviations


def errors_from_scatter(
    basis: np.ndarray, deviations: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Returns the `(terms,)` standard errors that the residuals of a linear fit imply.

    They exceed the errors propagated from the values wherever the law fits badly. `values` is
    `(widths,)`, and the other arguments are those of `linear_weights`.
    """
    weights = linear_weights(basis, deviations)
    chi2 = np.square((values - basis @ weights @ values) / deviations).sum()
    return np.sqrt(chi2 / (len(values) - _PARAMETERS) * np.square(weights * deviations).sum(1))


def t_multiplier(members: int, ensembles: int = 1) -> float:
    """Returns how many standard errors a 95% interval reaches to each side, by Student's t.

    Args:
      members: The number of networks in an ensemble.
      ensembles: How many independent ensembles contribute to the error.
    """
    return float(special.stdtrit(ensembles * _degrees_of_freedom(members), 0.975))


def scatter_multiplier(series: WidthSeries, parameters: int = _PARAMETERS) -> float:
    """Returns how many standard errors a 95% interval reaches to each side, by Student's t.

    It is for an error that comes from the scatter about a law with this many fitted parameters.
    """
    return float(special.stdtrit(len(series) - parameters, 0.975))


def chi2_margin(series: WidthSeries, best_chi2: float) -> float:
    """Returns how far above `best_chi2` the χ² of a fit within the 95% interval may lie.

    The margin is t². It grows in proportion if even the best fit misses by more than the errors.
    """
    return t_multiplier(series.members) ** 2 * max(1, best_chi2 / (len(series) - _PARAMETERS))


def rejects(series: WidthSeries, fitted: np.ndarray, level: float = 0.01) -> bool:
    """Whether an F-test at this level rejects a law that has these `(widths,)` fitted values."""
    variances = series.errors**2 + (_HIGHER_ORDER_SHARE * series.values) ** 2
    chi2, spare = np.sum((series.values - fitted) ** 2 / variances), len(series) - _PARAMETERS
    return special.fdtrc(spare, _degrees_of_freedom(series.members), chi2 / spare) < level


def margins(series: WidthSeries) -> np.ndarray:
    """Returns, for each width, how far the 95% interval of its value reaches to each side."""
    return t_multiplier(series.members) * series.errors


def clearly_nonzero(series: WidthSeries) -> np.ndarray:
    """Returns, for each width, whether the 95% interval of its value excludes zero."""
    return np.abs(series.values) > margins(series)


def excess_over_widest(series: WidthSeries) -> np.ndarray:
    """Returns by how much the size of each narrower width's value exceeds that of the widest's.

    The unit is the 95% margin of that difference, so above 1 the value clearly falls on the way to
    the widest width, and below −1 it clearly rises.
    """
    sizes, reach = np.abs(series.values), margins(series)
    return (sizes[:-1] - sizes[-1]) / np.hypot(reach[:-1], reach[-1])


def _degrees_of_freedom(members: int) -> int:
    """Returns the degrees of freedom of a jackknife's standard error."""
    return min(members, MAX_GROUPS) - 1

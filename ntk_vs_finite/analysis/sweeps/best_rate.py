"""Finds the learning rate that gives one width its lowest loss, from a grid of tried rates.

The best rate is the vertex of a parabola in the log of the rate, through the lowest mean loss and
its two neighbours. A member is one network of an ensemble. It starts from the same parameters and
takes the same batches at every rate, so the luck of its start is shared among the rates, and the
jackknife leaves it out at all of them at once.
"""

import enum
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.width_fits import least_squares

# A real loss rises more steeply towards high rates, so a parabola misses its minimum by up to about
# this share of the grid's step. Much of that miss is the same at every width, and the second share
# is what remains when widths are compared. The benchmark `best_rate_coverage` checks both.
PARABOLA_MISS, PARABOLA_MISS_BETWEEN_WIDTHS = 1 / 4, 1 / 6


class Kind(enum.Enum):
    """What the grid shows of the best rate."""

    INSIDE = enum.auto()  # The loss is higher at the rates on both sides.
    BESIDE_DIVERGED = enum.auto()  # A neighbour diverged, so there is no parabola.
    TOO_LOW = enum.auto()  # The grid is too low: its highest rate has the lowest loss.
    TOO_HIGH = enum.auto()  # The grid is too high: its lowest rate has the lowest loss.
    FLAT = enum.auto()  # One edge has the lowest loss, and the other is not clearly worse.
    ALL_DIVERGED = enum.auto()


class BestRate(NamedTuple):
    """One width's best rate, with its errors by source. All errors are in the log of the rate.

    Attributes:
      kind: What the grid shows.
      rate: The best rate. It is a tried one if there is no parabola, and NaN if all diverged.
      grid_below: How far below `rate` the minimum may lie because there is no parabola, or because
        a distant rate is about as good. It is infinite beyond an edge of the grid.
      grid_above: The same above `rate`.
      members: The size of the ensemble.
      step: The spacing of the three rates of the parabola, or 0 if there is none.
      member_error: The standard error from the members.
      data_errors: `(data seeds,)`, the signed error that each data seed contributes. Its norm is
        the standard error from the data. It is empty unless there are several data seeds.
    """

    kind: Kind
    rate: float
    grid_below: float
    grid_above: float
    members: int
    step: float = 0.0
    member_error: float = 0.0
    data_errors: np.ndarray = np.zeros(0)

    def margins(self, between_widths: bool = False) -> tuple[float, float]:
        """Returns how far the 95% interval reaches below and above, in the log of the rate.

        Args:
          between_widths: Whether the interval is for a fit across widths. At least two ensembles
            then contribute to the error, which is therefore better known.
        """
        ensembles = 2 if between_widths else 1
        miss = self.step * (PARABOLA_MISS_BETWEEN_WIDTHS if between_widths else PARABOLA_MISS)
        random = least_squares.t_multiplier(self.members, ensembles) * self.member_error
        if seeds := len(self.data_errors):
            multiplier = least_squares.t_multiplier(seeds, ensembles)
            random = math.hypot(random, multiplier * np.linalg.norm(self.data_errors))
        return math.hypot(random, miss, self.grid_below), math.hypot(random, miss, self.grid_above)


def fit(rates: np.ndarray, losses: np.ndarray) -> BestRate:
    """Finds the best rate, with its errors.

    Args:
      rates: The tried rates in increasing order, `(rates,)`.
      losses: Each network's last training loss, `(rates, data seeds, members)`. All the losses of a
        rate that diverged are infinite.
    """
    x, mean, members = np.log(rates), losses.mean((1, 2)), losses.shape[2]
    if np.isinf(mean).all():
        return BestRate(Kind.ALL_DIVERGED, math.nan, math.inf, 0.0, members)
    best, vertex = int(mean.argmin()), _vertex(x, mean)
    has_parabola = _has_parabola(mean, best)
    padded = np.concatenate([[-np.inf], x, [np.inf]])
    low, high = (vertex, vertex) if has_parabola else (padded[best], padded[best + 2])
    for rival in _rivals(losses, best):
        if not has_parabola and best in (0, len(x) - 1):  # The loss may be flat from edge to edge.
            low, high = min(low, padded[rival]), max(high, padded[rival + 2])
        elif abs(rival - best) > 1:  # The neighbours are covered already.
            low, high = min(low, x[rival]), max(high, x[rival])
    kind = {
        (False, False): Kind.INSIDE if has_parabola else Kind.BESIDE_DIVERGED,
        (True, False): Kind.TOO_HIGH,
        (False, True): Kind.TOO_LOW,
        (True, True): Kind.FLAT,
    }[math.isinf(low), math.isinf(high)]
    return BestRate(
        kind,
        math.exp(vertex) if has_parabola else float(rates[best]),
        vertex - low,
        high - vertex,
        members,
        (x[best + 1] - x[best - 1]) / 2 if has_parabola else 0.0,
        float(np.linalg.norm(_jackknife(x, losses.mean(1)))),
        _jackknife(x, losses.mean(2)) if losses.shape[1] > 1 else np.zeros(0),
    )


def _has_parabola(mean: np.ndarray, best: int) -> bool:
    return 0 < best < len(mean) - 1 and bool(np.isfinite(mean[best - 1 : best + 2]).all())


def _vertex(x: np.ndarray, mean: np.ndarray) -> float:
    """Returns the minimum of the parabola around the lowest loss, or else that loss's own `x`."""
    best = int(mean.argmin())
    if not _has_parabola(mean, best):
        return float(x[best])
    near = slice(best - 1, best + 2)
    curvature, slope, _ = np.polyfit(x[near] - x[best], mean[near] - mean[best], 2)
    return float(x[best] - slope / (2 * curvature))


def _rivals(losses: np.ndarray, best: int) -> list[int]:
    """Returns the other rates whose loss is not clearly higher than that of the best one.

    A rate is clearly worse if it is so for every network, or by a paired t-test over the members.
    """
    rivals, members = [], losses.shape[2]
    for index in np.flatnonzero(np.isfinite(losses).all((1, 2))):
        excess = losses[index] - losses[best]
        variance = excess.mean(0).var(ddof=1) / members
        if len(excess) > 1:
            variance += excess.mean(1).var(ddof=1) / len(excess)
        significant = excess.mean() > special.stdtrit(members - 1, 0.975) * math.sqrt(variance)
        if index != best and not (significant or (excess > 0).all()):
            rivals.append(int(index))
    return rivals


def _jackknife(x: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Returns each group's signed error in the vertex, from `(rates, samples)` losses."""
    samples = losses.shape[1]
    replicates = [_vertex(x, losses[:, kept].mean(1)) for kept in estimate.leave_out(samples)]
    return np.asarray(estimate.jackknife(estimate.Estimate(0.0), replicates, samples).members)

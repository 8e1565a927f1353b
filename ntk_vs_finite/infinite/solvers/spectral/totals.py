"""The ensemble's path length, parameter distance and I(θ;D), which are sums over the modes.

They depend only on the NTK's eigenvalues, and on the power of the initial residual `Y − z₀` in each
mode. So the exact solver's modes and the iterative solver's approximate ones share these formulas.

A mode is an eigenvector of the NTK. The power in it is the square of the residual's component along
it, and its progress is the share of that component which training has fitted. A twin is the
infinitely wide network that starts from the same outputs as one finite network.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite.solvers.spectral import mode_progress, paths
from ntk_vs_finite.infinite.solvers.spectral.paths import ModePaths
from ntk_vs_finite.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class EnsembleTotals:
    """Gives the `totals` of the ensemble's `Moments`.

    Attributes:
      values: `(modes,)`, the NTK's eigenvalues, rising.
      power: `(1 + replicates, modes)`. The first row is the initial residual's mean square in each
        mode, summed over the outputs. If that was estimated, the others are jackknife replicates.
      drawn_power: `(draws, modes)`, the same square for single networks drawn from the ensemble.
      fisher_trace: The NTK's trace times the number of outputs.
      recipe: The ridge and the centring matter here.
    """

    values: np.ndarray
    power: np.ndarray
    drawn_power: np.ndarray
    fisher_trace: float
    recipe: Recipe

    def initial_paths(self, twin_power: np.ndarray | None = None) -> ModePaths:
        """Returns the paths before training, to be extended and then given to `after`.

        Their single paths are one for each replicate, and then one for each row of `twin_power`.
        """
        singles = self.power[1:] if twin_power is None else np.vstack([self.power[1:], twin_power])
        return ModePaths.before_training(self.power[0], self.drawn_power, singles)

    def after(self, progress: np.ndarray, path: ModePaths) -> dict[str, Estimate]:
        """Returns the totals once the modes have made that `(modes,)` progress along that path."""
        shortfall = path.length.value - path.bound
        return {
            "path_length": _with_replicates(path.length, self._bounds(path) + shortfall),
            "param_distance_sq": self._weighted_power(np.square(progress) / self.values),
        }

    def under_flow(self, taus: Sequence[float]) -> list[dict[str, Estimate]]:
        """Returns the totals under gradient flow at each of the rising `taus`."""
        values, ridge = self.values, self.recipe.ridge
        progress = mode_progress.under_flow(values, ridge, taus)
        flowed = paths.under_flow(self.initial_paths(), values, ridge, taus)
        return [
            self.after(h, path) | self._only_under_flow(tau, h, path)
            for tau, h, path in zip(taus, progress, flowed, strict=True)
        ]

    def _only_under_flow(self, tau: float, h: np.ndarray, path: ModePaths) -> dict[str, Estimate]:
        """Returns the totals that Shwartz-Ziv and Alemi derive for gradient flow."""
        values, speeds = self.values, self.values + self.recipe.ridge
        energy = values**2 / speeds * -np.expm1(-2 * tau * speeds) / 2  # ∫ ‖ż(X)‖² dτ, their eq. 18
        totals = {
            "path_length_bound": _with_replicates(Estimate(path.bound), self._bounds(path)),
            "path_energy": self._weighted_power(energy),
        }
        # Their eq. 27 for I(θ;D), and its derivative in τ, hold only without ridge and centring.
        if not (self.recipe.ridge or self.recipe.center):
            rate = 2 * h * np.exp(-tau * values)
            totals["i_theta_d_rate"] = self._weighted_power(rate, self.fisher_trace)
            if tau < math.inf:
                distance, trace_term = np.square(h) / values, tau * self.fisher_trace
                totals["i_theta_d_estimate"] = self._weighted_power(distance, trace_term)
        return totals

    def _bounds(self, path: ModePaths) -> np.ndarray:
        """Returns each replicate of `path.bound`, which is the length of a path of mean power."""
        return path.single_lengths[: len(self.power) - 1]

    def _weighted_power(self, weights: np.ndarray, constant: float = 0.0) -> Estimate:
        """Returns a constant plus the sum of the modes' power times `(modes,)` weights."""
        # A matrix product could round equal rows differently, which would look like an error.
        sums = np.array([power @ weights + constant for power in self.power])
        return _with_replicates(Estimate(float(sums[0])), sums[1:])


def _with_replicates(whole: Estimate, replicates: np.ndarray) -> Estimate:
    """Adds the error that the jackknife's replicates imply, if there are any."""
    if not len(replicates):
        return whole
    changes = list(replicates - whole.value)  # Equal replicates then give exactly no error.
    return whole + estimate.from_sample(Estimate(0.0), changes, len(changes), debias=False)

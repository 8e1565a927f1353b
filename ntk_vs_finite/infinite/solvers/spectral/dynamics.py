"""The exact dynamics of the squared loss with full batches, from the NTK's eigendecomposition.

Each eigenvector, or mode, trains independently. A twin is the infinitely wide network that starts
from the same outputs as one finite network. `Dynamics` and `FlowDynamics` document the methods.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.solution import (
    Moments,
    NetworkSample,
    Solved,
    SolverSnapshot,
    SplitOutputs,
)
from ntk_vs_finite.infinite.solvers.base import FlowDynamics
from ntk_vs_finite.infinite.solvers.spectral import closed_form, mode_progress, paths, spectrum
from ntk_vs_finite.infinite.solvers.spectral.totals import EnsembleTotals
from ntk_vs_finite.training.schedule import Schedule


class SpectralDynamics(FlowDynamics):
    """Solves gradient flow, and the steps of any linear optimiser, from one decomposition."""

    @functools.cached_property
    def modes(self) -> spectrum.Spectrum:
        """The kernels and the targets in the NTK's eigenbasis."""
        modes = spectrum.decompose(self.kernel, self.data)
        return modes.centered() if self.recipe.center else modes

    @property
    def lost_modes(self) -> int:
        return self.modes.lost

    @property
    def fisher_trace(self) -> float:
        return self.modes.targets.shape[1] * self.modes.trace

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        features = self.modes.train.ntk[rows]
        return features @ features.T

    def eigenmodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.modes.values, self.modes.train.ntk / np.sqrt(self.modes.values)

    def predict(self, tau: float, split: str) -> Gaussian:
        progress = mode_progress.under_flow(self.modes.values, self.recipe.ridge, [tau])
        return closed_form.moments(self.modes, self.modes.split(split), progress)[0]

    def flow(self, taus: Sequence[float]) -> Solved[Moments]:
        modes, noise = self.modes, self.data.noise_variance
        totals = self._totals.under_flow(taus)
        if noise and not (self.recipe.ridge or self.recipe.center):
            bounds = closed_form.i_theta_d_lower(modes, [t for t in taus if t < math.inf], noise)
            for at_tau, bound in zip(totals, bounds, strict=False):
                at_tau["i_theta_d_lower"] = Estimate(bound)
        progress = mode_progress.under_flow(modes.values, self.recipe.ridge, taus)
        return Solved(list(self._moments(progress, totals)))

    def solve(self, schedule: Schedule, starts: SplitOutputs) -> Solved[SolverSnapshot]:
        modes = self.modes
        residual = modes.project(self.data.train.y - starts["train"])
        scaled_power = np.square(residual).sum(-1)
        initial = self._totals.initial_paths(twin_power=scaled_power * modes.values)
        progress, extended = paths.under_steps(initial, self.recipe, schedule, modes.values)
        ensemble = self._moments(progress, list(map(self._totals.after, progress, extended)))
        snapshots = []
        for moments, h, path in zip(ensemble, progress, extended, strict=True):
            train, test = (
                closed_form.twins(modes.split(s), starts[s], residual, h) for s in SPLITS
            )
            distance = scaled_power @ np.square(h)
            twins = NetworkSample(train, test, path.single_lengths, distance, starts["test"])
            snapshots.append(SolverSnapshot(moments, twins))
        return Solved(snapshots)

    @functools.cached_property
    def _totals(self) -> EnsembleTotals:
        modes, rng = self.modes, np.random.default_rng(self.seed)
        root = algebra.covariance_root(modes.prior)
        draws = int(np.clip(2**17 // len(root), 512, 4096))
        drawn_power = modes.values * sum(
            np.square(target - rng.standard_normal((draws, root.shape[1])) @ root.T)
            for target in modes.targets.T
        )
        power = modes.power[None]
        return EnsembleTotals(modes.values, power, drawn_power, self.fisher_trace, self.recipe)

    def _moments(
        self, progress: np.ndarray, totals: Sequence[dict[str, Estimate]]
    ) -> Iterator[Moments]:
        """Yields the ensemble for each row of `progress`, `(times, modes)`."""
        modes = self.modes
        train, test = (closed_form.moments(modes, modes.split(s), progress) for s in SPLITS)
        untrained = Gaussian(np.zeros_like(self.data.test.y), modes.test.variance)
        for i, h in enumerate(progress):
            if i == 0 or not np.array_equal(h, progress[i - 1]):
                outputs = {"train": train[i], "test": test[i]}
            yield Moments(outputs, untrained, totals[i])

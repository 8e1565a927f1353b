"""The limit from one eigendecomposition: the squared loss, full batches and a linear optimiser."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite import closed_form, paths, spectrum
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.solution import (
    FlowDynamics,
    Moments,
    NetworkSample,
    Outputs,
    SolverSnapshot,
)
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Schedule


@dataclasses.dataclass(frozen=True)
class Spectral(FlowDynamics):
    network: AnalyticKernel
    data: Dataset
    recipe: Recipe
    seed: int

    @functools.cached_property
    def modes(self) -> spectrum.Spectrum:
        modes = spectrum.decompose(self.network, self.data, self.recipe.ridge)
        return modes.centered() if self.recipe.center else modes

    @property
    def lost_modes(self) -> int:
        return self.modes.lost

    @property
    def fisher_trace(self) -> float:
        return closed_form.fisher_trace(self.modes)

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        features = self.modes.train.ntk[rows]
        return features @ features.T

    def eigenmodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.modes.values, self.modes.train.ntk / np.sqrt(self.modes.values)

    def predict(self, tau: float, split: str) -> Gaussian:
        progress = closed_form.flow(self.modes, [tau])
        return closed_form.moments(self.modes, self.modes.split(split), progress)[0]

    def flow(self, taus: Sequence[float]) -> Iterator[Moments]:
        modes = self.modes
        walked = list(paths.under_flow(self._unmoved, modes, taus))
        information = self._parameter_information(taus)
        for i, moments in enumerate(self._moments(closed_form.flow(modes, taus), walked)):
            own = {
                "path_length_bound": walked[i].bound,
                "path_energy": closed_form.path_energy(modes, taus[i]),
            } | {name: values[i] for name, values in information.items() if i < len(values)}
            exact = {name: Estimate(value) for name, value in own.items()}
            yield moments._replace(totals={**moments.totals, **exact})

    def solve(self, schedule: Schedule, starts: Outputs) -> Iterator[SolverSnapshot]:
        modes = self.modes
        residual = modes.project(self.data.train.y - starts["train"])
        power = np.square(residual).sum(-1)
        unmoved = self._unmoved.with_twins(power * modes.values)
        progress, walked = paths.under_steps(unmoved, self.recipe, schedule, modes.values)
        for moments, h, path in zip(self._moments(progress, walked), progress, walked, strict=True):
            train, test = (
                closed_form.twins(modes.split(s), starts[s], residual, h) for s in SPLITS
            )
            distance = closed_form.param_distance_sq(power, h)
            yield SolverSnapshot(
                moments, NetworkSample(train, test, path.twins, distance, starts["test"])
            )

    def _parameter_information(self, taus: Sequence[float]) -> dict[str, list[float]]:
        """I(θ;D) at the first so many of `taus`. Its formulas hold for plain training alone."""
        if self.recipe.ridge or self.recipe.center:
            return {}
        modes, noise = self.modes, self.data.noise_variance
        finite = [tau for tau in taus if tau < math.inf]
        return {
            "i_theta_d_rate": [closed_form.i_theta_d_rate(modes, tau) for tau in taus],
            "i_theta_d_estimate": [closed_form.i_theta_d_estimate(modes, tau) for tau in finite],
            "i_theta_d_lower": closed_form.i_theta_d_lower(modes, finite, noise) if noise else [],
        }

    @functools.cached_property
    def _unmoved(self) -> paths.Paths:
        return paths.start(self.modes, self.seed)

    def _moments(self, progress: np.ndarray, walked: Sequence[paths.Paths]) -> Iterator[Moments]:
        modes = self.modes
        train, test = (closed_form.moments(modes, modes.split(s), progress) for s in SPLITS)
        untrained = Gaussian(np.zeros_like(self.data.test.y), modes.test.variance)
        for i, (h, path) in enumerate(zip(progress, walked, strict=True)):
            if i == 0 or not np.array_equal(h, progress[i - 1]):
                outputs = {"train": train[i], "test": test[i]}
            distance = Estimate(float(closed_form.param_distance_sq(modes.power, h)))
            totals = {"path_length": path.length, "param_distance_sq": distance}
            yield Moments(outputs, untrained, totals)

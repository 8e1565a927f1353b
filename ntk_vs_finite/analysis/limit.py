"""The figures of the closed form: `infinite`, `matched`, and each member's `twin`."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.analysis import quantities
from ntk_vs_finite.analysis.members import SPLITS, Record
from ntk_vs_finite.analysis.quantities import Figures, Key
from ntk_vs_finite.analysis.view import View
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite import closed_form, kernels, neurons, paths, spectrum
from ntk_vs_finite.models import layers
from ntk_vs_finite.models.activations import ACTIVATIONS


@dataclasses.dataclass(frozen=True)
class Solution:
    """The closed form at one weight variance. `constants` are the figures that never move."""

    data: Dataset
    seed: int
    spectrum: spectrum.Spectrum
    constants: Figures
    unmoved: paths.Paths

    @classmethod
    def of(cls, settings: config.Settings, data: Dataset, weight_variance: float) -> "Solution":
        limit = kernels.Limit(settings.model, weight_variance)
        constants: Figures = {}
        classes, covariances = data.one_hot(data.train), limit.hidden(data.train.x)
        for layer, name in enumerate(layers.activations(settings.model.hidden), start=1):
            phi = ACTIVATIONS[name].function
            found = neurons.information(next(covariances), phi, classes, settings.seed + layer)
            constants |= quantities.gibbs_layer(layer, found, bool(data.classes))
        modes = spectrum.decompose(limit, data)
        constants[Key("fisher_trace")] = Estimate(closed_form.fisher_trace(modes))
        return cls(data, settings.seed, modes, constants, paths.start(modes, settings.seed))

    def figures(self, progress: np.ndarray, walked: Sequence[paths.Paths]) -> Iterator[Figures]:
        """What `infinite` and `matched` share, for each row of `progress`."""
        modes = self.spectrum
        train, test = (closed_form.moments(modes, p, progress) for p in (modes.train, modes.test))
        untrained = Gaussian(np.zeros_like(self.data.test.y), modes.test.variance)
        for i, (h, path) in enumerate(zip(progress, walked, strict=True)):
            if i == 0 or not np.array_equal(h, progress[i - 1]):
                z = {"train": train[i], "test": test[i]}
                scored = quantities.score(View(self.data, self.seed, z, untrained))
            distance = Estimate(float(closed_form.param_distance_sq(modes.power, h)))
            moved = {Key("path_length"): path.length, Key("param_distance_sq"): distance}
            yield scored | moved | self.constants

    def infinite(self, taus: Sequence[float]) -> Iterator[Figures]:
        """Gradient flow. What diverges with τ has no figure at infinity."""
        modes, noise = self.spectrum, self.data.noise_variance
        walked = list(paths.under_flow(self.unmoved, modes.values, taus))
        finite = [tau for tau in taus if tau < math.inf]
        lower = closed_form.i_theta_d_lower(modes, finite, noise) if noise else []
        for i, shared in enumerate(self.figures(closed_form.flow(modes, taus), walked)):
            own = {
                "path_length_bound": walked[i].bound,
                "path_energy": closed_form.path_energy(modes, taus[i]),
                "i_theta_d_rate": closed_form.i_theta_d_rate(modes, taus[i]),
            }
            if i < len(finite):
                own["i_theta_d_estimate"] = closed_form.i_theta_d_estimate(modes, taus[i])
            if i < len(lower):
                own["i_theta_d_lower"] = lower[i]
            yield shared | {Key(name): Estimate(value) for name, value in own.items()}

    def residual(self, start: Record) -> np.ndarray:
        """`(members, modes, k)`: what each member has yet to learn in each mode."""
        return self.spectrum.project(self.data.train.y - start["train"])

    def walk(
        self, visits: Iterator[tuple[int, np.ndarray]], marks: list[int], starts: list[Record]
    ) -> tuple[np.ndarray, list[paths.Paths]]:
        """Follows an optimiser's `visits`: the progress and the paths at each of `marks`.

        The paths' twins are the members of each of `starts` in turn.
        """
        residuals = np.concatenate([self.residual(start) for start in starts])
        path = self.unmoved.with_twins(np.square(residuals).sum(-1) * self.spectrum.values)
        h = np.zeros(len(self.spectrum.values))
        reached = {0: (h, path)}
        for step, visited in visits:
            if len(visited):
                path, h = path.extend(np.diff(visited, axis=0, prepend=h[None])), visited[-1]
            if step in marks:
                reached[step] = (h, path)
        return np.array([reached[mark][0] for mark in marks]), [reached[mark][1] for mark in marks]

    def twins(self, start: Record, h: np.ndarray, lengths: np.ndarray) -> Record:
        """The measurement that infinitely wide networks with these initial outputs would give."""
        residual = self.residual(start)
        outputs = {
            split: closed_form.twins(getattr(self.spectrum, split), start[split], residual, h)
            for split in SPLITS
        }
        distance = closed_form.param_distance_sq(np.square(residual).sum(-1), h)
        return outputs | {"path_length": lengths, "param_distance_sq": distance}

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        """Θ among those training points."""
        features = self.spectrum.train.ntk[rows]
        return features @ features.T

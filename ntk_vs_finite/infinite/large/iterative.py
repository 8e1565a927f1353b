"""The limit from passes over the kernel: the squared loss, full batches and a linear optimiser."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite import closed_form, kernels, paths, replay
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.large import gram, krylov
from ntk_vs_finite.infinite.large.gram import Gram
from ntk_vs_finite.infinite.large.krylov import Fit
from ntk_vs_finite.infinite.large.lanczos import Lanczos, Progress
from ntk_vs_finite.infinite.large.totals import Totals
from ntk_vs_finite.infinite.large.variances import Untrained
from ntk_vs_finite.infinite.solution import (
    Dynamics,
    FlowDynamics,
    Moments,
    NetworkSample,
    Outputs,
    SolverSnapshot,
)
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Schedule

_COLUMNS = 64  # Of twins, in one set of passes. The basis grows with them.
_CURE = "The kernel's smallest eigenvalues are beyond its reach; finite.ridge would lift them."


@dataclasses.dataclass(frozen=True)
class FromProducts(Dynamics):
    """A limit that never holds a whole kernel in one place. `notes` gains what it leaves out."""

    network: AnalyticKernel
    data: Dataset
    recipe: Recipe
    seed: int
    notes: list[str]

    @functools.cached_property
    def gram(self) -> Gram:
        return Gram(self.network, self.data.train.x, "ntk")

    @property
    def fisher_trace(self) -> float:
        return self.recipe.objective.outputs(self.data) * float(self.gram.diagonal.sum())

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        x = self.data.train.x[rows]
        return gram.between(self.gram.source, x, x)

    def eigenmodes(self) -> None:
        return None


class Iterative(FromProducts, FlowDynamics):
    lost_modes = 0  # It cannot count them.

    def predict(self, tau: float, split: str) -> Gaussian:
        ritz, progress = self._lanczos.settle(self._under_flow([tau]))
        for moments in self._moments(self._moves([Fit.of(ritz, progress)]), progress):
            return moments.outputs[split]
        raise UserError(f"The iterative solver does not converge at τ = {tau:g}. {_CURE}")

    def flow(self, taus: Sequence[float]) -> Iterator[Moments]:
        ritz, progress = self._lanczos.settle(self._under_flow(taus))
        moved = self._moves([Fit.of(ritz, progress)])
        self._note_left_out("infinite", taus[moved["test"].shape[1] :])
        totals = Totals.of(self.gram, ritz, self._untrained, self.recipe.ridge, self.seed)
        walked = paths.under_flow(totals.unmoved, totals.powers[0], taus)
        plain = not (self.recipe.ridge or self.recipe.center)
        found = zip(self._moments(moved, progress), progress, taus, walked, strict=False)
        for moments, h, tau, path in found:
            yield moments._replace(
                totals=totals.after(h, path) | totals.under_flow(tau, path, plain)
            )

    def solve(self, schedule: Schedule, starts: Outputs) -> Iterator[SolverSnapshot]:
        ritz, progress = self._lanczos.settle(
            functools.partial(replay.at_marks, self.recipe, schedule)
        )
        totals = Totals.of(self.gram, ritz, self._untrained, self.recipe.ridge, self.seed)
        _, walked = paths.under_steps(totals.unmoved, self.recipe, schedule, ritz.values)

        first, index = kernels.distinct(starts["train"])  # Centred twins are all one.
        residuals, k = self.data.train.y - starts["train"][first], self.data.train.y.shape[1]
        groups = np.array_split(residuals, math.ceil(len(first) / max(1, _COLUMNS // k)))
        fits, lengths, distances = zip(*(self._twins(schedule, own) for own in groups), strict=True)
        length, distance = (np.concatenate(own, axis=1)[:, index] for own in (lengths, distances))

        moved = self._moves([Fit.of(ritz, progress), *fits])
        self._note_left_out(
            "matched and twin", [*schedule.eval_steps.values()][moved["test"].shape[1] :]
        )
        for i, moments in enumerate(self._moments(moved, progress)):
            own = (moved[s][:, i, -len(first) * k :].reshape(-1, len(first), k) for s in SPLITS)
            train, test = (
                starts[s] + m.swapaxes(0, 1)[index] for s, m in zip(SPLITS, own, strict=True)
            )
            twins = NetworkSample(train, test, length[i], distance[i], starts["test"])
            yield SolverSnapshot(
                moments._replace(totals=totals.after(progress[i], walked[i])), twins
            )

    @functools.cached_property
    def _untrained(self) -> Untrained:
        if self.recipe.center:
            return Untrained.centered(self.data)
        return Untrained.of(self.network, self.data, self.seed)

    @functools.cached_property
    def _lanczos(self) -> Lanczos:
        return krylov.begin(
            self.gram, np.hstack([self.data.train.y, self._untrained.draws["train"]])
        )

    def _under_flow(self, taus: Sequence[float]) -> Progress:
        return lambda values: closed_form.flow_of(values, values + self.recipe.ridge, taus)

    def _moves(self, fits: Sequence[Fit]) -> dict[str, np.ndarray]:
        return krylov.moves(self.gram, self.data.test.x, fits)

    def _moments(self, moved: dict[str, np.ndarray], progress: np.ndarray) -> Iterator[Moments]:
        for i in range(moved["test"].shape[1]):
            if i == 0 or not np.array_equal(progress[i], progress[i - 1]):
                moments = self._untrained.moments({split: moved[split][:, i] for split in SPLITS})
            yield moments

    def _twins(
        self, schedule: Schedule, residuals: np.ndarray
    ) -> tuple[Fit, np.ndarray, np.ndarray]:
        """From `(twins, N, k)`. With their `(eval_steps, twins)` lengths and squared distances."""
        solver = krylov.begin(self.gram, np.hstack(list(residuals)))
        ritz, progress = solver.settle(functools.partial(replay.at_marks, self.recipe, schedule))
        power = np.square(ritz.start).reshape(len(ritz.values), len(residuals), -1).sum(-1).T
        unmoved = paths.Paths(
            power.sum(0)[None], power[:0], power, 0.0, np.zeros(0), np.zeros(len(power))
        )
        every, walked = paths.under_steps(unmoved, self.recipe, schedule, ritz.values)
        distance = np.square(every) @ (power / ritz.values).T
        return Fit.of(ritz, progress), np.array([path.twins for path in walked]), distance

    def _note_left_out(self, rows: str, taus: Sequence[float]) -> None:
        if taus:
            times = (
                "the last steps"
                if math.isnan(taus[0])
                else f"τ = {', '.join(f'{t:g}' for t in taus)}"
            )
            self.notes.append(
                f"At σw² = {self.network.weight_variance:g} the iterative solver has not converged "
                f"at {times}, so the {rows} rows are left out there. {_CURE}"
            )


def posterior(network: AnalyticKernel, data: Dataset, noise: float, seed: int) -> Moments | None:
    """The Bayesian network's, or None if it does not converge.

    A draw from the prior, trained on `K` towards the targets less some noise, is a draw from it.
    """
    nngp, untrained = Gram(network, data.train.x, "nngp"), Untrained.of(network, data, seed)
    draws = untrained.draws["train"]
    seen = draws + math.sqrt(noise) * np.random.default_rng([seed, 1]).standard_normal(draws.shape)
    solver = krylov.begin(nngp, np.hstack([data.train.y, seen]))
    fit = Fit.of(*solver.settle(lambda values: (values / (values + noise))[None]))
    moved = krylov.moves(nngp, data.test.x, [fit])
    return untrained.moments({s: moved[s][:, 0] for s in SPLITS}) if moved["test"].size else None


def largest_eigenvalue(network: AnalyticKernel, x: np.ndarray) -> float:
    """Kept where it takes long, since each command that resumes training needs it."""
    ntk = Gram(network, x, "ntk")

    def work() -> np.ndarray:
        solver = krylov.begin(ntk, np.column_stack([np.ones(len(x)), ntk.diagonal]))
        return np.array(solver.largest())

    try:
        return float(network.cache.remember(lambda: ntk.digest, work, 60.0))
    finally:
        gram.release()  # Training needs the memory.

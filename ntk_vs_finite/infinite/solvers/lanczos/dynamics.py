"""The dynamics of the squared loss with full batches, from products with a large NTK.

A twin is the infinitely wide network that starts from the same outputs as one finite network. A
mode is an eigenvector of the NTK, and its progress is the share of its initial residual (targets
minus outputs) that training has fitted. `Dynamics` and `FlowDynamics` document the methods.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite.kernels import blocks
from ntk_vs_finite.infinite.solution import (
    Moments,
    NetworkSample,
    Solved,
    SolverSnapshot,
    SplitOutputs,
)
from ntk_vs_finite.infinite.solvers.base import FlowDynamics
from ntk_vs_finite.infinite.solvers.distributed.dynamics import GramDynamics, needs_whole_spectrum
from ntk_vs_finite.infinite.solvers.lanczos import regression, ritz_powers
from ntk_vs_finite.infinite.solvers.lanczos.block_lanczos import BlockLanczos, RitzModes
from ntk_vs_finite.infinite.solvers.lanczos.initial_draws import InitialDraws
from ntk_vs_finite.infinite.solvers.lanczos.regression import KernelFit
from ntk_vs_finite.infinite.solvers.spectral import mode_progress, paths
from ntk_vs_finite.infinite.solvers.spectral.totals import EnsembleTotals
from ntk_vs_finite.training.schedule import Schedule

_TWIN_COLUMNS = 64  # The most outputs of twins that one run of Lanczos fits, to bound its basis.
_CURE = (
    "Late times depend on the kernel's smallest eigenvalues, which it cannot find. Set "
    "infinite.solver=exact if that fits in memory, or raise them with finite.ridge in a new folder."
)


class LanczosDynamics(GramDynamics, FlowDynamics):
    """Solves gradient flow, and the steps of any linear optimiser, by block Lanczos.

    Training is linear in the initial residual. So fitting the targets gives the ensemble's mean,
    and fitting a few dozen draws of the initial outputs gives its variance.
    """

    lost_modes = 0  # Lanczos cannot count them.

    def predict(self, tau: float, split: str) -> Gaussian:
        """Returns the output mean and variance on `train` or `test` at gradient-flow time `tau`."""
        ritz, progress = self._converge_under_flow([tau])
        for moments in self._moments(self._moves([KernelFit.from_ritz(ritz, progress)]), progress):
            return moments.outputs[split]
        raise UserError(f"The iterative solver does not converge at τ = {tau:g}. {_CURE}")

    def flow(self, taus: Sequence[float]) -> Solved[Moments]:
        """Returns the ensemble moments at the increasing times `taus`, as far as they converge."""
        ritz, progress = self._converge_under_flow(taus)
        ensemble = list(self._moments(self._moves([KernelFit.from_ritz(ritz, progress)]), progress))
        totals = self._totals(ritz).under_flow(taus[: len(ensemble)])
        snapshots = [now._replace(totals=t) for now, t in zip(ensemble, totals, strict=True)]
        return Solved(snapshots, self._notes("infinite", taus[len(ensemble) :]))

    def solve(self, schedule: Schedule, starts: SplitOutputs) -> Solved[SolverSnapshot]:
        """Trains the infinite ensemble and the twins, with a snapshot at each measured step.

        Args:
          schedule: The updates that the finite networks took.
          starts: Their initial outputs, `(networks, points, outputs)` for each split.
        """
        ritz, progress = self._converge_under_steps(self._lanczos, schedule)
        totals = self._totals(ritz)
        _, extended = paths.under_steps(totals.initial_paths(), self.recipe, schedule, ritz.values)

        first, index = blocks.distinct_rows(starts["train"])  # Centred twins are all the same.
        residuals, outputs = self.data.train.y - starts["train"][first], self.data.train.y.shape[1]
        groups = np.array_split(residuals, math.ceil(len(first) / max(1, _TWIN_COLUMNS // outputs)))
        fits, *by_group = zip(*(self._fit_twins(schedule, group) for group in groups), strict=True)
        lengths, distances = (np.concatenate(parts, axis=1)[:, index] for parts in by_group)

        moves, snapshots = self._moves([KernelFit.from_ritz(ritz, progress), *fits]), []
        for i, moments in enumerate(self._moments(moves, progress)):
            z = {}
            for split in SPLITS:
                of_twins = moves[split][:, i, -len(first) * outputs :]
                z[split] = starts[split] + np.stack(np.split(of_twins, len(first), axis=1))[index]
            twins = NetworkSample(z["train"], z["test"], lengths[i], distances[i], starts["test"])
            ensemble = moments._replace(totals=totals.after(progress[i], extended[i]))
            snapshots.append(SolverSnapshot(ensemble, twins))
        missing = [*schedule.eval_steps.values()][len(snapshots) :]
        return Solved(snapshots, self._notes("matched and twin", missing))

    @functools.cached_property
    def _initial(self) -> InitialDraws:
        if self.recipe.center:
            return InitialDraws.centered(self.data)
        return InitialDraws.from_kernel(self.kernel, self.data, self.seed)

    @functools.cached_property
    def _lanczos(self) -> BlockLanczos:
        """Fits the targets and the draws. Its basis is kept, and grows as later times need it."""
        columns = np.hstack([self.data.train.y, self._initial.draws["train"]])
        return regression.start_lanczos(self.gram, columns)

    def _converge_under_flow(self, taus: Sequence[float]) -> tuple[RitzModes, np.ndarray]:
        ridge = self.recipe.ridge
        return self._lanczos.converge(lambda values: mode_progress.under_flow(values, ridge, taus))

    def _converge_under_steps(
        self, lanczos: BlockLanczos, schedule: Schedule
    ) -> tuple[RitzModes, np.ndarray]:
        return lanczos.converge(functools.partial(mode_progress.under_steps, self.recipe, schedule))

    def _totals(self, ritz: RitzModes) -> EnsembleTotals:
        power, drawn = ritz_powers.estimate_powers(self.gram, ritz, self._initial, self.seed)
        return EnsembleTotals(ritz.values, power, drawn, self.fisher_trace, self.recipe)

    def _moves(self, fits: Sequence[KernelFit]) -> dict[str, np.ndarray]:
        return regression.verified_moves(self.gram, self.data.test.x, fits)

    def _moments(self, moves: dict[str, np.ndarray], progress: np.ndarray) -> Iterator[Moments]:
        """Yields the ensemble's outputs, without totals, at each time that `moves` has."""
        for i in range(moves["test"].shape[1]):
            if i == 0 or not np.array_equal(progress[i], progress[i - 1]):
                moments = self._initial.moments({split: moves[split][:, i] for split in SPLITS})
            yield moments

    def _fit_twins(
        self, schedule: Schedule, residuals: np.ndarray
    ) -> tuple[KernelFit, np.ndarray, np.ndarray]:
        """Fits the twins' `(twins, points, outputs)` initial residuals in a run of their own.

        Returns:
          The fit, then the path lengths and squared parameter distances, `(eval steps, twins)`.
        """
        lanczos = regression.start_lanczos(self.gram, np.hstack(list(residuals)))
        ritz, converged = self._converge_under_steps(lanczos, schedule)
        power = np.square(ritz.start).reshape(len(ritz.values), len(residuals), -1).sum(-1).T
        initial = paths.ModePaths.before_training(power.sum(0), power[:0], power)
        progress, extended = paths.under_steps(initial, self.recipe, schedule, ritz.values)
        lengths = np.array([path.single_lengths for path in extended])
        distances = np.square(progress) @ (power / ritz.values).T
        return KernelFit.from_ritz(ritz, converged), lengths, distances

    def _notes(self, rows: str, missing_taus: Sequence[float]) -> tuple[str, ...]:
        """Says what this solver leaves out, and at which times it has left out those `rows`."""
        lower = " and i_theta_d_lower" if self.data.noise_variance else ""
        notes = (needs_whole_spectrum(f"The table of modes{lower}"), *self._initial.notes)
        if not missing_taus:
            return notes
        times = f"τ = {', '.join(f'{tau:g}' for tau in missing_taus)}"
        if math.isnan(missing_taus[0]):
            times = "the last steps"
        return (
            *notes,
            f"At {self.kernel.label} the iterative solver has not converged at {times}, so the "
            f"{rows} rows are left out there. {_CURE}",
        )

"""The solver for whole data sets, which only multiplies vectors by the kernel."""

import math

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.kernels import Kernel
from ntk_vs_finite.infinite.solution import Moments, Solved
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.base import Dynamics, FlowDynamics, Solver
from ntk_vs_finite.infinite.solvers.distributed import gram
from ntk_vs_finite.infinite.solvers.distributed.dynamics import needs_whole_spectrum
from ntk_vs_finite.infinite.solvers.distributed.gram import Gram
from ntk_vs_finite.infinite.solvers.lanczos import regression
from ntk_vs_finite.infinite.solvers.lanczos.dynamics import LanczosDynamics
from ntk_vs_finite.infinite.solvers.lanczos.initial_draws import InitialDraws
from ntk_vs_finite.infinite.solvers.lanczos.regression import KernelFit
from ntk_vs_finite.infinite.solvers.stepped.dynamics import DistributedSteps
from ntk_vs_finite.training.recipe import Recipe


class IterativeSolver(Solver):
    """`infinite.solver=iterative`. It estimates the ensemble's variances from a few dozen draws."""

    holds_whole_kernels = False

    def check_analysis(self, kernel: Kernel) -> None:
        memory.check_iterative(self.data, kernel)

    def check_curvature(self) -> None:
        memory.check_iterative(self.data)

    def under_flow(self, kernel: Kernel, recipe: Recipe) -> FlowDynamics:
        return LanczosDynamics(kernel, self.data, recipe, self.seed)

    def step_by_step(self, kernel: Kernel, recipe: Recipe) -> Dynamics:
        return DistributedSteps(kernel, self.data, recipe, self.seed)

    def posterior(self, kernel: Kernel, noise: float) -> Solved[Moments]:
        """Turns draws from the prior into draws from the posterior.

        Each draw is corrected by kernel regression with the NNGP kernel, on the targets minus the
        draw and minus fresh noise of variance `noise`. This is Matheron's rule.
        """
        data, rng = self.data, np.random.default_rng([self.seed, 1])
        nngp = Gram(kernel, data.train.x, "nngp")
        initial = InitialDraws.from_kernel(kernel, data, self.seed)
        draws = initial.draws["train"]
        noisy = draws + math.sqrt(noise) * rng.standard_normal(draws.shape)
        lanczos = regression.start_lanczos(nngp, np.hstack([data.train.y, noisy]))
        fit = KernelFit.from_ritz(*lanczos.converge(lambda v: (v / (v + noise))[None]))
        moves = regression.verified_moves(nngp, data.test.x, [fit])
        if not moves["test"].size:
            note = (
                f"At {kernel.label} the iterative solver has not converged for nngp, whose rows "
                "are left out. Set infinite.solver=exact if that fits in memory, or raise "
                "finite.ridge in a new folder."
            )
            return Solved([], (note,))
        moments = initial.moments({split: moves[split][:, 0] for split in SPLITS})
        return Solved([moments], (needs_whole_spectrum("log_evidence"), *initial.notes))

    def largest_eigenvalue(self, kernel: Kernel) -> float:
        """Saves a result that took long, since each command that resumes training needs it."""
        ntk = Gram(kernel, self.data.train.x, "ntk")

        def work() -> np.ndarray:
            start = np.column_stack([np.ones(len(ntk.x)), ntk.diagonal])
            return np.array(regression.start_lanczos(ntk, start).largest_eigenvalue())

        try:
            return float(kernel.cache.remember(lambda: ntk.digest, work, 60.0))
        finally:
            gram.release()  # Training needs the memory.

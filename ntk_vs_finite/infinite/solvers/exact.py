"""The solver that holds whole kernel matrices, and decomposes them."""

import contextlib
from collections.abc import Iterator

import numpy as np
from scipy.sparse import linalg

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite.kernels import Kernel
from ntk_vs_finite.infinite.kernels.prior import Prior
from ntk_vs_finite.infinite.solution import Moments, Solved
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.base import Dynamics, FlowDynamics, Solver
from ntk_vs_finite.infinite.solvers.spectral.dynamics import SpectralDynamics
from ntk_vs_finite.infinite.solvers.stepped.dynamics import DenseSteps
from ntk_vs_finite.training.recipe import Recipe


class ExactSolver(Solver):
    """`infinite.solver=exact`. For N training points its memory grows as N², and its time as N³."""

    holds_whole_kernels = True

    def check_analysis(self, kernel: Kernel) -> None:
        with self._naming_the_alternative(kernel):
            memory.check_closed_form(kernel, self.data)

    def check_curvature(self) -> None:
        with self._naming_the_alternative():
            memory.check_kernel(self.data)

    def under_flow(self, kernel: Kernel, recipe: Recipe) -> FlowDynamics:
        return SpectralDynamics(kernel, self.data, recipe, self.seed)

    def step_by_step(self, kernel: Kernel, recipe: Recipe) -> Dynamics:
        return DenseSteps(kernel, self.data, recipe, self.seed)

    def posterior(self, kernel: Kernel, noise: float) -> Solved[Moments]:
        x = self.data.train.x
        prior = Prior.from_matrices(kernel.on_train(x), kernel.on_test(self.data.test.x, x))
        return Solved([prior.posterior(self.data.train.y, noise)])

    def largest_eigenvalue(self, kernel: Kernel) -> float:
        x = self.data.train.x
        start = np.random.default_rng(0).standard_normal(len(x))
        return float(linalg.eigsh(kernel.on_train(x).ntk, k=1, which="LA", v0=start)[0][0])

    @contextlib.contextmanager
    def _naming_the_alternative(self, kernel: Kernel | None = None) -> Iterator[None]:
        """Adds to a refusal whether the iterative solver would fit."""
        try:
            yield
        except UserError as error:
            raise UserError(f"{error} {memory.iterative_alternative(self.data, kernel)}") from None

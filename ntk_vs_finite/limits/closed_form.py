"""The kernel limits that have a formula: gradient flow, and the Bayesian posterior.

Neither takes the networks' steps. The time τ is that of gradient flow, which the sum of the
learning rates approaches.
"""

import functools
import logging
import math
from collections.abc import Iterator

from ntk_vs_finite.config import values
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.solution import Moments
from ntk_vs_finite.limits import kernel_errors
from ntk_vs_finite.limits.base import (
    Limit,
    LimitInputs,
    LimitSnapshot,
    LimitSolution,
    Role,
)
from ntk_vs_finite.limits.kernel_regime import why_no_fixed_kernel
from ntk_vs_finite.limits.kernel_solver import KernelSolver

log = logging.getLogger(__name__)


class GradientFlow(Limit):
    """The infinite ensemble under gradient flow on the squared loss, in closed form at any τ."""

    name = label = "infinite"
    takes_steps = False
    uses_solver = True

    def why_not(self) -> str | None:
        if reason := why_no_fixed_kernel(self.problem):
            return reason
        if not self.problem.setup.eval_times.timed:
            return (
                "it is measured at steps, since the time τ of gradient flow does not describe its "
                "training"
            )
        if self.problem.kernel_varies("ntk"):
            return (
                "a module that trains as written has another kernel at each width; under "
                "model.parameterization=ntk all its widths share one"
            )
        return None

    @property
    def role(self) -> Role:
        """Whether wider networks tend to this limit, or would only if they followed the flow."""
        setup = self.problem.setup
        flows = setup.descends or setup.recipe.optimizer.needs_time or not setup.finite.widths
        return Role.APPROACHED if flows else Role.IDEALIZED

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        log.info("Solving the closed form at %s.", inputs.solver.kernel().label)
        yield kernel_errors.solve_with_errors(functools.partial(self._solve, inputs), inputs.solver)

    def _solve(self, inputs: LimitInputs, solver: KernelSolver) -> LimitSolution:
        dynamics, notes = solver.under_flow, inputs.solver.gibbs_notes()
        constants = inputs.solver.gibbs() | solver.fisher_trace(dynamics)
        if lost := dynamics.lost_modes:
            notes.append(
                f"At {dynamics.kernel.label}, {lost} of the NTK's eigenvalues are zero to within "
                "rounding. The part of the targets along their eigenvectors is never learned, even "
                "at τ = ∞."
            )
        if self.role == Role.IDEALIZED:
            notes.append(
                "Batches, momentum and unstable steps do not follow gradient flow. So the figures "
                "draw the infinite ensemble that takes the networks' own steps, which results.csv "
                "calls `matched`. Its rows `infinite` are for gradient flow."
            )
        solved = dynamics.flow(inputs.taus)
        times = zip(inputs.taus, map(self._comparable, solved.snapshots), strict=False)
        return LimitSolution(
            snapshots=[LimitSnapshot(None, tau, moments) for tau, moments in times],
            constants=constants,
            modes=None if self.problem.setup.finite.widths else dynamics.eigenmodes(),
            notes=[*solver.method.notes, *solved.notes, *notes],
        )

    def _comparable(self, moments: Moments) -> Moments:
        """Leaves out the whole path's length where the networks' is known only in chords."""
        if not self.problem.setup.sparse_path:
            return moments
        return moments._replace(
            totals={k: v for k, v in moments.totals.items() if k != "path_length"}
        )

    def snapshot(self, inputs: LimitInputs) -> LimitSnapshot:
        """Finds the outputs alone, which is far quicker than the path that leads to them."""
        [tau] = inputs.taus
        outputs = {split: inputs.solver.under_flow.predict(tau, split) for split in SPLITS}
        return LimitSnapshot(None, tau, Moments(outputs, outputs["test"], {}))


class Posterior(Limit):
    """The Bayesian network's posterior, with `finite.ridge` as the variance of the noise."""

    name = label = "nngp"
    caption = (
        "The red triangle is the posterior of the Bayesian network (NNGP), which training does not "
        "approach."
    )
    takes_steps = False
    uses_solver = True

    def why_not(self) -> str | None:
        setup = self.problem.setup
        if setup.model.rich:
            return (
                "it needs a prior over the outputs, and under mup their initial spread vanishes "
                "with width; a run with model.parameterization=ntk has one"
            )
        if reason := self.problem.why_no_kernel:
            return f"it needs a kernel, and {reason}"
        if not setup.recipe.objective.quadratic:
            return "it is the posterior under Gaussian noise, so it needs finite.objective=squared"
        return None

    @property
    def requested_by(self) -> str | None:
        """The config key that asks for this limit, or None if that key is off."""
        return "infinite.nngp" if self.wanted else None

    @property
    def wanted(self) -> bool:
        return self.problem.settings.infinite.nngp

    @property
    def by_width(self) -> bool:
        """Whether each width has its own posterior, because it has its own NNGP kernel."""
        return self.problem.kernel_varies("nngp")

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        for width in inputs.widths if self.by_width else (1,):
            solve = functools.partial(self._solve, width)
            yield kernel_errors.solve_with_errors(solve, inputs.solver)

    def _solve(self, width: values.Width, solver: KernelSolver) -> LimitSolution:
        solved = solver.posterior(width)
        return LimitSolution(
            snapshots=[LimitSnapshot(None, math.inf, moments) for moments in solved.snapshots],
            width=values.first_width(width) if self.by_width else None,
            notes=[*solver.method.notes, *solved.notes],
        )

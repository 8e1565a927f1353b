"""Gives a limit the errors of its kernel, if that kernel is sampled.

A sampled kernel is the mean over draws, which are untrained networks. The limit is solved again
from each group of the draws, which gives its noise, and from narrower draws, which gives its bias.
"""

import dataclasses
import math
from collections.abc import Callable

from ntk_vs_finite.config import values
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite.kernels import SampledKernel
from ntk_vs_finite.infinite.solution import Diverges
from ntk_vs_finite.limits import surveying
from ntk_vs_finite.limits.base import LimitSolution
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.scoring import sampled


def solve_with_errors(
    solve: Callable[[KernelSolver], LimitSolution], solver: KernelSolver
) -> LimitSolution:
    """Returns `solve(solver)`. For a sampled kernel it adds the solution from each set of draws."""
    solution, kernel = solve(solver), solver.kernel()
    if not (isinstance(kernel, SampledKernel) and solution.snapshots):
        return solution

    def solve_replicate(replicate: KernelSolver) -> LimitSolution:
        try:
            return dataclasses.replace(solve(replicate), modes=None)
        except Diverges:  # Analysis says that the limit then has no error, and so no rows.
            return LimitSolution()

    *groups, narrower = map(solve_replicate, solver.replicates())
    solution = dataclasses.replace(solution, groups=groups, narrower=narrower, draws=kernel.count)
    return with_floor(solution, solver)


def ntk_trace(solver: KernelSolver, width: values.Width) -> Estimate:
    """Returns the NTK's trace on the training set, with its error if the kernel is sampled."""

    def trace(replicate: KernelSolver) -> float:
        return float(replicate.kernel(width).diagonal(solver.data.train.x, "ntk").sum())

    if not isinstance(solver.kernel(width), SampledKernel):
        return Estimate(trace(solver))
    *groups, narrower = map(trace, solver.replicates())
    errors = sampled.signed_errors(sampled.Replicates(trace(solver), groups, narrower))
    return Estimate(trace(solver), draws=math.hypot(*errors))


def with_floor(solution: LimitSolution, solver: KernelSolver) -> LimitSolution:
    """Marks a solution whose networks' kernel stays random at any width, with a note on why."""
    kernel = solver.kernel()
    notes = surveying.notes(kernel.sampler.survey) if isinstance(kernel, SampledKernel) else []
    return dataclasses.replace(solution, has_floor=bool(notes), notes=[*solution.notes, *notes])

"""The two solvers of the kernel limit, and the function that chooses between them.

The `exact` solver holds whole kernel matrices, and the `iterative` one only multiplies by them.
Each has two ways to train. Under the squared loss with full batches, the NTK's eigenmodes move
independently: `spectral` finds them by one decomposition, and `lanczos` approximates them. Any
other training is simulated one update at a time, in `stepped`. `distributed` holds the iterative
solver's kernel.
"""

import numpy as np
from scipy import linalg

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.infinite.kernels import Kernel
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.base import Dynamics, FlowDynamics, Solver, needs_simulation
from ntk_vs_finite.infinite.solvers.distributed.gram import release
from ntk_vs_finite.infinite.solvers.exact import ExactSolver
from ntk_vs_finite.infinite.solvers.iterative import IterativeSolver
from ntk_vs_finite.training.batches import Batches
from ntk_vs_finite.training.recipe import Recipe

SOLVERS: dict[str, type[Solver]] = {"exact": ExactSolver, "iterative": IterativeSolver}

# `infinite.solver=auto` takes the exact solver if that needs at most this much memory, which a
# machine with 16 GB has to spare. It is a constant so that every machine makes the same choice.
AUTO_EXACT_BYTES = 12e9


def choose(name: str, kernel: Kernel, data: Dataset, seed: int) -> Solver:
    """Returns a solver, whether or not it fits on this machine.

    Args:
      name: The value of `infinite.solver`. Under `auto` the choice follows from the sizes of the
        data and of the network alone.
      kernel: Any of the kernels that will be solved.
      data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.
      seed: Fixes the solver's draws.
    """
    if name != "auto":
        return SOLVERS[name](data, seed)
    if (needed := memory.exact_bytes(kernel, data)) <= AUTO_EXACT_BYTES:
        return ExactSolver(data, seed)
    note = (
        f"On {len(data.train):,} training points the exact solver would need "
        f"{needed / 1e9:,.1f} GB of memory. Beyond {AUTO_EXACT_BYTES / 1e9:g} GB, "
        "infinite.solver=auto takes the iterative one."
    )
    return IterativeSolver(data, seed, (note,))


def for_analysis(name: str, kernel: Kernel, data: Dataset, seed: int) -> Solver:
    """Returns the solver that `choose` gives for these arguments, once it is known to fit.

    Raises:
      UserError: If this machine cannot run it. The message names settings that would fit.
    """
    release()  # A kernel that is still held would count as memory in use.
    solver = choose(name, kernel, data, seed)
    solver.check_analysis(kernel)
    kernel.check_memory(data.train.x)
    return solver


def curvature(solver: Solver, kernel: Kernel, recipe: Recipe, batches: Batches | None) -> float:
    """Returns the objective's largest curvature at infinite width, which sets the step size.

    With `batches` it is the largest on any of the first few, and otherwise that on the whole
    training set of the solver's data.

    Raises:
      UserError: If the solver has no room to find the whole set's largest eigenvalue.
    """
    x = solver.data.train.x
    if batches is None:
        release()
        solver.check_curvature()
        return recipe.curvature(solver.largest_eigenvalue(kernel), len(x), len(x))
    distinct_batches = np.unique(np.sort(batches.curvature_rows), axis=0)
    ntks = (kernel.on_train(x[rows]).ntk for rows in distinct_batches)
    largest = max(linalg.eigvalsh(ntk, subset_by_index=[len(ntk) - 1] * 2)[0] for ntk in ntks)
    return recipe.curvature(float(largest), batches.size, len(x))


__all__ = [
    "SOLVERS",
    "Dynamics",
    "ExactSolver",
    "FlowDynamics",
    "IterativeSolver",
    "Solver",
    "choose",
    "curvature",
    "for_analysis",
    "needs_simulation",
    "release",
]

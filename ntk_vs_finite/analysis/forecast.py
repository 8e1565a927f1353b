"""`forecast.csv`: the gap and the width needed, before any training."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import forecast, memory
from ntk_vs_finite.limits import GradientFlow, LimitChoice, LimitProblem
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.models.layers import kernel
from ntk_vs_finite.models.model import Model

COLUMNS = ["weight_variance", "tau", "split", "coefficient", "stderr", "width_needed"]

_UNASKED_ENTRIES = (
    2**23
)  # Of the kernel, at all positions. Beyond this it would add much to a run's time.


def check(limits: LimitChoice) -> None:
    """Raises UserError unless the run can be forecast."""
    if reason := limits.by_name[GradientFlow.name].why_not():
        raise UserError(
            f"--mode=forecast needs the limit in closed form, and {reason}. It takes the ntk "
            "parameterisation, the squared objective and sgd, momentum or flow."
        )
    if not _in_proportion(limits.problem.setup.finite.widths):
        raise UserError(
            "--mode=forecast needs all finite.widths to have their layers in one proportion."
        )


def _in_proportion(widths: Sequence[values.Width]) -> bool:
    entries = (np.atleast_1d(width) for width in widths)
    return len({tuple(e / e[0]) if np.ptp(e) else () for e in entries}) <= 1


def check_size(model: Model, data: Dataset) -> None:
    """Raises UserError unless the kernel's eigenvectors fit in memory."""
    assert model.analytic is not None
    model.check_code()
    memory.check_closed_form(model.analytic, data)


def comes_unasked(limits: LimitChoice, data: Dataset) -> bool:
    """Whether the forecast is cheap enough for an ordinary run to make it too."""
    setup = limits.problem.setup
    model, widths = setup.model.analytic, setup.finite.widths
    if not (limits.includes(GradientFlow) and widths and model):
        return False
    entries = kernel.entries_per_pair(model.layers, data.train.x.shape[1:])
    return _in_proportion(widths) and len(data.train) ** 2 * entries <= _UNASKED_ENTRIES


def table(problem: LimitProblem, data: Dataset) -> pd.DataFrame:
    """Returns `forecast.csv`, for data in canonical order."""
    each = (KernelSolver(problem, data, variance) for variance in problem.setup.weight_variances)
    rows = pd.DataFrame([row for solver in each for row in _rows(solver)], columns=COLUMNS[:-1])
    target_rms = np.sqrt(np.square(data.train.y).mean())
    return with_widths(rows, problem.settings.report.tolerance * target_rms)


def with_widths(table: pd.DataFrame, target: float) -> pd.DataFrame:
    """At which the gap is `target`."""
    return table.assign(width_needed=np.ceil(np.square(table.coefficient / target)).clip(1))


def _rows(solver: KernelSolver) -> Iterator[tuple[object, ...]]:
    settings, data = solver.problem.settings, solver.data
    like = settings.finite.widths[-1] if settings.finite.widths else 1
    found = forecast.coefficients(
        solver.kernel(), data, solver.problem.setup.recipe, settings.taus, settings.seed, like
    )
    for i, tau in enumerate(settings.taus):
        for split, each in found.items():
            yield solver.weight_variance, tau, split, each[i].value, each[i].draws

"""Makes `forecast.csv`, which predicts before training how wide the networks need to be.

The gap `output_rms` is the root mean square difference between the outputs of a finite network and
those of its twin, the infinitely wide network that starts from the same outputs. It falls as
`coefficient/√width`, and `infinite.forecast` estimates that coefficient.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import forecast
from ntk_vs_finite.infinite.kernels import AnalyticKernel, SampledKernel
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.limits import GradientFlow, LimitChoice, LimitProblem
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache

COLUMNS = ["weight_variance", "tau", "split", "coefficient", "stderr", "width_needed"]

# A run also makes the forecast without `--mode=forecast` if its kernel has at most this many
# entries, counting those for an image's positions. A larger one would add much to the run's time.
_UNASKED_ENTRIES = 2**23


def check(limits: LimitChoice) -> None:
    """Raises UserError unless the run whose limits these are has what a forecast needs."""
    if lacking := _why_not(limits):
        raise UserError(f"--mode=forecast needs {lacking}.")


def check_size(problem: LimitProblem, data: Dataset) -> None:
    """Raises UserError unless the kernel's eigenvectors fit in memory."""
    memory.check_closed_form(
        problem.build_kernel(problem.setup.weight_variances[0]), data.by_prediction()
    )


def is_automatic(limits: LimitChoice, data: Dataset) -> bool:
    """Returns whether a run should make the forecast even without `--mode=forecast`.

    It should if it trains finite networks, passes `check`, and has a kernel small enough for the
    forecast to be cheap.
    """
    problem, setup = limits.problem, limits.problem.setup
    if not setup.finite.widths or _why_not(limits):
        return False
    kernel, shape = problem.build_kernel(setup.weight_variances[0]), data.train.x.shape[1:]
    if isinstance(kernel, AnalyticKernel):
        entries = kernel.entries_per_pair(shape)
    elif setup.recorded or setup.model.missing_code():
        return False
    else:
        entries = math.prod(shape if data.vocabulary else shape[:-1]) ** 2
    return data.train_predictions**2 * entries <= _UNASKED_ENTRIES


def table(problem: LimitProblem, data: Dataset, cache: DiskCache = NO_CACHE) -> pd.DataFrame:
    """Computes the table that is saved as `forecast.csv`.

    Args:
      problem: The settings and the kernel of a run that passes `check`.
      data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.
      cache: Where the draws of a sampled kernel are kept.

    Returns:
      A row of `COLUMNS` for each weight variance, time τ and split. `stderr` is the standard error
        of `coefficient`. `width_needed` is the width at which the gap falls to `report.tolerance`
        times the root mean square of the training targets.
    """
    settings, setup, points = problem.settings, problem.setup.by_prediction(), data.by_prediction()
    rows = []
    widest = settings.finite.widths[-1] if settings.finite.widths else 1
    for variance in setup.weight_variances:
        kernel = problem.build_kernel(variance, cache=cache, data=data)
        by_split = forecast.coefficients(
            kernel, points, setup.recipe, settings.taus, settings.seed, widest
        )
        rows += [
            (variance, tau, split, estimates[i].value, estimates[i].draws)
            for i, tau in enumerate(settings.taus)
            for split, estimates in by_split.items()
        ]
    target = settings.report.tolerance * np.sqrt(np.square(points.train.y).mean())
    return with_widths(pd.DataFrame(rows, columns=COLUMNS[:-1]), target)


def with_widths(table: pd.DataFrame, target: float) -> pd.DataFrame:
    """Returns a copy of a forecast with the column `width_needed` computed for a target gap.

    Args:
      table: A forecast with the column `coefficient`.
      target: The largest acceptable `output_rms`, in the units of the outputs.
    """
    return table.assign(width_needed=np.ceil(np.square(table.coefficient / target)).clip(1))


def _why_not(limits: LimitChoice) -> str | None:
    """Returns what the forecast needs and this run lacks, or None if it lacks nothing."""
    if reason := limits.by_name[GradientFlow.name].why_not():
        return (
            f"a limit in closed form, and this run has none: {reason}. There is one under the ntk "
            "parameterisation, with the squared objective and sgd, momentum or flow"
        )
    if (kind := limits.problem.kernel) and not issubclass(kind, AnalyticKernel | SampledKernel):
        return (
            f"an analytic or a sampled kernel, and this run's kernel is {kind.__name__}. Set "
            "infinite.kernel=sampled, or train the networks to measure their gap"
        )
    survey = limits.problem.setup.kernel_survey
    if kind is SampledKernel and survey and survey.random_tensors:
        return (
            "a kernel that becomes fixed as the networks widen, and this one stays random because "
            f"of {', '.join(survey.random_tensors)}. Train the networks to measure their gap"
        )
    if not _in_proportion(limits.problem.setup.finite.widths):
        return (
            "the layers of every entry of finite.widths to be in one proportion, as (8, 4) and "
            "(16, 8) are"
        )
    return None


def _in_proportion(widths: Sequence[values.Width]) -> bool:
    """Whether the layers' widths have the same ratios in every entry of `finite.widths`."""
    entries = (np.atleast_1d(width) for width in widths)
    return len({tuple(entry / entry[0]) if np.ptp(entry) else () for entry in entries}) <= 1

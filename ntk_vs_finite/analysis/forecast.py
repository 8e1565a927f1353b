"""`forecast.csv`: the gap and the width needed, before any training."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import forecast, memory
from ntk_vs_finite.models.layers import kernel
from ntk_vs_finite.study import Study

COLUMNS = ["weight_variance", "tau", "split", "coefficient", "stderr", "width_needed"]

_UNASKED_ENTRIES = (
    2**23
)  # Of the kernel, at all positions. Beyond this it would add much to a run's time.


def check(study: Study) -> None:
    if not study.closed_form:
        why = study.why_no_twins or "this run is measured at steps, and has no time τ"
        raise UserError(
            f"--mode=forecast needs the limit in closed form, and {why}. It takes the ntk "
            "parameterisation, the squared objective and sgd, momentum or flow."
        )
    if not _in_proportion(study):
        raise UserError(
            "--mode=forecast needs all finite.widths to have their layers in one proportion."
        )


def _in_proportion(study: Study) -> bool:
    entries = (np.atleast_1d(width) for width in study.settings.finite.widths)
    return len({tuple(e / e[0]) if np.ptp(e) else () for e in entries}) <= 1


def check_size(study: Study, data: Dataset) -> None:
    """It takes the kernel's eigenvectors."""
    assert study.model.analytic is not None
    study.model.check_code()
    memory.check_closed_form(study.model.analytic, data)


def comes_unasked(study: Study, data: Dataset) -> bool:
    """Whether an ordinary run makes it too."""
    if not (study.closed_form and study.settings.finite.widths and (model := study.model.analytic)):
        return False
    entries = kernel.entries_per_pair(model.layers, data.train.x.shape[1:])
    return _in_proportion(study) and len(data.train) ** 2 * entries <= _UNASKED_ENTRIES


def table(study: Study, data: Dataset) -> pd.DataFrame:
    each = (Limits(study, data, variance) for variance in study.weight_variances)
    found = pd.DataFrame([row for limits in each for row in _rows(limits)], columns=COLUMNS[:-1])
    return with_widths(
        found, study.settings.report.tolerance * np.sqrt(np.square(data.train.y).mean())
    )


def with_widths(table: pd.DataFrame, target: float) -> pd.DataFrame:
    """At which the gap is `target`."""
    return table.assign(width_needed=np.ceil(np.square(table.coefficient / target)).clip(1))


def _rows(limits: Limits) -> Iterator[tuple[object, ...]]:
    settings, data = limits.study.settings, limits.data
    like = settings.finite.widths[-1] if settings.finite.widths else 1
    found = forecast.coefficients(
        limits.network(), data, limits.study.recipe, settings.taus, settings.seed, like
    )
    for i, tau in enumerate(settings.taus):
        for split, each in found.items():
            yield limits.weight_variance, tau, split, each[i].value, each[i].draws

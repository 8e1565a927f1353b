"""`forecast.csv`: the gap and the width needed, before any training."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import forecast, memory
from ntk_vs_finite.models import kernel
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
    return len(data.train) ** 2 * entries <= _UNASKED_ENTRIES


def table(study: Study, data: Dataset) -> pd.DataFrame:
    each = (Limits(study, data, variance) for variance in study.weight_variances)
    return pd.DataFrame([row for limits in each for row in _rows(limits)], columns=COLUMNS)


def _rows(limits: Limits) -> Iterator[tuple[object, ...]]:
    settings, data = limits.study.settings, limits.data
    found = forecast.coefficients(
        limits.network(), data, limits.study.recipe, settings.taus, settings.seed
    )
    target = settings.report.tolerance * np.sqrt(np.square(data.train.y).mean())
    for i, tau in enumerate(settings.taus):
        for split, coefficients in found.items():
            c = coefficients[i]
            needed = max(1, math.ceil((c.value / target) ** 2))
            yield limits.weight_variance, tau, split, c.value, c.draws, needed

"""Estimates into the tidy table. One that is not finite is left out, and named."""

import collections
import math
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.scoring.quantities import Estimates

COLUMNS = "ensemble weight_variance width step tau split layer quantity value stderr".split()  # noqa: SIM905


class Rows(NamedTuple):
    """The estimates of one ensemble at one time."""

    ensemble: str
    weight_variance: float
    width: int | None
    step: int | None
    tau: float
    estimates: Estimates

    def without(self, quantity: str) -> "Rows":
        kept = {key: found for key, found in self.estimates.items() if key.quantity != quantity}
        return self._replace(estimates=kept)

    @property
    def place(self) -> dict[str, object]:
        return dict(zip(COLUMNS[:5], self, strict=False))


def tabulate(
    blocks: Iterable[Rows], explained: Container[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and a warning for each quantity with figures left out that are not `explained`."""
    table, left_out = [], collections.defaultdict(list)
    for rows in blocks:
        for (quantity, split, layer), figure in rows.estimates.items():
            if np.isfinite(figure.value + figure.members + figure.draws).all():
                table.append(
                    (*rows[:5], split, layer or None, quantity, figure.value, figure.stderr)
                )
            elif quantity not in explained:
                left_out[quantity].append(rows)
    warnings = [_warning(quantity, where) for quantity, where in left_out.items()]
    return pd.DataFrame(table, columns=COLUMNS), warnings


def _warning(quantity: str, where: list[Rows]) -> str:
    ensembles = ", ".join(dict.fromkeys(rows.ensemble for rows in where))
    timed = not math.isnan(where[0].tau)
    times = sorted({rows.tau if timed else rows.step or 0 for rows in where})
    span = f"{times[0]:g} to {times[-1]:g}" if len(times) > 1 else f"{times[0]:g}"
    cause = {
        "i_theta_d_lower": "the NNGP kernel is singular",
        "log_evidence": "the NNGP kernel is singular, and finite.ridge adds no noise",
        "feature_drift": "a hidden layer starts at zero",
        "learned_drift": "a hidden layer starts at zero",
        "kernel_alignment": "a member's hidden layer, or the target, is the same at every point",
        "sharpness": "its iteration did not converge",
        "i_zy_fitted": "the outputs or the targets do not vary, or one fixes the other",
    }.get(quantity, "some point's variance is zero, or lost to rounding")
    return (
        f"{quantity} is infinite or undefined at {'τ =' if timed else 'step'} {span} "
        f"({ensembles}), where {cause}. Those rows are left out."
    )

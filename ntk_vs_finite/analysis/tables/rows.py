"""Estimates into the tidy table. One that is not finite is left out, and named."""

import collections
import math
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.scoring.quantities import QUANTITIES, Estimates

COLUMNS = "ensemble weight_variance width step tau split layer quantity value stderr".split()  # noqa: SIM905


class RowBlock(NamedTuple):
    """The estimates of one ensemble at one time."""

    ensemble: str
    weight_variance: float
    width: int | None
    step: int | None
    tau: float
    estimates: Estimates

    def without(self, quantity: str) -> "RowBlock":
        kept = {key: found for key, found in self.estimates.items() if key.quantity != quantity}
        return self._replace(estimates=kept)

    @property
    def place(self) -> dict[str, object]:
        return dict(zip(COLUMNS[:5], self, strict=False))


def tabulate(
    blocks: Iterable[RowBlock], explained: Container[str] = ()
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


def _warning(quantity: str, where: list[RowBlock]) -> str:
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


_ROUNDING = 1e-6


def out_of_range(table: pd.DataFrame, test_size: int, classes: int) -> pd.Series:
    """For each row, whether it is a `corrected` value that its quantity cannot take."""
    highest = {name: quantity.most for name, quantity in QUANTITIES.items()}
    highest["i_zx_lower"] = math.log(test_size)
    if classes:
        highest |= dict.fromkeys(("i_y_yhat", "i_zy_lower", "i_zy_fitted"), math.log(classes))
    lowest = {name: quantity.least for name, quantity in QUANTITIES.items()}
    slack = _ROUNDING * table.value.abs().groupby(table.quantity).transform("max")
    below = table.value < table.quantity.map(lowest) - slack
    above = table.value > table.quantity.map(highest) + slack
    return (table.ensemble == "corrected") & (below | above)


def out_of_range_warning(rows: pd.DataFrame) -> str:
    """About the rows that are `outside`."""
    by_quantity = (
        f"{name} ({worst.value:.4g} at width {worst.width:g})"
        for name, own in rows.groupby("quantity", sort=False)
        for worst in [own.loc[own.value.abs().idxmax()]]
    )
    return (
        f"{len(rows)} of the corrected values lie outside their quantity's range, and the figures "
        f"cross them out: {', '.join(by_quantity)}. A gap is noisy with few members, and too large "
        "to add to the limit in narrow networks: raise finite.members, or finite.widths."
    )

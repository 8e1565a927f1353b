"""Lays estimates out as the rows of `results.csv`, and finds the values that cannot be right.

A row's `ensemble` says what it describes: `trained` for the finite networks, a limit's name, `gap`
for the difference between the two, or `corrected` for the limit's value plus that gap.
"""

import collections
import math
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES, Estimates
from ntk_vs_finite.training.advice import Advice

_BLOCK_COLUMNS = ["ensemble", "weight_variance", "width", "step", "tau"]
COLUMNS = [*_BLOCK_COLUMNS, "split", "layer", "quantity", "value", "stderr"]

_SLACK = 1e-3  # A value may leave its range by this share of its quantity's largest value.


class RowBlock(NamedTuple):
    """The estimates of one ensemble at one time. Each of them becomes a row.

    `width` is None for a limit that is the same at all widths, and `step` for one that takes no
    steps. `tau` is NaN in a run that has no τ.
    """

    ensemble: str
    weight_variance: float
    width: int | None
    step: int | None
    tau: float
    estimates: Estimates

    @property
    def labels(self) -> dict[str, object]:
        """The columns that all rows of the block share, by name."""
        return dict(zip(_BLOCK_COLUMNS, self, strict=False))


def tabulate(
    blocks: Iterable[RowBlock], explained: Container[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Makes the table, leaving out every estimate whose value or error is not finite.

    Args:
      blocks: The estimates, in the order of their rows.
      explained: Quantities whose missing rows need no warning, since another note covers them.

    Returns:
      The table, with `COLUMNS`, and a warning for each quantity that lost rows.
    """
    table, left_out = [], collections.defaultdict(list)
    for block in blocks:
        for (quantity, split, layer), estimate in block.estimates.items():
            if np.isfinite(estimate.value + estimate.members + estimate.draws).all() and (
                np.isfinite(estimate.limit).all()
            ):
                table.append(
                    (*block[:5], split, layer or None, quantity, estimate.value, estimate.stderr)
                )
            elif quantity not in explained:
                left_out[quantity].append(block)
    warnings = [_left_out_warning(quantity, where) for quantity, where in left_out.items()]
    return pd.DataFrame(table, columns=COLUMNS), warnings


def limit_errors(blocks: Iterable[RowBlock]) -> pd.DataFrame:
    """Returns a row for each gap that depends on a sampled limit, with that part of its error."""
    table = [
        (*block[1:5], split, layer or None, quantity, np.linalg.norm(estimate.limit))
        for block in blocks
        if block.ensemble == "gap"
        for (quantity, split, layer), estimate in block.estimates.items()
        if np.ndim(estimate.limit)
    ]
    return pd.DataFrame(table, columns=[*COLUMNS[1:-2], "limit_stderr"])


def _left_out_warning(quantity: str, blocks: list[RowBlock]) -> str:
    ensembles = ", ".join(dict.fromkeys(block.ensemble for block in blocks))
    timed = not math.isnan(blocks[0].tau)
    times = sorted({block.tau if timed else block.step or 0 for block in blocks})
    span = f"{times[0]:g} to {times[-1]:g}" if len(times) > 1 else f"{times[0]:g}"
    cause = {
        "i_theta_d_lower": "the NNGP kernel is singular",
        "log_evidence": "the NNGP kernel is singular, and finite.ridge adds no noise",
        "feature_drift": "a hidden layer starts at zero",
        "learned_drift": "a hidden layer starts at zero",
        "kernel_alignment": "a member's hidden layer, or the target, is the same at every point",
        "sharpness": "its iteration did not converge",
        "i_zy_fitted": "the outputs or the targets do not vary, or one fixes the other",
    }.get(quantity, "the ensemble's outputs at some point have no variance beyond rounding")
    if quantity in DISTANCES or quantity == "ntk_error":
        cause = (
            "the noise of the sampled limit exceeds it; a larger infinite.draws lowers that noise"
        )
    return (
        f"{quantity} is infinite or undefined at {'τ =' if timed else 'step'} {span}, because "
        f"{cause}. Its rows for {ensembles} are left out there."
    )


def out_of_range(table: pd.DataFrame, test_size: int, classes: int) -> pd.Series:
    """Returns, for each row, whether it is a `corrected` value that its quantity cannot take.

    A `corrected` value is the limit plus a noisy gap, so it can be, say, an accuracy above 1.

    Args:
      table: `results.csv`.
      test_size: The number of test points, whose log bounds `i_zx_lower`.
      classes: The number of classes, whose log bounds the information about them, or 0.
    """
    highest = {name: quantity.maximum for name, quantity in QUANTITIES.items()}
    highest["i_zx_lower"] = highest["i_zx_observed"] = math.log(test_size)
    if classes:
        highest |= dict.fromkeys(("i_y_yhat", "i_zy_lower", "i_zy_fitted"), math.log(classes))
    lowest = {name: quantity.minimum for name, quantity in QUANTITIES.items()}
    slack = _SLACK * table.value.abs().groupby(table.quantity).transform("max")
    below = table.value < table.quantity.map(lowest) - slack
    above = table.value > table.quantity.map(highest) + slack
    return (table.ensemble == "corrected") & (below | above)


def out_of_range_warning(rows: pd.DataFrame, advice: Advice) -> str:
    """Returns the note for the user about the rows that `out_of_range` has picked out."""
    by_quantity = (
        f"{name} ({worst.value:.4g} at width {worst.width:g})"
        for name, group in rows.groupby("quantity", sort=False)
        for worst in [group.loc[group.value.abs().idxmax()]]
    )
    return (
        f"A corrected value is the limit plus the gap at one width, and {len(rows)} of them lie "
        f"outside their quantity's range, such as {', '.join(by_quantity)}. The figures cross them "
        f"out. It happens where the gap is noisy or the networks are narrow. "
        f"{advice.more_members} {advice.wider}"
    )

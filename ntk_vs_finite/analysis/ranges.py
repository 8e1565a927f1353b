"""`corrected` is a sum of two estimates, so it can leave its quantity's range."""

import math

import pandas as pd

from ntk_vs_finite.scoring.quantities import QUANTITIES

_ROUNDING = 1e-6


def outside(table: pd.DataFrame, test_size: int, classes: int) -> pd.Series:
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


def warning(rows: pd.DataFrame) -> str:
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

"""Formats numbers for the pages and the terminal.

A verdict here is a table's row that gives the width that is wide enough, with its 95% interval.
"""

import math
from collections.abc import Callable
from typing import Any


def minus(text: str) -> str:
    """Replaces each hyphen in a formatted number with a minus sign."""
    return text.replace("-", "−")


def percent(share: float) -> str:
    """Formats a share, so that 0.05 becomes `5%`."""
    return f"{100 * share:g}%"


def width(value: float, rounding: Callable[[float], int] = round) -> str:
    """Formats a network's width to two significant digits, rounded by the given function."""
    if value >= 1e9:
        return f"{value:.0e}"
    unit = 10 ** max(math.floor(math.log10(value)) - 1, 0)
    return f"{rounding(value / unit) * unit:,}"


def width_interval(verdict: Any) -> str:
    """Formats the interval from a verdict's `width_low` to its `width_high`, rounded outwards."""
    return f"{width(verdict.width_low, math.floor)} to {width(verdict.width_high, math.ceil)}"


def width_needed(verdict: Any) -> str:
    """Formats a verdict's `width_needed` with its interval, for a cell of a table.

    A verdict raises any of `width_needed`, `width_low` and `width_high` that lies below the
    narrowest trained width to that width. Where they coincide, it is therefore an upper bound.
    """
    if verdict.width_high <= verdict.width_low:
        return f"{verdict.width_needed:,.0f} or less"
    if verdict.width_needed <= verdict.width_low:
        return (
            f"{verdict.width_needed:,.0f} or less (at most {width(verdict.width_high, math.ceil)})"
        )
    return f"{width(verdict.width_needed)} ({width_interval(verdict)})"


def with_error(value: float, error: float) -> str:
    """Formats `value ± error`, with the error to two digits and the value to the same place.

    An error of NaN is left out.
    """
    if math.isnan(error):
        return f"{value:.3g}"
    if error == 0:
        return f"{value:.3g} ± 0"
    if error <= 1e-6:  # A value from float32 has no more than seven digits to give.
        digits = min(math.ceil(math.log10(max(abs(value) / error, 1))) + 2, 7)
        return f"{value:.{digits}g} ± {error:.2g}"
    decimals = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z,.{decimals}f} ± {error:,.{decimals}f}"

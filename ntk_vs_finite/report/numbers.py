"""Numbers as the page and the terminal show them."""

import math
from collections.abc import Callable
from typing import Any


def minus(text: str) -> str:
    return text.replace("-", "−")


def width(value: float, rounded: Callable[[float], int] = round) -> str:
    """To two digits."""
    if value >= 1e9:
        return f"{value:.0e}"
    unit = 10 ** max(math.floor(math.log10(value)) - 1, 0)
    return f"{rounded(value / unit) * unit:,}"


def interval(verdict: Any) -> str:
    """That of the width needed, rounded outwards."""
    return f"{width(verdict.width_low, math.floor)} to {width(verdict.width_high, math.ceil)}"


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same decimal place."""
    if math.isnan(error):
        return f"{value:.3g}"
    if error <= 1e-6:
        return f"{value:.3g} ± {error:.2g}"
    places = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z,.{places}f} ± {error:,.{places}f}"

"""Puts a sweep's conclusions into paragraphs and small tables, for its page and the terminal.

A sweep over the learning rate concludes whether the best rate transfers across widths. A sweep over
another number concludes how the width needed grows with it.
"""

import math
from typing import Any

import pandas as pd

from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.report import numbers

TRANSFER_CAPTION = (
    "Each curve is the mean training loss of one width's networks, after the same number of steps "
    "at every rate. Bars are ±1 standard error. A star marks the best rate, found by a parabola in "
    "the log of the rate, and its line is the 95% interval. A triangle points beyond the edge of "
    "the grid, where the best rate may lie. A cross at the top is a rate that diverged: a network "
    "overflowed, or the loss ended above twice its start. The rate transfers if the stars lie one "
    "above another."
)
GROWTH_CAPTION = (
    "Each point is the width from which one run's networks are within the tolerance of their "
    "infinite-width limit, with its 95% interval. A triangle is an upper bound: the narrowest "
    "trained width was already enough. The line is the fitted power law."
)


def group_title(tables: SweepTables, cells: dict[str, Any]) -> str:
    """Names a group of runs by those of its `cells` that tell it from other groups, if any do."""
    varied = (key for key in cells if len(tables.over.get(key, "σw²")) > 1)
    return ", ".join(f"{key}={cells[key]}" for key in varied)


def findings(tables: SweepTables, groups: list[Any]) -> list[dict[str, str]]:
    """Returns the `headline` and the `remarks` of each `RateTransfer` or `WidthGrowth`."""
    paragraphs = []
    for group in groups:
        headline = group.verdict
        if title := group_title(tables, group.cells):
            headline = f"With {title}, {headline[0].lower()}{headline[1:]}"
        paragraphs.append({"headline": headline, "remarks": " ".join(group.remarks)})
    return paragraphs


def transfer_heading(tables: SweepTables) -> str:
    """Returns the heading of the figure of loss against rate."""
    steps = {group.steps for group in tables.transfers}
    when = f"after {steps.pop():,} steps" if len(steps) == 1 else "at the last step"
    return f"Training loss {when}, and the best learning rate"


def transfer_numbers(tables: SweepTables) -> pd.DataFrame:
    """Returns the loss at each rate and the best rate, as text, with a column for each width."""
    lines = []
    for group in tables.transfers:
        if group.obstacle:
            continue
        title = group_title(tables, group.cells)
        first = {"with": title} if title else {}
        for rate, rows in group.curves.groupby("rate"):
            cells = {f"width {row.width}": _loss(row) for row in rows.itertuples()}
            lines.append(first | {"rate": f"{rate:g}"} | cells)
        by_width = {f"width {row.width}": row for row in group.table.itertuples()}
        for name, text in (("best", _best_rate), ("95% interval", _interval)):
            lines.append(first | {"rate": name} | {w: text(row) for w, row in by_width.items()})
    return pd.DataFrame(lines).fillna("")


def growth_numbers(tables: SweepTables) -> pd.DataFrame:
    """Returns the widths that enter each fit, as text."""
    lines = []
    for group in tables.growths:
        title = group_title(tables, group.cells)
        for row in group.points.itertuples():
            needed = numbers.width_needed(row)
            run = ", ".join(filter(None, [f"{group.key}={row.value:g}", title]))
            lines.append({"run": run, "width needed (95% interval)": needed})
    return pd.DataFrame(lines)


def _loss(row: Any) -> str:
    return "diverged" if row.diverged else numbers.with_error(row.loss, row.stderr)


def _best_rate(row: Any) -> str:
    if math.isnan(row.best_rate):
        return "none"
    at_edge = row.best_low == 0 or math.isinf(row.best_high)
    return f"{row.best_rate:.3g}{' (edge)' if at_edge else ''}"


def _interval(row: Any) -> str:
    if math.isinf(row.best_high):
        return f"above {row.best_low:.2g}" if row.best_low else "any"
    return (
        f"{row.best_low:.2g} to {row.best_high:.2g}"
        if row.best_low
        else f"below {row.best_high:.2g}"
    )

"""Draws the figures behind a sweep's conclusions, with a panel for each group of runs."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.report import style
from ntk_vs_finite.report.sweeps import conclusions

_MAX_COLUMNS, _TITLE_CHARACTERS = 2, 44
_MARK: dict[str, Any] = {"markeredgecolor": "black", "markeredgewidth": 0.5, "zorder": 4}


def available(tables: SweepTables) -> dict[str, Callable[[SweepTables, style.UserAxes], Figure]]:
    """Returns the function that draws each figure for which the sweep has any points, by name."""
    figures = {"transfer": transfer} if _with_curves(tables) else {}
    return figures | ({"width_needed": width_needed} if _with_points(tables) else {})


def transfer(tables: SweepTables, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the last training loss against the rate, with each width's best rate marked."""
    groups = _with_curves(tables)
    colors = style.color_ramp(sorted({width for group in groups for width in group.best}))
    figure, axes = _panels(len(groups), user_axes)
    for ax, group in zip(axes, groups[-len(axes) :], strict=True):
        for position, row in enumerate(group.table.itertuples()):
            _draw_width(ax, group.curves[group.curves.width == row.width], row, position, colors)
        losses = group.curves.loss[~group.curves.diverged]
        if len(losses) and losses.max() > 4 * losses.min() > 0:
            ax.set_yscale("log")
        ax.margins(y=0.06 + 0.035 * len(colors) * group.curves.diverged.any())
        ax.set_xlim(group.curves.rate.min() / 1.3, group.curves.rate.max() * 1.3)
        style.log_scale(ax.xaxis)
        if ax.get_yscale() == "log":
            style.log_scale(ax.yaxis)
        y_label = style.literal(f"training loss, step {group.steps:,}  [{group.unit}]")
        style.label_axes(ax, "learning rate", y_label, _title(tables, group))
    return style.finish(figure)


def width_needed(tables: SweepTables, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the width needed against each swept number, with the fitted power law."""
    groups = _with_points(tables)
    [color] = style.color_ramp([0]).values()
    figure, axes = _panels(len(groups), user_axes)
    for ax, group in zip(axes, groups[-len(axes) :], strict=True):
        points = group.points
        ax.vlines(points.value, points.width_low, points.width_high, color=color, linewidth=0.9)
        for bound, rows in points.groupby("upper_bound"):
            marker, label = ("v", "upper bound") if bound else ("o", "one run")
            ax.plot(rows.value, rows.width_needed, marker, color=color, markersize=4, label=label)
        ends = points.value.to_numpy()[[0, -1]]
        if not math.isnan(group.law.coefficient):
            ax.plot(ends, group.law.at(ends), label="power law", **style.LIMIT_LINE)
        ax.set_xlim(ends[0] / 1.3, ends[1] * 1.3)
        ax.set_ylim(points.width_low.min() / 1.5, points.width_high.max() * 1.5)
        style.log_scale(ax.xaxis, ticks=style.evenly_spaced(list(points.value.unique()), 8))
        style.log_scale(ax.yaxis)
        style.label_axes(ax, group.key, "width needed", _title(tables, group))
    return style.finish(figure)


def _with_curves(tables: SweepTables) -> list[Any]:
    return [group for group in tables.transfers if group.best]


def _with_points(tables: SweepTables) -> list[Any]:
    return [group for group in tables.growths if len(group.points)]


def _panels(count: int, user_axes: style.UserAxes) -> tuple[style.ReportFigure, Sequence[Axes]]:
    """Returns a figure and the axes to draw on: the user's, or else `count` new ones."""
    if user_axes:
        return style.panels(1, count, user_axes)[0], user_axes
    columns = min(count, _MAX_COLUMNS)
    figure, axes = style.panels(math.ceil(count / columns), columns)
    for ax in axes.flat[count:]:
        ax.remove()
    return figure, list(axes.flat[:count])


def _title(tables: SweepTables, group: Any) -> str:
    title = conclusions.group_title(tables, group.cells)
    return style.literal(textwrap.fill(title, _TITLE_CHARACTERS))


def _draw_width(
    ax: Axes, curve: Any, best: Any, position: int, colors: dict[int, ColorType]
) -> None:
    """Draws one width's losses, its diverged rates, and `best`, its row of `transfer.csv`."""
    color, losses = colors[best.width], curve.loss.mask(curve.diverged)
    line: dict[str, Any] = {"color": color, "linewidth": 1.1, "markersize": 3}
    ax.plot(curve.rate, losses, "o-", label=f"width {best.width}", **line)
    ax.errorbar(curve.rate, losses, curve.stderr, fmt="none", color=color, linewidth=0.9)
    if len(diverged := curve.rate[curve.diverged]):
        heights = np.full(len(diverged), 0.98 - 0.03 * position)
        ax.plot(
            diverged, heights, "x", color=color, markersize=4, transform=ax.get_xaxis_transform()
        )
    if math.isnan(best.best_rate):
        return
    open_ends = best.best_low == 0, math.isinf(best.best_high)
    marker = {(False, False): "*", (True, False): "<", (False, True): ">"}.get(open_ends, "D")
    low, high = np.clip([best.best_low, best.best_high], curve.rate.min(), curve.rate.max())
    ax.hlines(losses.min(), low, high, color=color, linewidth=2.5, alpha=0.45)
    size = 10 if marker == "*" else 6
    ax.plot(best.best_rate, losses.min(), marker, color=color, markersize=size, **_MARK)

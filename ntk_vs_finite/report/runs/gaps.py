"""Draws a quantity's gap against width, with the theory's law and the width needed.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs. The law is the gap's predicted fall with width, and the width needed is where it
meets the tolerance. `user_axes` are Matplotlib axes to draw on in place of a new figure's.
"""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.report import numbers, style
from ntk_vs_finite.report.runs.view import RunView, at_variance
from ntk_vs_finite.scoring.quantities import DISTANCES, Key

# The axis goes on to the width needed, if that is at most this many times the widest trained one.
_MAX_EXTRAPOLATION = 64


def against_width(view: RunView, quantity: str, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the size of a quantity's gap against width, on log axes.

    There is a row of panels for each weight variance, and a column for each split or layer.
    `quantity` is a name in `results.csv`, such as "loss".
    """
    keys = view.keys(quantity)
    name = view.name(quantity) if quantity in DISTANCES else f"|gap| in {view.name(quantity)}"
    y_label = f"{name}\n[{view.unit(quantity)}]"
    figure, axes = style.panels(len(view.variances), len(keys), user_axes)
    for variance, row in zip(view.variances, axes, strict=True):
        verdicts = view.verdicts(variance)
        for key, ax in zip(keys, row, strict=True):
            widths = view.widths
            if (gaps := view.gaps(key, variance)) is not None:
                _draw_gaps(ax, view, gaps, view.verdict_time(variance))
            if key in verdicts:
                widths = _extended(widths, verdicts[key].width_high)
                _draw_verdict(ax, view, key, variance, widths)
            _draw_forecast(ax, view, key, variance, widths)
            style.log_y(ax, decades=4)
            x_label = style.width_axis(ax, widths)
            style.label_axes(ax, x_label, y_label, view.panel_title(key, variance))
    return style.finish(figure)


def _extended(widths: list[int], needed: float) -> list[int]:
    """Returns the trained widths, followed by doublings of the widest until `needed` is reached."""
    if not widths[-1] < needed <= _MAX_EXTRAPOLATION * widths[-1]:
        return widths
    doublings = math.ceil(math.log2(needed / widths[-1]))
    return [*widths, *(widths[-1] * 2**i for i in range(1, doublings + 1))]


def _draw_gaps(ax: Axes, view: RunView, gaps: pd.DataFrame, last_time: float) -> None:
    """Draws the gaps at `last_time` and two earlier times, hollow if within two errors of zero."""
    backwards = sorted(set(gaps.time[(gaps.time > 0) & (gaps.time <= last_time)]), reverse=True)
    times = backwards[:: max(1, len(backwards) // 3)][:3][::-1]
    for time, color in style.color_ramp(times, "magma").items():
        rows = gaps[gaps.time == time]
        widths, sizes, errors = rows.width.to_numpy(float), rows.value.abs().to_numpy(), rows.stderr
        label = view.time_label(time)
        ax.plot(widths, sizes, "o-", color=color, linewidth=0.8, markersize=4, label=label)
        ax.vlines(widths, sizes - errors, sizes + errors, color=color, linewidth=0.8)
        fill = [color if significant else "white" for significant in ~(sizes <= 2 * errors)]
        ax.scatter(
            widths, sizes, s=16, facecolors=fill, edgecolors=[color], linewidths=0.8, zorder=3
        )


def _draw_verdict(ax: Axes, view: RunView, key: Key, variance: float, widths: list[int]) -> None:
    """Draws the theory's law, the tolerance, and the interval of the width at which they meet."""
    final = view.conclusions.final_verdicts[variance]
    verdict, law = final.rows[key], final.law(key)
    if math.isnan(law.coefficient):
        return
    grid = np.geomspace(law.fitted_from, widths[-1], 100)
    fitted, target = np.abs(law.at(grid)), view.tolerance * verdict.scale
    ax.plot(grid, fitted, label="theory's law", color="black", linewidth=1.0, zorder=3)
    if target < 5 * fitted.max():
        label = f"{numbers.percent(view.tolerance)} tolerance"
        ax.plot([widths[0], widths[-1]], [target] * 2, ":", color="tab:green", label=label)
    if not verdict.narrowest_will_do and verdict.width_high <= widths[-1]:
        ends = [verdict.width_low, verdict.width_high]
        ax.plot(ends, [target] * 2, color="tab:green", linewidth=3, label="width needed")


def _draw_forecast(ax: Axes, view: RunView, key: Key, variance: float, widths: list[int]) -> None:
    rows = at_variance(view.conclusions.forecast, variance)
    if key.quantity != "output_rms" or rows.empty:
        return
    rows = rows[(rows.split == key.split) & (rows.tau == view.verdict_time(variance))]
    ends = np.array([widths[0], widths[-1]])
    for coefficient in rows.coefficient:
        ax.plot(ends, coefficient / np.sqrt(ends), "--", label="forecast", **style.FAINT_LINE)

"""Draws a quantity against a swept key, at each width and in the limit."""

import itertools
import math
import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.analysis.sweeps.curves import SweepCurves, SweptAxis
from ntk_vs_finite.report import style
from ntk_vs_finite.report.sweeps import words
from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES

_DASHES = ("-", "--", ":", "-.")
_MAX_TICKS, _MAX_COLUMNS = 8, 2
_CHARACTERS_ALONG_AXIS = 44  # Roughly the number of characters that fit across a panel.


def figure(curves: SweepCurves) -> Figure:
    """Returns a new figure of a sweep's curves, with the swept key along the x axis.

    Values in different units of measurement get separate panels. If the sweep has finite widths, so
    does each setting, which is one combination of values of the other swept keys.
    """
    rows = curves.rows
    by = ["unit", "setting"] if rows.width.notna().any() else ["unit"]
    panel_rows = [group for _, group in rows.groupby(by, sort=False)]
    columns = min(len(panel_rows), _MAX_COLUMNS)
    figure, axes = style.panels(math.ceil(len(panel_rows) / columns), columns)
    for ax, group in zip(axes.flat, panel_rows, strict=False):
        _draw_panel(ax, curves, group)
    for ax in axes.flat[len(panel_rows) :]:
        ax.remove()
    return style.finish(figure)


def on_user_axes(curves: SweepCurves, user_axes: style.UserAxes) -> Figure:
    """Draws all curves on the one `Axes` given, in the caller's style, and returns its figure."""
    figure, [[ax]] = style.panels(1, 1, user_axes)
    _draw_panel(ax, curves, curves.rows)
    return style.finish(figure)


def _draw_panel(ax: Axes, curves: SweepCurves, rows: pd.DataFrame) -> None:
    _draw_curves(ax, curves, rows)
    # A log axis needs positive values, and a gap (finite network minus limit) may be negative.
    # A narrow range also reads better on a linear axis.
    low, high = rows.value.min(), rows.value.max()
    if QUANTITIES[curves.quantity].log and low > 0 and high > 4 * low:
        style.log_y(ax)
    style.label_axes(ax, curves.x_axis.key, _y_label(curves, rows), _title(curves, rows))
    _set_x_axis(ax, curves.x_axis)


def _draw_curves(ax: Axes, curves: SweepCurves, rows: pd.DataFrame) -> None:
    """Tells widths apart by colour and settings by dashes, or by colour if there are no widths."""
    width_colors = style.color_ramp(sorted(curves.rows.width.dropna().unique()))
    settings = list(rows.setting.unique())
    dashes = dict(zip(settings, itertools.cycle(_DASHES)))
    setting_colors = style.color_ramp(settings) if len(settings) > 1 and not width_colors else {}
    for (setting, _), group in rows.groupby(["setting", "unit"], sort=False):
        suffix = f", {setting}" if len(settings) > 1 else ""
        line = {"linestyle": dashes[setting] if curves.x_axis.numeric else "none"}
        for width, points in group.groupby("width"):
            line_style = line | {"color": width_colors[width], "marker": "o", "linewidth": 1.1}
            _draw_points(ax, points, f"width {width}{suffix}", line_style)
        for name, points in group[group.width.isna()].groupby("ensemble"):
            limit = curves.limits[str(name)]
            marker = "D" if limit.fitted else "^" if limit.takes_steps else "s"
            line_style = line | style.LIMIT_LINE | {"marker": marker}
            if setting_colors:
                _draw_points(
                    ax, points, str(setting), line_style | {"color": setting_colors[setting]}
                )
            else:
                _draw_points(ax, points, limit.label + suffix, line_style)


def _draw_points(ax: Axes, rows: pd.DataFrame, label: str, line_style: dict[str, Any]) -> None:
    """Draws one curve with its error bars.

    A point that averages fewer seeds than the others gets a hollow marker.
    """
    x, y = rows.x.to_numpy(float), rows.value.to_numpy(float)
    ax.plot(x, y, label=style.literal(textwrap.fill(label, 18)), markersize=3.5, **line_style)
    ax.errorbar(
        x, y, rows.stderr.to_numpy(float), fmt="none", color=line_style["color"], linewidth=0.9
    )
    if (fewer := rows.fewer_seeds.to_numpy(bool)).any():
        hollow = {"color": line_style["color"], "markerfacecolor": "white", "zorder": 4}
        ax.plot(x[fewer], y[fewer], line_style["marker"], markersize=5, **hollow)


def _y_label(curves: SweepCurves, rows: pd.DataFrame) -> str:
    name = QUANTITIES[curves.quantity].label
    if curves.is_gap and curves.quantity not in DISTANCES:
        name = f"Gap in {curves.quantity}"
    return style.literal(f"{name}  [{words.units(rows)}]")


def _title(curves: SweepCurves, rows: pd.DataFrame) -> str:
    title = f"{curves.split_or_layer}, {words.time(rows)}"
    if rows.setting.nunique() == 1 and rows.setting.iloc[0]:
        title = f"{rows.setting.iloc[0]}; {title}"
    return style.literal(textwrap.fill(title, _CHARACTERS_ALONG_AXIS))


def _set_x_axis(ax: Axes, axis: SweptAxis) -> None:
    """Puts ticks at the swept values, on a log scale if they are numbers that span a wide range."""
    positions, labels = zip(*sorted(zip(axis.positions, axis.labels, strict=True)), strict=True)
    if axis.numeric:
        positive = [position for position in positions if position > 0]
        if positive and positive[-1] >= 8 * positive[0]:
            if len(positive) == len(positions):
                ax.set_xscale("log")
            else:
                ax.set_xscale("symlog", linthresh=positive[0])
        positions = positions[:: math.ceil(len(positions) / _MAX_TICKS)]
        labels = tuple(f"{position:g}" for position in positions)
    else:
        ax.set_xlim(-0.5, len(positions) - 0.5)
        room = max(8, _CHARACTERS_ALONG_AXIS // len(positions))
        labels = tuple(text if len(text) <= room else f"…{text[1 - room :]}" for text in labels)
    crowded = sum(map(len, labels)) > _CHARACTERS_ALONG_AXIS
    slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if crowded else {}
    ax.set_xticks(positions, [style.literal(text) for text in labels], **slant)
    ax.set_xticks([], minor=True)

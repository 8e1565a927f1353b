"""A quantity against time, at each width and in the limit."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.limits import Role
from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView, place
from ntk_vs_finite.scoring.quantities import QUANTITIES, Key

_OUTSIDE: dict[str, Any] = {
    "marker": "x",
    "color": "red",
    "s": 18,
    "zorder": 4,
    "label": "out of range",
}
_CONTRAST_COLORS = ("tab:red", "tab:orange", "tab:pink")


def against_time(results: RunView, quantity: str, onto: style.Onto = ()) -> Figure:
    """A row for each weight variance where networks were trained; else all in the one row."""
    keys = results.keys(quantity)
    if quantity == "gen_estimate":  # It is never shown without the gap that it estimates.
        keys += results.keys("gen_gap")
    trained = any(
        results.best(key, variance, width) is not None
        for key in keys
        for variance in results.variances
        for width in results.widths
    )
    rows = [[v] for v in results.variances] if trained else [results.variances]
    figure, axes = style.panels(len(rows), len(keys), onto)
    for variances, row in zip(rows, axes, strict=True):
        for key, ax in zip(keys, row, strict=True):
            if len(variances) == 1:
                draw_widths(ax, results, key, variances[0])
            else:
                draw_variances(ax, results, key)
            if QUANTITIES[key.quantity].log:
                style.log_y(ax, decades=6 if key.quantity == "loss" else 30)
            title = results.title(key, variances[0]) if len(variances) == 1 else place(key)
            x_label = style.time_axis(ax, results.timed)
            style.finish(ax, x_label, results.label(key.quantity), title)
        if quantity == "gen_estimate":
            limits = [limit for ax in row for limit in ax.get_ylim()]
            for ax in row:
                ax.set_ylim(min(limits), max(limits))
    return style.legend(figure)


def draw_widths(
    ax: Axes, results: RunView, key: Key, variance: float, scale: float = 1.0, **line: Any
) -> None:
    """Each width in its colour, and the limit in black."""
    for width, color in style.ramp(results.widths).items():
        if (series := results.best(key, variance, width)) is not None:
            label = None if line else f"width {width}"
            style.band(ax, series, scale, color=color, label=label, **(line or {"marker": "o"}))
            if len(outside := series[series.outside]):
                ax.scatter(outside.time, outside.value * scale, **_OUTSIDE)
    if limit := results.limit(key, variance):
        label = None if line else limit[0].label
        style.band(ax, limit[1], scale, label=label, **style.LIMIT, **line)
    others = (other for other in results.run.limits if other.role == Role.CONTRAST)
    for other, color in zip(others, itertools.cycle(_CONTRAST_COLORS)):
        if (drawn := results.line(other, key, variance)) is None:
            continue
        if np.isinf(drawn[1].time).all():
            _draw_at_infinity(ax, drawn[1].value.iloc[0] * scale, color, other.label)
        elif not line:
            style.band(ax, drawn[1], scale, color=color, linestyle="--", label=drawn[0].label)
    if key.quantity == "sharpness":
        _draw_stability(ax, results, variance)


def _draw_at_infinity(ax: Axes, value: float, color: str, label: str) -> None:
    """Draws a triangle at the right edge."""
    edge = ax.get_yaxis_transform()
    ax.plot(1, value, "<", transform=edge, color=color, markersize=6, label=label, clip_on=False)
    ax.update_datalim([(1, value)], updatex=False)
    ax.autoscale_view(scalex=False)


def _draw_stability(ax: Axes, results: RunView, variance: float) -> None:
    """The sharpness up to which steps are stable, wherever a network came near it."""
    if results.conclusions.training is None:
        return
    rows = results.at(results.conclusions.training, variance)
    colors, shared = style.ramp(results.widths), rows.stable_sharpness.nunique() == 1
    for width, edge in zip(rows.width, rows.stable_sharpness, strict=True):
        series = results.series("trained", Key("sharpness"), variance, width)
        if series is not None and edge < 20 * series.value.max():
            color = "black" if shared else colors[width]
            ends = [series.time.min(), series.time.max()]
            ax.plot(ends, [edge] * 2, "--", color=color, linewidth=0.9, label="stable limit")


def draw_variances(ax: Axes, results: RunView, key: Key, **line: Any) -> None:
    """The limit at each weight variance."""
    for variance, color in variance_colors(results).items():
        if (series := results.limit_series(key, variance)) is not None:
            style.band(
                ax, series, color=color, label=None if line else f"σw² = {variance:g}", **line
            )


def variance_colors(results: RunView) -> dict[float, Any]:
    variances = results.variances
    return style.ramp(variances, "plasma") if len(variances) > 1 else {variances[0]: "black"}

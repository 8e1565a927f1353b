"""Draws a quantity against time, at each width and in the limit.

Each `variance` is one of the run's weight variances σw². `user_axes` are Matplotlib axes to draw on
in place of a new figure's.
"""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView, at_variance, split_or_layer
from ntk_vs_finite.scoring.quantities import QUANTITIES, Key

_OUT_OF_RANGE_MARKER: dict[str, Any] = {"marker": "x", "color": "red", "s": 18, "zorder": 4}
_CONTRAST_COLORS = ("tab:red", "tab:orange", "tab:pink")


def against_time(view: RunView, quantity: str, user_axes: style.UserAxes = ()) -> Figure:
    """Draws a quantity, with a column for each of its splits or layers.

    Where networks were trained, each weight variance has a row. Otherwise all share one.
    """
    keys = view.keys(quantity)
    if quantity == "gen_estimate":  # It is never shown without the generalisation gap.
        keys += view.keys("gen_gap")
    trained = any(
        view.finite_series(key, variance, width) is not None
        for key in keys
        for variance in view.variances
        for width in view.widths
    )
    variances_by_row = [[v] for v in view.variances] if trained else [view.variances]
    figure, axes = style.panels(len(variances_by_row), len(keys), user_axes)
    for variances, row in zip(variances_by_row, axes, strict=True):
        for key, ax in zip(keys, row, strict=True):
            if len(variances) == 1:
                draw_widths(ax, view, key, variances[0])
                title = view.panel_title(key, variances[0])
            else:
                draw_variances(ax, view, key)
                title = split_or_layer(key)
            if QUANTITIES[key.quantity].log:
                style.log_y(ax, decades=6 if key.quantity == "loss" else 30)
            x_label = style.time_axis(ax, view.timed)
            style.label_axes(ax, x_label, view.axis_label(key.quantity), title)
        if quantity == "gen_estimate":
            ends = [end for ax in row for end in ax.get_ylim()]
            for ax in row:
                ax.set_ylim(min(ends), max(ends))
    return style.finish(figure)


def draw_widths(
    ax: Axes, view: RunView, key: Key, variance: float, scale: float = 1.0, **line_style: Any
) -> None:
    """Draws each width in its colour, the limit in black, and any other predictor in red.

    Args:
      ax: The panel.
      view: The run.
      key: The quantity, with its split and layer.
      variance: The weight variance.
      scale: A factor for the values, such as that from nats to bits.
      **line_style: A style that tells this quantity from others in the panel, such as dashes. With
        one, the curves are left out of the legend, and other predictors' curves are not drawn.
    """
    for width, color in style.color_ramp(view.widths).items():
        if (series := view.finite_series(key, variance, width)) is None:
            continue
        look = line_style or {"marker": "o", "label": f"width {width}"}
        style.draw_series(ax, series, scale, color=color, **look)
        if len(crossed := series[series.out_of_range]):
            values = crossed.value * scale
            ax.scatter(crossed.time, values, label="out of range", **_OUT_OF_RANGE_MARKER)
    if limit := view.main_limit(key, variance):
        label, series = limit
        style.draw_series(ax, series, scale, **style.LIMIT_LINE, **(line_style or {"label": label}))
    for contrast, color in zip(view.run.contrast_limits, itertools.cycle(_CONTRAST_COLORS)):
        if (labelled := view.labelled_series(contrast, key, variance)) is None:
            continue
        label, series = labelled
        if np.isinf(series.time).all():
            _draw_at_infinity(ax, series.value.iloc[0] * scale, color, contrast.label)
        elif not line_style:
            style.draw_series(ax, series, scale, color=color, linestyle="--", label=label)
    if key.quantity == "sharpness":
        _draw_stable_sharpness(ax, view, variance)


def _draw_at_infinity(ax: Axes, value: float, color: str, label: str) -> None:
    """Draws a triangle at the right edge, and widens the y axis to include it."""
    look: dict[str, Any] = {"color": color, "markersize": 6, "label": label, "clip_on": False}
    ax.plot(1, value, style.INFINITY_MARKER, transform=ax.get_yaxis_transform(), **look)
    ax.update_datalim([(1, value)], updatex=False)
    ax.autoscale_view(scalex=False)


def _draw_stable_sharpness(ax: Axes, view: RunView, variance: float) -> None:
    """Draws the sharpness up to which steps are stable, for each width that came near it."""
    if view.conclusions.training is None:
        return
    rows = at_variance(view.conclusions.training, variance)
    colors, same_for_all = style.color_ramp(view.widths), rows.stable_sharpness.nunique() == 1
    for width, stable in zip(rows.width, rows.stable_sharpness, strict=True):
        series = view.series("trained", Key("sharpness"), variance, width)
        if series is not None and stable < 20 * series.value.max():
            color = "black" if same_for_all else colors[width]
            ends = [series.time.min(), series.time.max()]
            ax.plot(ends, [stable] * 2, "--", color=color, linewidth=0.9, label="stable limit")


def draw_variances(ax: Axes, view: RunView, key: Key, **line_style: Any) -> None:
    """Draws the limit at each weight variance. With a `line_style`, it gets no legend entries."""
    for variance, color in variance_colors(view).items():
        if (series := view.limit_series(key, variance)) is not None:
            look: dict[str, Any] = line_style or {"label": f"σw² = {variance:g}"}
            style.draw_series(ax, series, color=color, **look)


def variance_colors(view: RunView) -> dict[float, ColorType]:
    """Returns the colour of each weight variance, which is black if there is only one."""
    if len(view.variances) == 1:
        return {view.variances[0]: "black"}
    return style.color_ramp(view.variances, "plasma")

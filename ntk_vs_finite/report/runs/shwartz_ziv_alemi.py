"""Draws the figures of Shwartz-Ziv and Alemi (2019), with real networks laid over them.

In their notation X is a test input, Y its target, Z a random network's output, D the training set
and θ the parameters. `user_axes` are Matplotlib axes to draw on in place of a new figure's.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.estimators import decoders
from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs import curves
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import Key

_I_ZX, _TEST_LOSS = Key("i_zx_lower", "test"), Key("loss", "test")


def loss(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the paper's figure 1 and the top of its figure 3: both losses against time."""
    figure, [[ax]] = style.panels(1, 1, user_axes)
    curves.draw_variances(ax, view, _TEST_LOSS)
    curves.draw_variances(ax, view, Key("loss"), linestyle="--", linewidth=0.8)
    for variance, width, marker in _ensemble_markers(view):
        for key in (_TEST_LOSS, Key("loss")):
            if (series := view.finite_series(key, variance, width)) is not None:
                ax.plot(series.time, series.value, **marker)
    style.log_y(ax, decades=2.5)
    style.label_axes(ax, style.time_axis(ax, timed=True), view.axis_label("loss"))
    return _finish(figure, ax, view)


def information_plane(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the paper's figure 2 and the bottom of its figure 3: I(Z;Y) against I(Z;X|D).

    There is a panel for each decoder with which I(Z;Y) is estimated.
    """
    names = [name for name in ("i_zy_fitted", "i_zy_lower") if name in view.quantities]
    figure, [row] = style.panels(1, len(names), user_axes)
    for name, ax in zip(names, row, strict=True):
        for variance, color in curves.variance_colors(view).items():
            pair = (view.limit_series(key, variance) for key in (_I_ZX, Key(name, "test")))
            _draw_trajectory(ax, *pair, color=color, linewidth=1.2, label=f"σw² = {variance:g}")
        for variance, width, marker in _ensemble_markers(view):
            pair = (view.finite_series(key, variance, width) for key in (_I_ZX, Key(name, "test")))
            _draw_trajectory(ax, *pair, **marker)
        if view.data.noise_variance and view.data.target_variance:
            i_zx = np.linspace(0, ax.get_xlim()[1], 200)
            explained = 1 - view.data.noise_variance / view.data.target_variance
            ax.plot(i_zx, decoders.optimal_i_zy(i_zx, explained), color="red", label="optimal")
        highest = max((np.max(line.get_ydata(), initial=0) for line in ax.lines), default=0)
        if highest > 0:  # The fixed decoder starts far below zero, where it says nothing.
            ax.set_ylim(max(ax.get_ylim()[0], -highest), 1.08 * highest)
        style.label_axes(ax, view.axis_label("i_zx_lower"), view.axis_label(name))
    return _finish(figure, row[-1], view)


def four_panel_variance(view: RunView) -> float:
    """Returns the run's weight variance that is nearest to the 0.25 of the paper's figure 4."""
    if len(view.variances) == 1:  # A user's module has no σw², which is given as 0.
        return view.variances[0]
    return min(view.variances, key=lambda variance: abs(np.log(variance / 0.25)))


def four_panels(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the paper's figure 4: I(Z;X|D), I(θ;D), its rate and the test loss, against time.

    A dotted line marks the time of the least test loss, if the loss rises after it.
    """
    variance = four_panel_variance(view)
    keys = (_I_ZX, Key("i_theta_d_estimate"), Key("i_theta_d_rate"), _TEST_LOSS)
    losses = view.limit_series(_TEST_LOSS, variance)
    overfits = losses is not None and losses.value.iloc[-1] > 1.001 * losses.value.min()
    figure, axes = style.panels(2, 2, user_axes)
    for key, ax in zip(keys, axes.flat, strict=True):
        curves.draw_widths(ax, view, key, variance)
        lower = view.limit_series(Key("i_theta_d_lower"), variance)
        if key.quantity == "i_theta_d_estimate" and lower is not None:
            style.draw_series(ax, lower, linestyle="--", label="I(θ;D), lower", **style.FAINT_LINE)
        style.log_y(ax, decades=30)
        style.label_axes(
            ax, style.time_axis(ax, timed=True), view.axis_label(key.quantity), key.split
        )
        if losses is not None and overfits:
            best_time = losses.time[losses.value.idxmin()]
            ax.axvline(best_time, linestyle=":", label="least test loss", **style.FAINT_LINE)
    return style.finish(figure)


def _width_markers(view: RunView) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each width with its marker, which is grey where colours stand for σw²."""
    shapes = zip(style.color_ramp(view.widths).items(), itertools.cycle("v^soDph"))
    for (width, color), shape in shapes:
        color = color if len(view.variances) == 1 else "0.3"
        yield width, {"marker": shape, "markersize": 3.5, "linestyle": "none", "color": color}


def _ensemble_markers(view: RunView) -> Iterator[tuple[float, int, dict[str, Any]]]:
    """Yields the weight variance, the width and the marker of each trained ensemble."""
    for variance, color in curves.variance_colors(view).items():
        for width, marker in _width_markers(view):
            yield variance, width, marker | ({"color": color} if len(view.variances) > 1 else {})


def _finish(figure: style.ReportFigure, ax: Axes, view: RunView) -> Figure:
    """Adds the widths' markers to the legend, and finishes the figure."""
    for width, marker in _width_markers(view):
        ax.plot([], [], label=f"width {width}", **marker)
    return style.finish(figure)


def _draw_trajectory(ax: Axes, x: Any, y: Any, **line_style: Any) -> None:
    """Draws one series against another at the times that they share, unless either is None."""
    if x is not None and y is not None:
        both = x.merge(y, on="time")
        ax.plot(both.value_x, both.value_y, **line_style)

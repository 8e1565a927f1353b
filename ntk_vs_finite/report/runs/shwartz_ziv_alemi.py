"""The figures of Shwartz-Ziv and Alemi (2019), with real networks laid over them."""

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


def loss(results: RunView, onto: style.Onto = ()) -> Figure:
    """Their figure 1, and the top of figure 3."""
    figure, [[ax]] = style.panels(1, 1, onto)
    curves.draw_variances(ax, results, _TEST_LOSS)
    curves.draw_variances(ax, results, Key("loss"), linestyle="--", linewidth=0.8)
    for variance, width, marks in _networks(results):
        for key in (_TEST_LOSS, Key("loss")):
            if (series := results.best(key, variance, width)) is not None:
                ax.plot(series.time, series.value, **marks)
    style.log_y(ax, decades=2.5)
    style.finish(ax, style.time_axis(ax, timed=True), results.label("loss"))
    return _legend(figure, ax, results)


def information_plane(results: RunView, onto: style.Onto = ()) -> Figure:
    """Their figure 2, and the bottom of figure 3: one panel for each decoder."""
    names = [name for name in ("i_zy_fitted", "i_zy_lower") if name in results.quantities]
    figure, [row] = style.panels(1, len(names), onto)
    for name, ax in zip(names, row, strict=True):
        for variance, color in curves.variance_colors(results).items():
            pair = (results.limit_series(key, variance) for key in (_I_ZX, Key(name, "test")))
            _trajectory(ax, *pair, color=color, linewidth=1.2, label=f"σw² = {variance:g}")
        for variance, width, marks in _networks(results):
            pair = (results.best(key, variance, width) for key in (_I_ZX, Key(name, "test")))
            _trajectory(ax, *pair, **marks)
        if results.data.noise_variance and results.data.target_variance:
            i_zx = np.linspace(0, ax.get_xlim()[1], 200)
            explained = 1 - results.data.noise_variance / results.data.target_variance
            ax.plot(i_zx, decoders.optimal_i_zy(i_zx, explained), color="red", label="optimal")
        highest = max((np.max(line.get_ydata(), initial=0) for line in ax.lines), default=0)
        if highest > 0:  # The fixed decoder starts far below zero, where it says nothing.
            ax.set_ylim(max(ax.get_ylim()[0], -highest), 1.08 * highest)
        style.finish(ax, results.label("i_zx_lower"), results.label(name))
    return _legend(figure, row[-1], results)


def four_panel_variance(results: RunView) -> float:
    return min(results.variances, key=lambda variance: abs(np.log(variance / 0.25)))


def four_panels(results: RunView, onto: style.Onto = ()) -> Figure:
    """Their figure 4. A dotted line marks the least test loss, if the loss rises after it."""
    variance = four_panel_variance(results)
    keys = (_I_ZX, Key("i_theta_d_estimate"), Key("i_theta_d_rate"), _TEST_LOSS)
    losses = results.limit_series(_TEST_LOSS, variance)
    overfits = losses is not None and losses.value.iloc[-1] > 1.001 * losses.value.min()
    figure, axes = style.panels(2, 2, onto)
    for key, ax in zip(keys, axes.flat, strict=True):
        curves.draw_widths(ax, results, key, variance)
        lower = results.series("infinite", Key("i_theta_d_lower"), variance)
        if key.quantity == "i_theta_d_estimate" and lower is not None:
            style.band(ax, lower, linestyle="--", label="I(θ;D), lower", **style.FAINT)
        style.log_y(ax, decades=30)
        style.finish(ax, style.time_axis(ax, timed=True), results.label(key.quantity), key.split)
        if losses is not None and overfits:
            best = losses.time[losses.value.idxmin()]
            ax.axvline(best, linestyle=":", label="least test loss", **style.FAINT)
    return style.legend(figure)


def _markers(results: RunView) -> Iterator[tuple[int, dict[str, Any]]]:
    """Markers tell the widths apart. So do colours, unless they stand for σw²."""
    shapes = zip(style.ramp(results.widths).items(), itertools.cycle("v^soDph"))
    for (width, color), shape in shapes:
        color = color if len(results.variances) == 1 else "0.3"
        yield width, {"marker": shape, "markersize": 3.5, "linestyle": "none", "color": color}


def _networks(results: RunView) -> Iterator[tuple[float, int, dict[str, Any]]]:
    for variance, color in curves.variance_colors(results).items():
        for width, marks in _markers(results):
            yield variance, width, marks | ({"color": color} if len(results.variances) > 1 else {})


def _legend(figure: Figure, ax: Axes, results: RunView) -> Figure:
    for width, marks in _markers(results):
        ax.plot([], [], label=f"width {width}", **marks)
    return style.legend(figure)


def _trajectory(ax: Axes, x: Any, y: Any, **line: Any) -> None:
    if x is not None and y is not None:
        both = x.merge(y, on="time")
        ax.plot(both.value_x, both.value_y, **line)

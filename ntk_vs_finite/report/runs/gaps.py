"""A quantity's gap against width, with the theory's law and the width that it names."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import DISTANCES, Key
from ntk_vs_finite.width_fits.gap_laws import GapLaw

_REACH = 64  # The axis goes on to a width needed of up to so many times the widest.


def against_width(results: RunView, quantity: str, onto: style.Onto = ()) -> Figure:
    keys = results.keys(quantity)
    figure, axes = style.panels(len(results.variances), len(keys), onto)
    for variance, row in zip(results.variances, axes, strict=True):
        verdicts, last = results.verdicts_at(variance), results.last_time(variance)
        for key, ax in zip(keys, row, strict=True):
            widths = results.widths
            if (gaps := results.gaps(key, variance)) is not None:
                _draw_gaps(ax, results, gaps, last)
            if key in verdicts:
                widths = _widths_to(verdicts[key].width_high, widths)
                _draw_verdict(ax, verdicts[key], widths, results.tolerance)
            _draw_forecast(ax, results, key, variance, widths)
            style.log_y(ax, decades=4)
            name = results.name(quantity)
            name = name if quantity in DISTANCES else f"|gap| in {name}"
            label, title = f"{name}\n[{results.unit(quantity)}]", results.title(key, variance)
            style.finish(ax, style.width_axis(ax, widths), label, title)
    return style.legend(figure)


def _widths_to(needed: float, widths: list[int]) -> list[int]:
    """The trained ones, then doubling as far as that."""
    if not widths[-1] < needed <= _REACH * widths[-1]:
        return widths
    doublings = math.ceil(math.log2(needed / widths[-1]))
    return [*widths, *(widths[-1] * 2**i for i in range(1, doublings + 1))]


def _draw_gaps(ax: Axes, results: RunView, gaps: pd.DataFrame, last: float) -> None:
    """At the last time and at two earlier ones. A hollow marker is within two errors of zero."""
    taus = sorted(set(gaps.time[(gaps.time > 0) & (gaps.time <= last)]))[::-1]
    taus = taus[:: max(1, len(taus) // 3)][:3][::-1]
    for tau, color in style.ramp(taus, "magma").items():
        rows = gaps[gaps.time == tau]
        width, size, error = rows.width.to_numpy(float), rows.value.abs().to_numpy(), rows.stderr
        fill = [color if clear else "white" for clear in size > 2 * error]
        ax.plot(
            width,
            size,
            color=color,
            linewidth=0.8,
            marker="o",
            markersize=4,
            label=results.when(tau),
        )
        ax.vlines(width, size - error, size + error, color=color, linewidth=0.8)
        ax.scatter(width, size, s=16, facecolors=fill, edgecolors=[color], linewidths=0.8, zorder=3)


def _draw_verdict(ax: Axes, verdict: Any, widths: list[int], tolerance: float) -> None:
    if math.isnan(verdict.coefficient):
        return
    law = GapLaw(*(getattr(verdict, name) for name in GapLaw._fields))
    along, target = np.geomspace(law.fitted_from, widths[-1], 100), tolerance * verdict.scale
    fitted = np.abs(law.at(along))
    ax.plot(along, fitted, label="theory's law", color="black", linewidth=1.0, zorder=3)
    if target < 5 * fitted.max():
        label = f"{100 * tolerance:g}% tolerance"
        ax.plot([widths[0], widths[-1]], [target] * 2, ":", color="tab:green", label=label)
    if not verdict.narrowest_will_do and law.width_high <= widths[-1]:
        ends = [law.width_low, law.width_high]
        ax.plot(ends, [target] * 2, color="tab:green", linewidth=3, label="width needed")


def _draw_forecast(
    ax: Axes, results: RunView, key: Key, variance: float, widths: list[int]
) -> None:
    rows = results.at(results.conclusions.forecast, variance)
    if key.quantity != "output_rms" or rows.empty:
        return
    rows = rows[(rows.split == key.split) & (rows.tau == results.last_time(variance))]
    ends = np.array([widths[0], widths[-1]])
    for coefficient in rows.coefficient:
        ax.plot(ends, coefficient / np.sqrt(ends), "--", label="forecast", **style.FAINT)

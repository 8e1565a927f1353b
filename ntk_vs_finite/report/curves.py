"""The two figures that every quantity gets: against time, and its gap against width."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.analysis.quantities import DISTANCES, QUANTITIES, Key
from ntk_vs_finite.report import style, words
from ntk_vs_finite.report.results import Results, place

_OUTSIDE: dict[str, Any] = {"marker": "x", "color": "red", "s": 18, "zorder": 4}
_POSTERIOR: dict[str, Any] = {
    "color": "tab:red",
    "markersize": 6,
    "label": "nngp",
    "clip_on": False,
}
_OUTSIDE["label"] = "out of range"


def against_time(results: Results, quantity: str) -> Figure:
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
    figure, axes = style.panels(len(rows), len(keys))
    for variances, row in zip(rows, axes, strict=True):
        for key, ax in zip(keys, row, strict=True):
            if len(variances) == 1:
                draw_widths(ax, results, key, variances[0])
            else:
                draw_variances(ax, results, key)
            if QUANTITIES[key.quantity].log:
                style.log_y(ax, decades=6 if key.quantity == "loss" else 30)
            title = _title(results, key, variances[0]) if len(variances) == 1 else place(key)
            x_label = style.time_axis(ax, results.timed)
            style.finish(ax, x_label, results.label(key.quantity), title)
        if quantity == "gen_estimate":
            limits = [limit for ax in row for limit in ax.get_ylim()]
            for ax in row:
                ax.set_ylim(min(limits), max(limits))
    return style.legend(figure)


def draw_widths(
    ax: Axes, results: Results, key: Key, variance: float, scale: float = 1.0, **line: Any
) -> None:
    """Each width in its colour, and the limit in black."""
    for width, color in style.ramp(results.widths).items():
        if (series := results.best(key, variance, width)) is not None:
            label = None if line else f"width {width}"
            style.band(ax, series, scale, color=color, label=label, **(line or {"marker": "o"}))
            if len(outside := series[series.outside]):
                ax.scatter(outside.time, outside.value * scale, **_OUTSIDE)
    if limit := results.limit(key, variance):
        style.band(ax, limit[1], scale, label=None if line else limit[0], **style.LIMIT, **line)
    _draw_posterior(ax, results, key, variance, scale)
    if key.quantity == "sharpness":
        _draw_stability(ax, results, variance)


def _draw_posterior(ax: Axes, results: Results, key: Key, variance: float, scale: float) -> None:
    """At the right edge. Where each width has its own, that of the widest."""
    found = (results.series("nngp", key, variance, width) for width in (0, *results.widths[::-1]))
    if (series := next((series for series in found if series is not None), None)) is not None:
        edge = ax.get_yaxis_transform()
        ax.plot(1, series.value.iloc[0] * scale, "<", transform=edge, **_POSTERIOR)
        ax.update_datalim([(1, series.value.iloc[0] * scale)], updatex=False)
        ax.autoscale_view(scalex=False)


def _draw_stability(ax: Axes, results: Results, variance: float) -> None:
    """The sharpness up to which steps are stable, wherever a network came near it."""
    if results.training is None:
        return
    rows = results.training[results.training.weight_variance.fillna(0) == variance]
    colors, shared = style.ramp(results.widths), rows.stable_sharpness.nunique() == 1
    for width, edge in zip(rows.width, rows.stable_sharpness, strict=True):
        series = results.series("trained", Key("sharpness"), variance, width)
        if series is not None and edge < 20 * series.value.max():
            color = "black" if shared else colors[width]
            ends = [series.time.min(), series.time.max()]
            ax.plot(ends, [edge] * 2, "--", color=color, linewidth=0.9, label="stable limit")


def draw_variances(ax: Axes, results: Results, key: Key, **line: Any) -> None:
    """The limit at each weight variance."""
    for variance, color in variance_colors(results).items():
        if (series := results.series("infinite", key, variance)) is not None:
            style.band(
                ax, series, color=color, label=None if line else f"σw² = {variance:g}", **line
            )


def variance_colors(results: Results) -> dict[float, Any]:
    variances = results.variances
    return style.ramp(variances, "plasma") if len(variances) > 1 else {variances[0]: "black"}


def against_width(results: Results, quantity: str) -> Figure:
    keys = results.keys(quantity)
    figure, axes = style.panels(len(results.variances), len(keys))
    for variance, row in zip(results.variances, axes, strict=True):
        verdicts = results.verdicts_at(variance)
        for key, ax in zip(keys, row, strict=True):
            if (gaps := results.gaps(key, variance)) is not None:
                _draw_gaps(ax, results, gaps, results.last_time(variance))
            if key in verdicts:
                _draw_verdict(ax, verdicts[key], results)
            style.log_y(ax, decades=4)
            name = QUANTITIES[quantity].label
            name = name if quantity in DISTANCES else f"|gap| in {name}"
            label = f"{name}\n[{results.unit(quantity)}]"
            style.finish(
                ax, style.width_axis(ax, results.widths), label, _title(results, key, variance)
            )
    return style.legend(figure)


def _draw_gaps(ax: Axes, results: Results, gaps: pd.DataFrame, last: float) -> None:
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


def _draw_verdict(ax: Axes, verdict: Any, results: Results) -> None:
    if np.isnan(verdict.exponent):
        return
    ends = np.array([results.widths[0], results.widths[-1]], float)
    fitted = abs(verdict.amplitude) * ends**verdict.exponent
    ax.plot(ends, fitted, label="fitted law", color="black", linewidth=1.0, zorder=3)
    slope = fitted[0] * (ends / ends[0]) ** verdict.theory
    ax.plot(ends, slope, linestyle="--", label=f"theory, {words.theory(verdict)}", **style.FAINT)
    share = results.tolerance
    if share * verdict.scale < 5 * fitted[0]:
        level = [share * verdict.scale] * 2
        ax.plot(ends, level, ":", color="tab:green", label=f"{100 * share:g}% tolerance")
    ax.text(0.98, 0.98, f"slope −{-verdict.exponent:.2f}", transform=ax.transAxes, **_CORNER)


_CORNER: dict[str, Any] = {"ha": "right", "va": "top", "fontsize": 8, "family": style.FONT}


def _title(results: Results, key: Key, variance: float) -> str:
    return place(key) + results.if_swept(",  σw² = {:g}", variance)

"""A sweep's figures. Nothing here touches Matplotlib's global settings or pyplot."""

import itertools
import math
import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES
from ntk_vs_finite.sweeps.curves import LIMITS, Across, Curves

_DASHES = ("-", "--", ":", "-.")
_LIMIT_MARKERS = dict(zip(LIMITS, "Ds^", strict=True))
_MOST_TICKS, _PANELS_ACROSS = 8, 2


def figure(curves: Curves) -> Figure:
    """A panel for each unit and, where there are widths, for each combination of the other keys."""
    rows = curves.rows
    by = ["unit", "panel"] if rows.width.notna().any() else ["unit"]
    parts = [own for _, own in rows.groupby(by, sort=False)]
    columns = min(len(parts), _PANELS_ACROSS)
    drawn, grid = style.panels(math.ceil(len(parts) / columns), columns)
    for ax, own in zip(grid.flat, parts, strict=False):
        _lines(ax, curves, own)
        if _is_logarithmic(curves, own):
            style.log_y(ax)
        style.finish(ax, *_words(curves, own))
        _ticks(ax, curves.across)
    for ax in grid.flat[len(parts) :]:
        ax.remove()
    return style.legend(drawn)


def onto(ax: Axes, curves: Curves) -> None:
    """Everything on the user's axes, in their fonts."""
    _lines(ax, curves, curves.rows)
    if _is_logarithmic(curves, curves.rows):
        ax.set_yscale("log")
    x, y, title = _words(curves, curves.rows)
    ax.set(xlabel=x, ylabel=y, title=title)
    _ticks(ax, curves.across)
    ax.legend()


def _lines(ax: Axes, curves: Curves, rows: pd.DataFrame) -> None:
    colors = style.ramp(sorted(curves.rows.width.dropna().unique()))
    panels = list(rows.panel.unique())
    dashes = dict(zip(panels, itertools.cycle(_DASHES)))
    shades = style.ramp(panels) if len(panels) > 1 and not colors else {}
    for (panel, _), own in rows.groupby(["panel", "unit"], sort=False):
        which = f", {panel}" if len(panels) > 1 else ""
        line = {"linestyle": dashes[panel] if curves.across.numeric else "none"}
        for width, series in own.groupby("width"):
            look = line | {"color": colors[width], "marker": "o", "linewidth": 1.1}
            _series(ax, series, f"width {width}{which}", look)
        for name, series in own[own.width.isna()].groupby("ensemble"):
            look = line | style.LIMIT | {"marker": _LIMIT_MARKERS[str(name)]}
            if shades:
                _series(ax, series, str(panel), look | {"color": shades[panel]})
            else:
                _series(ax, series, LIMITS[str(name)] + which, look)


def _series(ax: Axes, rows: pd.DataFrame, label: str, look: dict[str, Any]) -> None:
    x, y = rows.place.to_numpy(float), rows.value.to_numpy(float)
    wrapped = _literal(textwrap.fill(label, 18))
    ax.plot(x, y, label=wrapped, markersize=3.5, **look)
    ax.errorbar(x, y, rows.stderr.to_numpy(float), fmt="none", color=look["color"], linewidth=0.9)
    if (short := rows.short.to_numpy(bool)).any():
        hollow = {"color": look["color"], "markerfacecolor": "white", "zorder": 4}
        ax.plot(x[short], y[short], look["marker"], markersize=5, **hollow)


def _is_logarithmic(curves: Curves, rows: pd.DataFrame) -> bool:
    """A gap may change sign, and a narrow range reads better on a plain axis."""
    low, high = rows.value.min(), rows.value.max()
    return QUANTITIES[curves.quantity].log and low > 0 and high > 4 * low


def _words(curves: Curves, rows: pd.DataFrame) -> tuple[str, str, str]:
    """The axes' labels and the title."""
    label, units = QUANTITIES[curves.quantity].label, " or ".join(rows.unit.unique())
    if curves.is_gap and curves.quantity not in DISTANCES:
        label = f"Gap in {curves.quantity}"
    title = f"{curves.place}, {time(rows)}"
    if rows.panel.nunique() == 1 and rows.panel.iloc[0]:
        title = f"{rows.panel.iloc[0]}; {title}"
    return curves.across.key, _literal(f"{label}  [{units}]"), _literal(textwrap.fill(title, 56))


def time(rows: pd.DataFrame) -> str:
    return f"at {rows.when.iloc[0]}" if rows.when.nunique() == 1 else "each at its last time"


def _ticks(ax: Axes, across: Across) -> None:
    places, labels = zip(*sorted(zip(across.places, across.labels, strict=True)), strict=True)
    if not across.numeric:
        ax.set_xlim(-0.5, len(places) - 0.5)
        room = max(8, 44 // len(places))
        labels = tuple(text if len(text) <= room else f"…{text[1 - room :]}" for text in labels)
    else:
        positive = [place for place in places if place > 0]
        if positive and positive[-1] >= 8 * positive[0]:
            with_zero = {"value": "symlog", "linthresh": positive[0]}
            ax.set_xscale(**({"value": "log"} if len(positive) == len(places) else with_zero))
        every = math.ceil(len(places) / _MOST_TICKS)
        places, labels = places[::every], tuple(f"{place:g}" for place in places[::every])
    slanted: dict[str, Any] = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 44 else {}
    ax.set_xticks(places, [_literal(text) for text in labels], **slanted)
    ax.set_xticks([], minor=True)


def _literal(text: str) -> str:
    """Matplotlib would read what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")

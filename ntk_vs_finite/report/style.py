"""How every figure looks. Nothing here touches Matplotlib's global settings or pyplot.

Margins are fixed and labels are plain text: a layout engine and mathtext would each take longer
than all the drawing.
"""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.report import sheet
from ntk_vs_finite.report.sheet import Sheet

Item = TypeVar("Item", bound=Hashable)

_PANEL, _GUTTER = (2.9, 2.3), (1.05, 0.8)  # Inches, across and down.
_LEFT, _TOP, _BOTTOM, _LEGEND = 0.95, 0.3, 0.55, 1.45

FONT = "DejaVu Serif"  # It comes with Matplotlib, and embeds in a PDF thrice as fast as the sans.
LIMIT: dict[str, Any] = {"color": "black", "linewidth": 1.5, "zorder": 3}
FAINT: dict[str, Any] = {"color": "0.45", "linewidth": 0.9}


Onto = Sequence[Axes]  # A user's own axes to draw on, or none.


def panels(rows: int, columns: int, onto: Onto = ()) -> tuple[Figure, np.ndarray]:
    """A grid of axes, with room for a legend on its right."""
    if len(onto) not in (0, 1, rows * columns):
        raise UserError(
            f"This figure has {rows} × {columns} panels, and ax has {len(onto)}. Give one for "
            "each, or a single one for the last."
        )
    width = _LEFT + columns * _PANEL[0] + (columns - 1) * _GUTTER[0] + _LEGEND
    height = _TOP + rows * _PANEL[1] + (rows - 1) * _GUTTER[1] + _BOTTOM
    figure = Sheet(figsize=(width, height), layout="none")  # type: ignore[arg-type]
    margins = {
        "left": _LEFT / width,
        "right": 1 - _LEGEND / width,
        "bottom": _BOTTOM / height,
        "top": 1 - _TOP / height,
        "wspace": _GUTTER[0] / _PANEL[0],
        "hspace": _GUTTER[1] / _PANEL[1],
    }
    figure.subplots_adjust(**margins)
    axes = figure.subplots(rows, columns, squeeze=False)
    figure.borrowed = {ax: len(ax.lines) for ax in onto}
    for i, ax in enumerate(onto, start=axes.size - len(onto)):
        axes.flat[i] = ax
    return figure, axes


def ramp(items: Sequence[Item], name: str = "viridis") -> dict[Item, ColorType]:
    """Light to dark, stopping short of the limit's black."""
    shades = np.linspace(0.85, 0.15, len(items)) if len(items) > 1 else [0.4]
    return {item: mpl.colormaps[name](shade) for item, shade in zip(items, shades, strict=False)}


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many of them, evenly, with the last."""
    return [items[i] for i in np.linspace(len(items) - 1, 0, min(most, len(items)), dtype=int)][
        ::-1
    ]


def band(ax: Axes, series: pd.DataFrame, scale: float = 1.0, **line: Any) -> None:
    """A curve against time within ±1 standard error. τ = ∞ is a marker at the right edge."""
    times, value, error = series.time.to_numpy(), series.value.to_numpy(), series.stderr.to_numpy()
    value, error, finite = value * scale, error * scale, np.isfinite(times)
    if finite.sum() == 1:
        line.setdefault("marker", "o")
    [drawn] = ax.plot(times[finite], value[finite], **{"linewidth": 1.1, "markersize": 2.5, **line})
    color = drawn.get_color()
    if np.isfinite(error).any():
        low, high = (value - error)[finite], (value + error)[finite]
        ax.fill_between(times[finite], low, high, color=color, alpha=0.2, linewidth=0)
    if not finite.all():
        ax.plot(1, value[-1], "<", color=color, markersize=6, transform=ax.get_yaxis_transform())


def finish(ax: Axes, x: str, y: str, title: str = "") -> None:
    if not isinstance(ax.figure, Sheet):  # The user's style holds on their axes.
        ax.set(xlabel=x, ylabel=y, title=title or ax.get_title())
        return
    ax.set_xlabel(x, fontsize=9, family=FONT)
    ax.set_ylabel(y, fontsize=9, family=FONT)
    ax.set_title(title, fontsize=9, family=FONT, loc="left", y=1.0)
    ax.xaxis.set_label_coords(0.5, -0.13)
    ax.yaxis.set_label_coords(-0.2, 0.5)
    ax.tick_params(labelsize=8, length=3, labelfontfamily=FONT)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "linear":
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(functools.partial(sheet.tick, ".4g"))


def note(ax: Axes, text: str, line: int, color: ColorType) -> None:
    """In the lower left corner, so many lines up."""
    font: dict[str, Any] = {"fontsize": 7, "family": FONT} if isinstance(ax.figure, Sheet) else {}
    ax.text(0.03, 0.03 + 0.06 * line, text, transform=ax.transAxes, color=color, **font)


def time_axis(ax: Axes, timed: bool) -> str:
    """Makes the x axis that of time, and returns its label."""
    log_x(ax)
    return "time τ  [sum of learning rates]" if timed else "step  [updates]"


def log_x(ax: Axes) -> None:
    """A logarithmic x axis, with room for any 0."""
    times = np.concatenate(
        [[], *(line.get_xdata() for line in ax.lines if line.get_marker() != "<")]
    )
    positive = times[times > 0]
    if len(positive):
        ticks = _log_ticks(positive.min(), positive.max())
        if len(positive) < len(times):
            ax.set_xscale("symlog", linthresh=positive.min(), linscale=0.5)
            ticks = [0, *ticks]
        else:
            ax.set_xscale("log")
        ax.autoscale_view(scaley=False)  # Or margins taken on the linear scale would stay.
        _set_ticks(ax.xaxis, ticks)


def log_y(ax: Axes, decades: float = 6, room_below: float = 0.0) -> None:
    """A logarithmic y axis over at most so many `decades`. A curve that falls to 0 leaves it.

    With `room_below` the curves, as a share of their height, it spans at least a decade.
    """
    values = np.concatenate([[], *(np.ravel(line.get_ydata()) for line in ax.lines)])
    values = values[values > 0]
    if not len(values):
        return
    high = values.max()
    low = max(values.min(), high * 10**-decades)
    if room_below:
        padding = max(10 * low / high, 1) ** 0.5
        low, high = low / padding, high * padding
        low /= (high / low) ** room_below
    margin = max(high / low, 2) ** 0.06
    ax.set_yscale("log")
    ax.set_ylim(low / margin, high * margin)
    _set_ticks(ax.yaxis, _log_ticks(low / margin, high * margin))


def width_axis(ax: Axes, widths: Sequence[int]) -> str:
    ax.set_xscale("log")
    ax.set_xlim(widths[0] / 1.3, widths[-1] * 1.3)
    _set_ticks(ax.xaxis, widths[:: math.ceil(len(widths) / 6)], plain=True)
    return "width  [units or channels]"


def _log_ticks(low: float, high: float) -> list[float]:
    """Powers of ten where the range holds two, and otherwise finer round numbers."""
    if low == high:
        return [low]

    def inside(locator: ticker.Locator) -> list[float]:
        # Locators add a tick beyond each end, and the ends themselves carry rounding.
        return [t for t in locator.tick_values(low, high) if low * 0.999 <= t <= high * 1.001]

    for subs in ((1,), (1, 2, 5)):
        ticks = inside(ticker.LogLocator(subs=subs, numticks=7))
        if len(ticks) >= 2:
            return ticks
    return inside(ticker.AutoLocator())


def _set_ticks(axis: Axis, ticks: Sequence[float], plain: bool = False) -> None:
    plain = plain or all(tick == 0 or 1e-3 <= tick <= 1e4 for tick in ticks)
    axis.set_major_locator(ticker.FixedLocator(ticks))
    axis.set_major_formatter(functools.partial(sheet.tick, "g") if plain else sheet.power_of_ten)
    axis.set_minor_locator(ticker.NullLocator())


def legend(figure: Figure) -> Figure:
    """One legend for all panels, in the right margin. Gives the figure that was drawn on."""
    if isinstance(figure, Sheet) and figure.borrowed:
        return _hand_back(figure.borrowed)
    entries: dict[str, Artist] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        corner = (figure.subplotpars.right + 0.05 / figure.get_figwidth(), figure.subplotpars.top)
        figure.legend(
            entries.values(),
            entries,
            loc="upper left",
            bbox_to_anchor=corner,
            frameon=False,
            prop={"size": 8, "family": FONT},
        )
    return figure


def _hand_back(borrowed: Mapping[Axes, int]) -> Figure:
    """Our black becomes the user's foreground, and our lines take the weight of theirs."""
    weight = mpl.rcParams["lines.linewidth"] / LIMIT["linewidth"]
    for ax, theirs in borrowed.items():
        for line in ax.lines[theirs:]:
            if line.get_color() == LIMIT["color"]:
                line.set_color(mpl.rcParams["text.color"])
            line.set_linewidth(weight * min(line.get_linewidth(), LIMIT["linewidth"]))
    handles, labels = ax.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        ax.legend(entries.values(), entries)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure

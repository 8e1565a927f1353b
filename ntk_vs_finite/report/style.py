"""How every figure looks. Nothing here touches Matplotlib's global settings or pyplot.

A figure starts with `panels` and ends with `finish`. Labels are plain text and axes have no minor
ticks, since mathtext and minor ticks would each take longer than all the rest of the drawing.
"""

import math
import types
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

Item = TypeVar("Item", bound=Hashable)
UserAxes = Sequence[Axes]  # The axes that a user gave to `plot`. The report's figures have none.

LIMIT_LINE: dict[str, Any] = {"color": "black", "linewidth": 1.5, "zorder": 3}
FAINT_LINE: dict[str, Any] = {"color": "0.45", "linewidth": 0.9}
INFINITY_MARKER = "<"  # It stands at the right edge of a panel, for the value at τ = ∞.

_FONT = "DejaVu Serif"  # It comes with Matplotlib, and embeds in a PDF faster than DejaVu Sans.
_PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_WIDTH = 3.8, 3.1, 1.4  # In inches, with the labels.
_TICK_FORMAT = "{x:g}"


class ReportFigure(Figure):
    """A figure made by `panels`. Its axes get the report's fonts, and a user's axes do not.

    Attributes:
      user_axes: The user's axes that are drawn on in place of this figure's last panels, each with
        the number of lines that it had before.
    """

    user_axes: Mapping[Axes, int] = types.MappingProxyType({})


def panels(rows: int, columns: int, user_axes: UserAxes = ()) -> tuple[ReportFigure, np.ndarray]:
    """Makes a figure with a grid of panels.

    Args:
      rows, columns: The shape of the grid.
      user_axes: Axes to draw on instead: one for each panel, or a single one for the last panel.

    Returns:
      The figure, to be given to `finish`, and the `(rows, columns)` array of axes to draw on.

    Raises:
      UserError: If there is any other number of `user_axes`.
    """
    if len(user_axes) not in (0, 1, rows * columns):
        raise UserError(
            f"This figure has {rows} × {columns} panels, and ax has {len(user_axes)}. Give one for "
            "each, or a single one for the last."
        )
    size = (columns * _PANEL_WIDTH + _LEGEND_WIDTH, rows * _PANEL_HEIGHT)
    figure = ReportFigure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    figure.user_axes = {ax: len(ax.lines) for ax in user_axes}
    for i, ax in enumerate(user_axes, start=axes.size - len(user_axes)):
        axes.flat[i] = ax
    return figure, axes


def finish(figure: ReportFigure) -> Figure:
    """Adds one legend for all panels. Returns `figure`, or the user's if their axes were used."""
    if figure.user_axes:
        return _finish_user_axes(figure.user_axes)
    if entries := _legend_entries(figure.axes):
        font = {"size": 8, "family": _FONT}
        figure.legend(
            entries.values(), entries, loc="outside right upper", frameon=False, prop=font
        )
    return figure


def _finish_user_axes(user_axes: Mapping[Axes, int]) -> Figure:
    """Gives the new lines the user's foreground colour and line width, and adds a legend."""
    weight = mpl.rcParams["lines.linewidth"] / LIMIT_LINE["linewidth"]
    for ax, earlier_lines in user_axes.items():
        for line in ax.lines[earlier_lines:]:
            if line.get_color() == LIMIT_LINE["color"]:
                line.set_color(mpl.rcParams["text.color"])
            line.set_linewidth(weight * min(line.get_linewidth(), LIMIT_LINE["linewidth"]))
    last = list(user_axes)[-1]
    figure = last.get_figure(root=True)
    assert figure is not None
    # A legend for several panels goes beside them, if the figure's layout will make room for it.
    beside = len(user_axes) > 1 and figure.get_layout_engine() is not None
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    if entries := _legend_entries([last]):
        last.legend(entries.values(), entries, **place)
    return figure


def _legend_entries(axes: Sequence[Axes]) -> dict[str, Artist]:
    """Returns one artist for each distinct label."""
    return {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }


def label_axes(ax: Axes, x_label: str, y_label: str, title: str = "") -> None:
    """Labels a panel once its scales are set. A user's axes keep their own fonts and ticks."""
    if not isinstance(ax.figure, ReportFigure):
        ax.set(xlabel=x_label, ylabel=y_label, title=title or ax.get_title())
        return
    ax.set_xlabel(x_label, fontsize=9, family=_FONT)
    ax.set_ylabel(y_label, fontsize=9, family=_FONT)
    ax.set_title(title, fontsize=9, family=_FONT, loc="left", y=1.0)
    ax.tick_params(labelsize=8, length=3, labelfontfamily=_FONT)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "linear":
            _set_ticks(axis, ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))


def corner_note(ax: Axes, text: str, line: int, color: ColorType) -> None:
    """Writes text in the lower left corner of a panel, `line` lines above the bottom."""
    styled = isinstance(ax.figure, ReportFigure)
    font: dict[str, Any] = {"fontsize": 7, "family": _FONT} if styled else {}
    ax.text(0.03, 0.03 + 0.06 * line, text, transform=ax.transAxes, color=color, **font)


def literal(text: str) -> str:
    """Escapes a user's text, since Matplotlib reads what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")


def color_ramp(items: Sequence[Item], colormap: str = "viridis") -> dict[Item, ColorType]:
    """Gives each item a colour, from light to dark, stopping short of the limit's black."""
    shades = np.linspace(0.85, 0.15, len(items)) if len(items) > 1 else [0.4]
    colors = mpl.colormaps[colormap]
    return {item: colors(shade) for item, shade in zip(items, shades, strict=False)}


def evenly_spaced(items: Sequence[Item], at_most: int) -> list[Item]:
    """Returns up to `at_most` evenly spaced items, in their order, always including the last."""
    backwards = np.linspace(len(items) - 1, 0, min(at_most, len(items)), dtype=int)
    return [items[i] for i in backwards[::-1]]


def draw_series(ax: Axes, series: pd.DataFrame, scale: float = 1.0, **line_style: Any) -> None:
    """Draws a curve against time, in a band of ±1 standard error.

    Args:
      ax: The panel.
      series: Rows with `time`, `value` and `stderr`, in order of time. A row at τ = ∞ becomes a
        marker at the right edge.
      scale: A factor for the values and their errors, such as that from nats to bits.
      **line_style: Passed to `Axes.plot`.
    """
    times = series.time.to_numpy()
    values, errors = scale * series.value.to_numpy(), scale * series.stderr.to_numpy()
    finite = np.isfinite(times)
    if finite.sum() == 1:
        line_style.setdefault("marker", "o")
    line_style = {"linewidth": 1.1, "markersize": 2.5} | line_style
    [line] = ax.plot(times[finite], values[finite], **line_style)
    color = line.get_color()
    if np.isfinite(errors).any():
        low, high = (values - errors)[finite], (values + errors)[finite]
        ax.fill_between(times[finite], low, high, color=color, alpha=0.2, linewidth=0)
    if not finite.all():
        right_edge = ax.get_yaxis_transform()
        ax.plot(1, values[-1], INFINITY_MARKER, color=color, markersize=6, transform=right_edge)


def time_axis(ax: Axes, timed: bool) -> str:
    """Makes the x axis that of τ, or of steps if the run is not `timed`. Returns its label."""
    log_x(ax)
    return "time τ  [sum of learning rates]" if timed else "step  [updates]"


def width_axis(ax: Axes, widths: Sequence[int]) -> str:
    """Makes the x axis that of width, with ticks at up to six of `widths`. Returns its label."""
    ax.set_xscale("log")
    ax.set_xlim(widths[0] / 1.3, widths[-1] * 1.3)
    _set_ticks(ax.xaxis, ticker.FixedLocator(widths[:: math.ceil(len(widths) / 6)]))
    return "width  [units or channels]"


def log_x(ax: Axes) -> None:
    """Makes the x axis logarithmic over the lines drawn so far, with room for any point at 0."""
    lines = (line for line in ax.lines if line.get_marker() != INFINITY_MARKER)
    x = np.concatenate([[], *(line.get_xdata() for line in lines)])
    if not (x > 0).any():
        return
    if (x > 0).all():
        ax.set_xscale("log")
        ax.autoscale_view(scaley=False)  # Or margins taken on the linear scale would stay.
        _set_ticks(ax.xaxis, _log_locator(*ax.get_xlim()))
        return
    first_tick = 10.0 ** math.floor(math.log10(x[x > 0].min()))
    decades = math.log10(x.max() / first_tick)
    # The linear stretch from 0 grows with the axis, so that the first two labels stay apart.
    ax.set_xscale("symlog", linthresh=first_tick, linscale=max(0.5, decades / 6))
    ax.autoscale_view(scaley=False)
    locator = ticker.SymmetricalLogLocator(linthresh=first_tick, base=10)
    locator.set_params(numticks=5)
    _set_ticks(ax.xaxis, locator)


def log_y(ax: Axes, decades: float = 6, room_below: float = 0.0) -> None:
    """Makes the y axis logarithmic over the lines drawn so far, unless no value is positive.

    Args:
      ax: The panel.
      decades: How far below the highest value the axis may reach. A line may fall out of view.
      room_below: Space to leave for notes, as a share of the lines' height. With any, the axis
        spans at least a decade.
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
    _set_ticks(ax.yaxis, _log_locator(*ax.get_ylim()))


def log_scale(axis: Axis, ticks: Sequence[float] = ()) -> None:
    """Makes an axis logarithmic within its present limits, with the `ticks` if any are given."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    _set_ticks(
        axis, ticker.FixedLocator(ticks) if ticks else _log_locator(*axis.get_view_interval())
    )


def _log_locator(low: float, high: float) -> ticker.Locator:
    """Returns the coarsest of Matplotlib's locators that is sure to put two ticks in the range."""
    if high >= 100 * low:
        return ticker.LogLocator(numticks=6)
    if high >= 5 * low:
        return ticker.LogLocator(subs=(1, 2, 5), numticks=6)
    return ticker.MaxNLocator(4, steps=[1, 2, 5, 10])


def _set_ticks(axis: Axis, locator: ticker.Locator) -> None:
    axis.set_major_locator(locator)
    axis.set_major_formatter(_TICK_FORMAT)
    axis.set_minor_locator(ticker.NullLocator())

"""Draws the coordinate check: how far each layer moves in the first updates, against width.

`user_axes` are Matplotlib axes to draw on in place of a new figure's.
"""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView, at_variance

_MAX_LAYERS, _MAX_VARIANCES = 4, 3


def has_figure(view: RunView) -> bool:
    """Returns whether the first updates were measured at two widths or more."""
    first_steps = view.conclusions.first_steps
    if first_steps is None or not view.variances:
        return False
    return first_steps.width[first_steps.step > 0].nunique() > 1


def figure(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws a column for each update and a row for each weight variance, with the exponents."""
    assert view.conclusions.first_steps is not None
    moves = view.conclusions.first_steps.query("quantity in ('feature_drift', 'output_move')")
    variances = style.evenly_spaced(view.variances, _MAX_VARIANCES)
    steps, widths = sorted(set(moves.step)), sorted(set(moves.width))
    y_label = f"move  [layers: relative;\noutputs: {view.unit('output_move')}]"
    figure, axes = style.panels(len(variances), len(steps), user_axes)
    for variance, row in zip(variances, axes, strict=True):
        for step, ax in zip(steps, row, strict=True):
            _draw_panel(ax, view, moves, variance, step)
            title = f"after update {step}" + view.variance_label(",  σw² = {:g}", variance)
            style.label_axes(ax, style.width_axis(ax, widths), y_label, title)
    return style.finish(figure)


def _draw_panel(ax: Axes, view: RunView, moves: pd.DataFrame, variance: float, step: int) -> None:
    moves = at_variance(moves[moves.step == step], variance)
    layers = sorted(set(moves.layer.dropna()))
    layers = sorted({*layers[:1], *style.evenly_spaced(layers, _MAX_LAYERS)})
    colors = style.color_ramp(layers) | {0: "black"}  # Layer 0 stands for the outputs.
    for line, (layer, color) in reversed(list(enumerate(colors.items()))):
        name = f"layer {layer}" if layer else "outputs"
        rows = moves[(moves.layer.fillna(0) == layer) & (moves.value > 0)]
        widths, values, errors = (rows[c].to_numpy(float) for c in ("width", "value", "stderr"))
        ax.plot(widths, values, "o-", color=color, linewidth=1.1, markersize=3, label=name)
        ax.vlines(widths, values - errors, values + errors, color=color, linewidth=0.8)
        if exponent := view.conclusions.move_exponents.get((variance, step, layer)):
            style.corner_note(ax, f"{name}: {exponent}", line, color)
    style.log_y(ax, decades=8, room_below=0.1 * len(colors))

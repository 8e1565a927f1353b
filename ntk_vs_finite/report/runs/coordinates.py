"""The coordinate check: how far each layer moves in the first few updates, against width."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.series import WidthSeries

_LAYERS, _VARIANCES = 4, 3


def has_figure(results: RunView) -> bool:
    first = results.conclusions.first_steps
    return (
        bool(results.variances) and first is not None and first.width[first.step > 0].nunique() > 1
    )


def figure(results: RunView, onto: style.Onto = ()) -> Figure:
    """A panel for each update. Each curve's label has its exponent."""
    assert results.conclusions.first_steps is not None
    moved = results.conclusions.first_steps.query("quantity in ('feature_drift', 'output_move')")
    variances, steps = style.spread(results.variances, _VARIANCES), sorted(set(moved.step))
    figure, axes = style.panels(len(variances), len(steps), onto)
    for variance, row in zip(variances, axes, strict=True):
        rows = results.at(moved, variance)
        for step, ax in zip(steps, row, strict=True):
            _draw(ax, rows[rows.step == step], results.run.settings.finite.members)
            title = f"after update {step}" + results.if_swept(",  σw² = {:g}", variance)
            label = f"move  [layers: relative;\noutputs: {results.unit('output_move')}]"
            style.finish(ax, style.width_axis(ax, sorted(set(moved.width))), label, title)
    return style.legend(figure)


def _draw(ax: Axes, rows: pd.DataFrame, members: int) -> None:
    layers = sorted(set(rows.layer.dropna()))
    layers = sorted({*layers[:1], *style.spread(layers, _LAYERS)})
    curves = {
        f"layer {layer}": (rows[rows.layer.isin([layer])], color)
        for layer, color in style.ramp(layers).items()
    }
    curves["outputs"] = rows[rows.layer.isna()], "black"
    for i, (name, (own, color)) in enumerate(reversed(curves.items())):
        own = own[own.value > 0]
        width, value, error = (
            own[column].to_numpy(float) for column in ("width", "value", "stderr")
        )
        ax.plot(width, value, "o-", color=color, linewidth=1.1, markersize=3, label=name)
        ax.vlines(width, value - error, value + error, color=color, linewidth=0.8)
        if len(own) >= 3:
            text = f"{name}: {trends.fit(WidthSeries.from_rows(own, members))}"
            style.note(ax, text, line=len(curves) - 1 - i, color=color)
    style.log_y(ax, decades=8, room_below=0.1 * len(curves))

"""Shows `summary.csv`: as cells of text for the page and the terminal, and as one figure.

The summary sets the widest networks beside their limit, and a gap is the difference between the
two. `user_axes` are Matplotlib axes to draw on in place of a new figure's.
"""

import math
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from ntk_vs_finite.report import numbers, style
from ntk_vs_finite.report.runs import curves
from ntk_vs_finite.report.runs.view import RunView, at_variance
from ntk_vs_finite.scoring.quantities import Key

FIGURE_NAME = "estimators"

_PANEL_HEIGHT = 1.9  # In inches, so that three panels fit on a laptop's screen.
# The name of each row, and the sentence that explains it.
_TERMS = {
    "output_rms": (
        "Output distance",
        "How far a network's test outputs lie from those of {limit} (root mean square).",
    ),
    "probability_rms": (
        "Probability distance",
        "How far a network's probabilities on the test set lie from those of {limit}.",
    ),
    "loss": ("Test loss", "The mean loss of one network on a test point."),
    "accuracy": ("Test accuracy", "The chance that one network names a test point's class."),
    "i_zx_lower": (
        "I(Z;X|D)",
        "How much a random member's output Z tells of its input X, given the training set D.",
    ),
    "i_zx_observed": (
        "I(Z;X|D), observed",
        "The same for a noisy prediction drawn from the output, which has a limit even where all "
        "networks come to agree.",
    ),
    "path_length": (
        "Fisher path length",
        "How far a network's predictions have travelled in training.",
    ),
    "gibbs_i_xt": (
        "Gibbs I(X;T)",
        "How much a hidden layer T, read as a softmax choice of one of its neurons, tells of the "
        "input.",
    ),
}


class TextRow(NamedTuple):
    """One row of a `TextTable`.

    Attributes:
      name: The text of the first column.
      cells: The text of the other columns.
      remark: Any sentences for a line beneath the cells.
      extrapolated: Whether its width needed lies beyond the trained widths.
    """

    name: str
    cells: list[str]
    remark: str = ""
    extrapolated: bool = False


class TextTable(NamedTuple):
    """A table of the summary, as text.

    Attributes:
      title: The heading of the first column, such as `At τ = 10`.
      columns: The headings of the other columns.
      rows: Each has a name for the first column, and a cell for each of the others.
    """

    title: str
    columns: list[str]
    rows: list[TextRow]


def tables(view: RunView) -> list[TextTable]:
    """Returns a table for each weight variance, or one for them all if no networks were trained."""
    summary = view.conclusions.summary_table
    if summary.empty:
        return []
    if summary.width.isna().all():
        return [_limits_alone(view)]
    by_variance = ((variance, at_variance(summary, variance)) for variance in view.variances)
    return [_compared(view, v, list(rows.itertuples())) for v, rows in by_variance if len(rows)]


def glossary(view: RunView) -> list[dict[str, str]]:
    """Returns the `name`, the `meaning` and the `unit` of each quantity in the summary."""
    limit = view.run.wording.phrase or "its limit"
    return [
        {
            "name": _TERMS[quantity][0],
            "meaning": _TERMS[quantity][1].format(limit=limit),
            "unit": view.unit(quantity),
        }
        for quantity in view.conclusions.summary_table.quantity.unique()
    ]


def panel_keys(view: RunView) -> list[Key]:
    """Returns the estimators that the figure draws: those of the summary that have any values.

    Where the summary has the observed I(Z;X|D), it takes the panel, since both the networks and
    their limit have it.
    """
    summary = view.conclusions.summary_table.dropna(subset=["finite", "limit"], how="all")
    keys = {row.quantity: _key(row) for row in summary.itertuples()}
    information = "i_zx_observed" if "i_zx_observed" in keys else "i_zx_lower"
    shown = (keys[name] for name in (information, "path_length", "gibbs_i_xt") if name in keys)
    split, layer, _ = view.panel_filter
    return [key for key in shown if split in (None, key.split) and layer in (None, key.layer)]


def figure(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws each estimator against time, one above the other, at each width and in the limit.

    Where networks were trained, each weight variance has a column. Otherwise all share one.
    """
    keys = panel_keys(view)
    variances_by_column = [[v] for v in view.variances] if view.widths else [view.variances]
    sheet, axes = style.panels(len(keys), len(variances_by_column), user_axes)
    sheet.set_figheight(_PANEL_HEIGHT * len(keys))
    for key, row in zip(keys, axes, strict=True):
        for variances, ax in zip(variances_by_column, row, strict=True):
            title = _name(view, key)
            if len(variances) == 1:
                curves.draw_widths(ax, view, key, variances[0])
                title += view.variance_label(",  σw² = {:g}", variances[0])
            else:
                curves.draw_variances(ax, view, key)
            style.label_axes(ax, style.time_axis(ax, view.timed), view.unit(key.quantity), title)
    return style.finish(sheet)


def _compared(view: RunView, variance: float, rows: list[Any]) -> TextTable:
    width = "finite" if pd.isna(rows[0].width) else f"width {rows[0].width:,}"
    lines = [_compared_row(view, variance, row) for row in rows]
    if len(remarks := {line.remark for line in lines}) == 1 and (shared := remarks.pop()):
        lines = [line._replace(remark="") for line in lines]
        lines[-1] = lines[-1]._replace(remark=f"For every row: {shared}")
    title = f"At {_time(view, rows[0])}" + view.variance_label(" and σw² = {:g}", variance)
    return TextTable(title, [width, "limit", "gap", "width needed (95%)"], lines)


def _compared_row(view: RunView, variance: float, row: Any) -> TextRow:
    name = _name(view, _key(row))
    values = [
        _estimate(row.finite, row.finite_stderr),
        _estimate(row.limit, row.limit_stderr),
        _estimate(row.gap, row.gap_stderr),
    ]
    if math.isnan(row.width_needed):
        return TextRow(name, [*values, "–"], row.verdict)
    judged = view.conclusions.final_verdicts[variance].rows[_key(row)]
    # The verdict's first sentence places the width among the trained ones, which the cell shows.
    remark = row.verdict if judged.extrapolated else row.verdict.partition(". ")[2]
    needed = numbers.width_needed(row)
    return TextRow(name, [*values, needed], remark, judged.extrapolated)


def _limits_alone(view: RunView) -> TextTable:
    """Lays the limits out with a row for each weight variance, since there may be many."""
    summary = view.conclusions.summary_table.fillna({"weight_variance": 0})
    values = {
        (row.weight_variance, _name(view, _key(row))): _estimate(row.limit, row.limit_stderr)
        for row in summary.itertuples()
    }
    names = list(dict.fromkeys(name for _, name in values))
    rows = [
        TextRow(
            _time(view, row) + (f", σw² = {row.weight_variance:g}" if row.weight_variance else ""),
            [values.get((row.weight_variance, name), "–") for name in names],
        )
        for row in summary.drop_duplicates("weight_variance").itertuples()
    ]
    return TextTable("The limit", names, rows)


def _key(row: Any) -> Key:
    return Key(row.quantity, row.split, 0 if pd.isna(row.layer) else int(row.layer))


def _time(view: RunView, row: Any) -> str:
    return view.time_label(getattr(row, view.run.eval_times.column)).replace("inf", "∞")


def _name(view: RunView, key: Key) -> str:
    if key.quantity == "path_length" and view.run.sparse_path:
        return view.name(key.quantity)
    return _TERMS[key.quantity][0] + (f", layer {key.layer}" if key.layer else "")


def _estimate(value: float, error: float) -> str:
    if math.isnan(value):
        return "–"
    if math.isnan(error) or error == 0:
        return numbers.minus(f"{value:.4g}")
    return numbers.minus(numbers.with_error(value, error))

"""Writes the text that a run leaves in the terminal when it ends."""

import pandas as pd

from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs import first_screen, scaling, words
from ntk_vs_finite.report.runs.view import RunView

_MAX_FAULTS = 8  # The terminal names at most this many tensors of the coordinate check.


def run_summary(view: RunView) -> str:
    """Returns the setting, the regime, the summary's table and the width that is wide enough."""
    blocks = [words.setting(view)]
    for variance in view.variances:
        if regime := words.regime(view, variance):
            blocks.append(" ".join(regime))
        if check := scaling.verdict(view, variance):
            faults = check.faults[:_MAX_FAULTS]
            if more := len(check.faults) - len(faults):
                faults.append(f"The report and scaling.csv have {more} more.")
            blocks.append("\n- ".join([check.summary, *faults]))
    if terms := words.terms(view):
        blocks.append(terms)
    blocks += map(_aligned, first_screen.tables(view))
    if names := view.conclusions.layer_names:
        blocks.append(words.layer_names(names))
    blocks += filter(None, (words.headline(view, variance) for variance in view.variances))
    return "\n\n".join(blocks)


def forecast_summary(forecast: pd.DataFrame, tolerance: float) -> str:
    """Returns the test set's rows of a forecast as a table, with what they mean.

    Args:
      forecast: The rows of `forecast.csv`.
      tolerance: The share of the targets' RMS for which its widths were computed.
    """
    table = pd.DataFrame(
        {
            "σw²": f"{row.weight_variance:g}",
            "τ": f"{row.tau:g}",
            "C": numbers.with_error(row.coefficient, row.stderr),
            "width needed": numbers.width(row.width_needed),
        }
        for row in forecast[forecast.split == "test"].itertuples()
    )
    if forecast.weight_variance.isna().all():  # A module draws its own weights.
        table = table.drop(columns="σw²")
    return (
        "A wide network's test outputs should lie C/√width from those of its twin, the infinitely "
        "wide network that starts from the same outputs. At the width needed that is "
        f"{numbers.percent(tolerance)} of the targets' root mean square. The time τ is the sum of "
        "the learning rates so far.\n\n"
        f"{table.to_string(index=False)}\n\n"
        "The forecast allows for the kernel's randomness at the start, but not for its change in "
        "training, so the true distance may be larger."
    )


def _aligned(table: first_screen.TextTable) -> str:
    """Lays a table out in columns, with each remark indented beneath its row."""
    rows = [first_screen.TextRow(table.title, table.columns), *table.rows]
    grid = [[row.name, *row.cells] for row in rows]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = []
    for row, cells in zip(rows, grid, strict=True):
        lines.append("  ".join(map(str.ljust, cells, widths)).rstrip())
        if row.remark:
            lines.append(f"    {row.remark}")
    return "\n".join(lines)

"""Writes the text that a run leaves in the terminal when it ends."""

from typing import Any

import pandas as pd

from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs import scaling, words
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import Key

# The columns of the terminal's tables are the first six of these that the run has.
_COLUMNS = (
    Key("probability_rms", "test"),
    Key("output_rms", "test"),
    Key("loss", "test"),
    Key("accuracy", "test"),
    Key("i_zx_lower", "test"),
    Key("path_length"),
    Key("gibbs_i_xt", layer=1),
    Key("i_sw_estimate"),
)
_MAX_FAULTS = 8  # The terminal names at most this many tensors of the coordinate check.


def run_summary(view: RunView) -> str:
    """Returns the setting, the regime and the gaps by width, or the last values if it has none."""
    blocks, limits = [words.setting(view)], {}
    last_tau = view.conclusions.table.tau.max()
    for variance in view.variances:
        suffix = f", σw² = {variance:g}" if variance else ""
        if regime := words.regime(view, variance):
            blocks.append(" ".join(regime))
        if check := scaling.verdict(view, variance):
            faults = check.faults[:_MAX_FAULTS]
            if more := len(check.faults) - len(faults):
                faults.append(f"The report and scaling.csv have {more} more.")
            blocks.append("\n- ".join([check.summary, *faults]))
        if headline := words.headline(view, variance):
            time = view.verdict_time(variance)
            rows = {width: _cells(view, "gap", variance, width, time) for width in view.widths}
            blocks += [
                f"Gaps at {view.time_label(time)}{suffix}:\n{_table(rows, 'width')}",
                headline,
            ]
        elif view.widths:
            rows = {width: _cells(view, "trained", variance, width) for width in view.widths}
            blocks.append(f"At each width's last measurement{suffix}:\n{_table(rows, 'width')}")
        elif view.flow_limit:
            limits[f"{variance:g}"] = _cells(view, view.flow_limit.name, variance, 0, last_tau)
    if limits:
        blocks.append(f"The limit at τ = {last_tau:g}:\n{_table(limits, 'σw²')}")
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
    return (
        "A wide network's test outputs should lie C/√width from those of its infinite twin. At the "
        f"width needed that is {numbers.percent(tolerance)} of the targets' RMS.\n\n"
        f"{table.to_string(index=False)}\n\n"
        "It leaves out the kernel's drift in training, so it is a forecast and no bound."
    )


def _cells(
    view: RunView, ensemble: str, variance: float, width: int, time: float | None = None
) -> dict[str, str]:
    """Returns each column's value with its error, at `time` or else at its last time."""
    cells = {}
    for key in _COLUMNS:
        if (series := view.series(ensemble, key, variance, width)) is None:
            continue
        if len(rows := series if time is None else series[series.time == time]):
            cells[key.quantity] = numbers.with_error(rows.value.iloc[-1], rows.stderr.iloc[-1])
    return dict(list(cells.items())[:6])


def _table(rows: dict[Any, dict[str, str]], index: str) -> str:
    frame = pd.DataFrame([{index: name, **cells} for name, cells in rows.items()])
    return frame.fillna("").to_string(index=False)

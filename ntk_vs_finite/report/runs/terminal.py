"""A run's last lines in the terminal."""

from typing import Any

import pandas as pd

from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs import words
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import Key

_SHOWN = (
    Key("probability_rms", "test"),
    Key("output_rms", "test"),
    Key("loss", "test"),
    Key("accuracy", "test"),
    Key("i_zx_lower", "test"),
    Key("path_length"),
    Key("gibbs_i_xt", layer=1),
    Key("i_sw_estimate"),
)


def run_summary(results: RunView) -> str:
    """The gaps by width or, where there are none, the last values."""
    blocks, limits = [words.setting(results)], {}
    for variance in results.variances:
        at = f", σw² = {variance:g}" if variance else ""
        if regime := words.regime(results, variance):
            blocks.append(" ".join(regime))
        if headline := words.headline(results, variance):
            tau = results.last_time(variance)
            rows = {width: _cells(results, "gap", variance, width, tau) for width in results.widths}
            blocks += [f"Gaps at {results.when(tau)}{at}:\n{_table(rows, 'width')}", headline]
        elif results.widths:
            rows = {width: _cells(results, "trained", variance, width) for width in results.widths}
            blocks.append(f"At each width's last measurement{at}:\n{_table(rows, 'width')}")
        else:
            limits[f"{variance:g}"] = _cells(
                results, "infinite", variance, 0, results.table.tau.max()
            )
    if limits:
        blocks.append(f"The limit at τ = {results.table.tau.max():g}:\n{_table(limits, 'σw²')}")
    return "\n\n".join(blocks)


def forecast_summary(forecast: pd.DataFrame, tolerance: float) -> str:
    shown = pd.DataFrame(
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
        f"width needed that is {100 * tolerance:g}% of the targets' RMS.\n\n"
        f"{shown.to_string(index=False)}\n\n"
        "It leaves out the kernel's drift in training, so it is a forecast and no bound."
    )


def _cells(
    results: RunView, ensemble: str, variance: float, width: int, time: float | None = None
) -> dict[str, str]:
    cells = {}
    for key in _SHOWN:
        series = results.series(ensemble, key, variance, width)
        if series is not None and len(
            rows := series if time is None else series[series.time == time]
        ):
            cells[key.quantity] = numbers.with_error(rows.value.iloc[-1], rows.stderr.iloc[-1])
    return dict(list(cells.items())[:6])


def _table(rows: dict[Any, dict[str, str]], index: str) -> str:
    frame = pd.DataFrame([{index: name, **cells} for name, cells in rows.items()])
    return frame.fillna("").to_string(index=False)

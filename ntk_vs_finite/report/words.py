"""The run and its verdicts in words and small tables, for the page and for the terminal."""

import math
from typing import Any, NamedTuple

import pandas as pd

from ntk_vs_finite.analysis.convergence import Theory
from ntk_vs_finite.analysis.quantities import QUANTITIES, Key
from ntk_vs_finite.report.results import Results, place

_IN_TERMINAL = (
    Key("output_rms", "test"),
    Key("loss", "test"),
    Key("accuracy", "test"),
    Key("i_zx_lower", "test"),
    Key("path_length"),
    Key("gibbs_i_xt", layer=1),
    Key("i_sw_estimate"),
)


class Verdicts(NamedTuple):
    """The first screen, for one weight variance."""

    headline: str
    rows: list[dict[str, str]]


def setting(results: Results) -> str:
    data, finite = results.data, results.study.settings.finite
    task = f"{data.name}: {data.train_size:,} training and {data.test_size:,} test points"
    if data.targets:
        task += f", predicting “{'”, “'.join(data.targets)}”"
    if data.target_deviation:
        task += " in standard deviations (SD)"
    if data.classes:
        shown = data.classes if len(data.classes) <= 12 else [*data.classes[:12], "…"]
        task += f", classes {', '.join(shown)}"
    parts = [task, results.study.model.description]
    if finite.widths:
        parts.append(f"{finite.members} members trained by {finite.optimizer}")
    return "; ".join(parts) + "."


def compared(results: Results) -> str:
    """What the networks are compared with, unless that is their infinite limit."""
    if results.study.linearized and not results.study.has_twins:
        return (
            "Each network is compared with its own linearisation, and not with an infinite limit."
        )
    return ""


def verdicts(results: Results, variance: float) -> Verdicts | None:
    found = results.verdicts_at(variance)
    if not found:
        return None
    rows = []
    for key, row in found.items():
        gaps = results.gaps(key, variance)
        assert gaps is not None
        widest = gaps[gaps.time == row.time].iloc[-1]
        fitted = not math.isnan(row.exponent)
        interval = f"{row.exponent:.2f} ({row.exponent_low:.2f} to {row.exponent_high:.2f})"
        gap = with_error(widest.value, widest.stderr)
        rows.append(
            {
                "name": key.quantity,
                "quantity": f"{QUANTITIES[key.quantity].label}, {place(key)}",
                "gap": _minus(f"{gap} at {widest.width}"),
                "exponent": _minus(interval) if fitted else "",
                "theory": theory(row),
                "needed": _width(row.width_needed) if fitted else "",
                "verdict": row.verdict,
            }
        )
    return Verdicts(_headline(results, variance, found[Key("output_rms", "test")]), rows)


def _headline(results: Results, variance: float, row: Any) -> str:
    when = f"At {results.when(row.time)}" + results.if_swept(" and σw² = {:g}", variance)
    other = "its infinite twin's" if results.study.has_twins else "its linearisation's"
    share = f"{100 * results.tolerance:g}% of the targets' RMS"
    if math.isnan(row.exponent):
        return (
            f"{when} no width can be named for a network's outputs to match {other}. {row.verdict}"
        )
    how = ", by extrapolation"
    if not Theory(row.theory, row.or_faster).allows(row):
        how += (
            f" with an exponent of {_minus(f'{row.exponent:.2f}')}, where theory has {theory(row)}"
        )
    return (
        f"{when} a network's test outputs come within {share} of {other} at a width of about "
        f"{_width(row.width_needed)}{how if row.extrapolated else ''}."
    )


def theory(row: Any) -> str:
    exponent = "−½" if row.theory == -0.5 else "−1"
    return f"{exponent} or faster" if row.or_faster else exponent


def _minus(text: str) -> str:
    return text.replace("-", "−")


def _width(width: float) -> str:
    return f"{float(f'{width:.2g}'):,.0f}" if width < 1e9 else f"{width:.0e}"


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same decimal place."""
    if math.isnan(error):
        return f"{value:.3g}"
    if error <= 1e-6:
        return f"{value:.3g} ± {error:.2g}"
    places = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z,.{places}f} ± {error:,.{places}f}"


def terminal(results: Results) -> str:
    """The gaps by width or, where there are none, the last values."""
    blocks, limits = [setting(results)], {}
    for variance in results.variances:
        at = f", σw² = {variance:g}" if variance else ""
        if found := verdicts(results, variance):
            tau = results.last_time(variance)
            rows = {width: _cells(results, "gap", variance, width, tau) for width in results.widths}
            blocks += [f"Gaps at {results.when(tau)}{at}:\n{_table(rows, 'width')}", found.headline]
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


def _cells(
    results: Results, ensemble: str, variance: float, width: int, time: float | None = None
) -> dict[str, str]:
    cells = {}
    for key in _IN_TERMINAL:
        series = results.series(ensemble, key, variance, width)
        if series is not None and len(
            rows := series if time is None else series[series.time == time]
        ):
            cells[key.quantity] = with_error(rows.value.iloc[-1], rows.stderr.iloc[-1])
    return dict(list(cells.items())[:5])


def _table(rows: dict[Any, dict[str, str]], index: str) -> str:
    frame = pd.DataFrame([{index: name, **cells} for name, cells in rows.items()])
    return frame.fillna("").to_string(index=False)

"""Puts a sweep into sentences and small tables of text, for its page and for the terminal.

A sweep is a set of runs that differ in some config keys. A gap is a quantity's value at a finite
width minus its value in the limit, or the distance between their outputs.
"""

from typing import Any

import pandas as pd

from ntk_vs_finite.analysis.conclusions import LimitLine
from ntk_vs_finite.analysis.sweeps.combinations import as_text
from ntk_vs_finite.analysis.sweeps.curves import SweepCurves
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.report import numbers
from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES

_FINITE_CAPTIONS = {
    "trained": "Colours are real networks of each width.",
    "corrected": "Colours are real networks of each width, each corrected by its twin, the "
    "infinitely wide network with the same start. That takes out most of the luck of the start.",
    "gap": "Colours are widths. A twin is the infinitely wide network with the same start.",
}


def setting(tables: SweepTables) -> str:
    """Returns a sentence on the data, the network and the training that all runs have in common."""
    data = [run.data for run in tables.finished]
    examples = "sequences" if any(summary.context for summary in data) else "points"
    phrases = [
        {summary.name for summary in data},
        {f"{s.corpus_size or s.train_size:,} training {examples}" for s in data},
        {f"{summary.test_size:,} test {examples}" for summary in data},
        {run.model for run in tables.descriptions},
    ]
    trained = [run.settings.finite for run in tables.descriptions if run.settings.finite.widths]
    phrases += [
        {f"widths {as_text(finite.widths).strip('()')}" for finite in trained},
        {f"{finite.members} networks (members) at each width" for finite in trained},
        {f"trained by {finite.optimizer}" for finite in trained},
    ]
    shared = [variants.pop() for variants in phrases if len(variants) == 1]
    noun = "run" if len(tables.finished) == len(tables.combinations) else "finished run"
    return f"In every {noun}: {'; '.join(shared)}." if shared else ""


def heading(curves: SweepCurves) -> str:
    """Returns a figure's heading: its quantity, its split or layer, its time and its unit."""
    rows, name = curves.rows, QUANTITIES[curves.quantity].label
    prefix = "Gap: " if curves.is_gap and curves.quantity not in DISTANCES else ""
    return f"{prefix}{name}, {curves.split_or_layer}, {time(rows)} [{units(rows)}]"


def time(rows: pd.DataFrame) -> str:
    """Returns when some of `SweepCurves.rows` were measured, such as `at τ = 3`."""
    return f"at {rows.when.iloc[0]}" if rows.when.nunique() == 1 else "each at its last time"


def units(rows: pd.DataFrame) -> str:
    """Returns the unit of some of `SweepCurves.rows`, or all of their units joined by `or`."""
    return " or ".join(rows.unit.unique())


def caption(curves: SweepCurves) -> str:
    """Returns a paragraph that explains a figure's quantity, its curves and its error bars."""
    rows, ensembles = curves.rows, set(curves.rows.ensemble)
    sentences = [QUANTITIES[curves.quantity].meaning]
    if curves.is_gap and curves.quantity not in DISTANCES:
        sentences.append("The gap is its value at a finite width, less that of the limit.")
    sentences += [text for name, text in _FINITE_CAPTIONS.items() if name in ensembles]
    limits = sorted(curves.limits.values(), key=lambda limit: (limit.fitted, limit.takes_steps))
    sentences += [_limit_caption(limit) for limit in limits if limit.name in ensembles]
    if rows.when.str.startswith("τ").any():
        sentences.append("τ is the time of training: the sum of the learning rates so far.")
    if rows.stderr.notna().any():
        sentences.append(_error_bar_caption(curves))
    if rows.fewer_seeds.any():
        sentences.append("A hollow marker is a mean over fewer seeds.")
    return " ".join(sentences)


def _limit_caption(limit: LimitLine) -> str:
    subject = f"“{limit.label[:1].upper()}{limit.label[1:]}”"
    if limit.fitted:
        return f"{subject} is the limit that the widths approach."
    if limit.takes_steps:
        return (
            f"{subject} is the limit of infinite width under the networks' own updates; where each "
            "width has its own, that of the widest."
        )
    return f"{subject} is the limit of infinite width, in closed form."


def _error_bar_caption(curves: SweepCurves) -> str:
    if not curves.is_averaged:
        return (
            "Bars are ±1 standard error within one run. They leave out the luck of the training "
            "and test sets, which a sweep over data.seed measures."
        )
    over = curves.tables.over
    counts = " and ".join(f"{len(over[key])} values of {key}" for key in curves.varied_seeds)
    bars = f"Bars are ±1 standard error over {counts}."
    if "data.seed" not in curves.varied_seeds:
        return (
            f"{bars} They leave out the luck of the training and test sets, which all runs share."
        )
    if curves.adds_members_error and curves.rows.width.notna().any():
        return f"{bars} All runs share their initial weights, so the error over members is added."
    return bars


def values_table(curves: SweepCurves) -> pd.DataFrame:
    """Returns a figure's values as text: a row for each setting and a column for each curve."""
    axis, rows = curves.x_axis, curves.rows
    labels = dict(zip(axis.positions, axis.labels, strict=True))
    headings = {"setting": "with", "when": "at", "unit": "unit"}
    headings = {column: name for column, name in headings.items() if rows[column].nunique() > 1}
    lines: dict[tuple[Any, ...], dict[str, str]] = {}
    for row in rows.sort_values("width", kind="stable").itertuples():
        cells = lines.setdefault((row.setting, row.x), {axis.key: labels[row.x]})
        cells |= {name: getattr(row, column) for column, name in headings.items()}
        curve = curves.limits[row.ensemble].label if pd.isna(row.width) else f"width {row.width}"
        cells[curve] = numbers.with_error(row.value, row.stderr)
    return pd.DataFrame([lines[key] for key in sorted(lines)]).fillna("")


def run_rows(tables: SweepTables) -> list[dict[str, Any]]:
    """Returns the cells of the page's table of runs, with a row for each row of `runs.csv`."""
    runs, overview = {run.name: run for run in tables.combinations}, tables.overview
    several_variances = overview.folder.duplicated(keep=False)
    rows = []
    for row, show_variance in zip(overview.itertuples(), several_variances, strict=True):
        step = "" if pd.isna(row.step) else f"step {row.step}"
        rows.append(
            {
                "folder": row.folder,
                "cells": [as_text(value) for value in runs[row.folder].values.values()],
                "variance": f"{row.weight_variance:g}" if show_variance else "",
                "status": row.status,
                "regime": "" if pd.isna(row.regime) else row.regime,
                "when": step if pd.isna(row.tau) else f"τ = {row.tau:g}",
                "needed": _width_needed(row),
                "verdict": "" if pd.isna(row.verdict) else row.verdict,
            }
        )
    return rows


def _width_needed(row: Any) -> str:
    if pd.isna(row.width_needed):
        return ""
    text = numbers.width_needed(row)
    return text if row.quantity in DISTANCES else f"{text}, for the {row.quantity}"


def forecast_summary(forecast: pd.DataFrame, swept_keys: list[str]) -> str:
    """Returns each run's forecast for the test set at its last time, as a table for the terminal.

    Args:
      forecast: The sweep's `forecast.csv`.
      swept_keys: The names of its first columns.
    """
    test = forecast[forecast.split == "test"]
    last = test.drop_duplicates([*swept_keys, "weight_variance"], keep="last")
    table = last[swept_keys].assign(
        **{
            "σw²": last.weight_variance.map("{:g}".format),
            "τ": last.tau.map("{:g}".format),
            "C": list(map(numbers.with_error, last.coefficient, last.stderr)),
            "unit": last.unit,
            "width needed": last.width_needed.map(numbers.width),
        }
    )
    return (
        "A wide network's test outputs should lie C/√width from those of its infinite twin. This "
        f"is a forecast and no bound.\n\n{table.to_string(index=False)}"
    )

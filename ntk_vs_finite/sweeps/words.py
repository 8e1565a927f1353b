"""A sweep in words and small tables, for its page and for the terminal."""

from typing import Any

import pandas as pd

from ntk_vs_finite.config.values import first_width
from ntk_vs_finite.report.numbers import interval, width, with_error
from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES
from ntk_vs_finite.sweeps import figures, keys
from ntk_vs_finite.sweeps.curves import LIMITS, Curves
from ntk_vs_finite.sweeps.tables import Tables

_ENSEMBLES = {
    "trained": "Colours are real networks of each width.",
    "corrected": "Colours are real networks of each width, each corrected by its twin, the "
    "infinitely wide network with the same start. That takes out most of the luck of the start.",
    "gap": "Colours are widths. A twin is the infinitely wide network with the same start.",
    "infinite": "“Infinite” is the limit of infinite width, in closed form.",
    "matched": "“Infinite, same steps” is the limit of infinite width under the networks' own "
    "updates; where each width has its own, that of the widest.",
    "extrapolated": "“Extrapolated” is the limit that the widths approach.",
}


def setting(tables: Tables) -> str:
    """What all runs have in common."""
    if not tables.points:
        return ""
    data, plans = tables.data.values(), [point.plan for point in tables.points]
    shared = [
        {own.name for own in data},
        {f"{own.train_size:,} training points" for own in data},
        {f"{own.test_size:,} test points" for own in data},
        {plan.setup.model.description for plan in plans},
    ]
    if finite := [plan.settings.finite for plan in plans if plan.settings.finite.widths]:
        shared.append({f"widths {keys.text(own.widths).strip('()')}" for own in finite})
        shared.append({f"{own.members} networks (members) at each width" for own in finite})
        shared.append({f"trained by {own.optimizer}" for own in finite})
    parts = [next(iter(said)) for said in shared if len(said) == 1]
    which = "run" if len(tables.points) == len(tables.plan.points) else "finished run"
    return f"In every {which}: {'; '.join(parts)}." if parts else ""


def caption(curves: Curves) -> str:
    rows = curves.rows
    parts = [QUANTITIES[curves.quantity].meaning]
    if curves.is_gap and curves.quantity not in DISTANCES:
        parts.append("The gap is its value at a finite width, less that of the limit.")
    parts += [said for name, said in _ENSEMBLES.items() if name in set(rows.ensemble)]
    if rows.when.str.startswith("τ").any():
        parts.append("τ is the time of training: the sum of the learning rates so far.")
    if rows.stderr.notna().any():
        parts.append(_bars(curves))
    if rows.short.any():
        parts.append("A hollow marker is a mean over fewer seeds.")
    return " ".join(parts)


def _bars(curves: Curves) -> str:
    over = curves.tables.plan.over
    if not curves.is_averaged:
        return (
            "Bars are ±1 standard error within one run. They leave out the luck of the training "
            "and test sets, which a sweep over data.seed measures."
        )
    varied = [seed for seed in keys.SEEDS if len(over.get(seed, ())) > 1]
    counts = " and ".join(f"{len(over[seed])} values of {seed}" for seed in varied)
    bars = f"Bars are ±1 standard error over {counts}."
    if "data.seed" not in varied:
        return (
            f"{bars} They leave out the luck of the training and test sets, which all runs share."
        )
    if curves.adds_members_error and curves.rows.width.notna().any():
        return f"{bars} All runs share their initial weights, so the error over members is added."
    return bars


def numbers(curves: Curves) -> pd.DataFrame:
    """A figure's values as text: a row for each setting, and a column for each curve."""
    across, rows = curves.across, curves.rows
    labels = dict(zip(across.places, across.labels, strict=True))
    found: dict[tuple[Any, ...], dict[str, str]] = {}
    for row in rows.sort_values("width", kind="stable").itertuples():
        line = found.setdefault((row.panel, row.place), {across.key: labels[row.place]})
        for column, name in (("panel", "with"), ("when", "at"), ("unit", "unit")):
            if rows[column].nunique() > 1:
                line[name] = getattr(row, column)
        name = LIMITS[row.ensemble] if pd.isna(row.width) else f"width {row.width}"
        line[name] = with_error(row.value, row.stderr)
    return pd.DataFrame([found[place] for place in sorted(found)]).fillna("")


def heading(curves: Curves) -> str:
    rows, label = curves.rows, QUANTITIES[curves.quantity].label
    gap = "Gap: " if curves.is_gap and curves.quantity not in DISTANCES else ""
    return f"{gap}{label}, {curves.place}, {figures.time(rows)} [{' or '.join(rows.unit.unique())}]"


def runs(tables: Tables) -> list[dict[str, Any]]:
    """The page's row for each run, or for each of its weight variances."""
    points, table = {point.name: point for point in tables.plan.points}, tables.overview
    several = table.folder.duplicated(keep=False)
    lines = []
    for row, own_variance in zip(table.itertuples(), several, strict=True):
        when = "" if pd.isna(row.step) else f"step {row.step}"
        lines.append(
            {
                "folder": row.folder,
                "cells": [keys.text(value) for value in points[row.folder].values.values()],
                "variance": f"{row.weight_variance:g}" if own_variance else "",
                "status": row.status,
                "regime": "" if pd.isna(row.regime) else row.regime,
                "when": when if pd.isna(row.tau) else f"τ = {row.tau:g}",
                "needed": _needed(row, points[row.folder].settings.finite.widths),
                "verdict": "" if pd.isna(row.verdict) else row.verdict,
            }
        )
    return lines


def _needed(row: Any, widths: tuple[Any, ...]) -> str:
    if pd.isna(row.width_needed):
        return ""
    if row.width_needed <= (narrowest := first_width(widths[0])):
        return f"{narrowest:,} or less"
    of = "" if row.quantity in DISTANCES else f", for the {row.quantity}"
    return f"{width(row.width_needed)} ({interval(row)}){of}"


def forecast(table: pd.DataFrame, swept: list[str]) -> str:
    """On the test set, at each run's last time."""
    test = table[table.split == "test"]
    last = test.drop_duplicates([*swept, "weight_variance"], keep="last")
    shown = last[swept].assign(
        **{
            "σw²": last.weight_variance.map("{:g}".format),
            "τ": last.tau.map("{:g}".format),
            "C": list(map(with_error, last.coefficient, last.stderr)),
            "unit": last.unit,
            "width needed": last.width_needed.map(width),
        }
    )
    return (
        "A wide network's test outputs should lie C/√width from those of its infinite twin. This "
        f"is a forecast and no bound.\n\n{shown.to_string(index=False)}"
    )

"""Writes the report of a sweep."""

import functools
import logging
from typing import Any

from ntk_vs_finite.analysis.sweeps.combinations import as_text
from ntk_vs_finite.analysis.sweeps.curves import SweepCurves, figure_names
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.report import numbers, page
from ntk_vs_finite.report.sweeps import conclusion_figures, conclusions, figures, words
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)

# The page shows those of these that the sweep has, in this order.
_FIGURE_NAMES = ("loss", "accuracy", "gap_probability_rms", "gap_output_rms", "gap_loss")


def write(tables: SweepTables, folder: Folder) -> str:
    """Writes `figures/` and `report.html` in the sweep's `folder`, and logs the sweep's warnings.

    Returns:
      The sweep's conclusions and the numbers of its first figure, for the terminal.
    """
    for warning in tables.warnings:
        log.warning(warning)
    available = figure_names(tables)
    shown = [SweepCurves(tables, name) for name in _FIGURE_NAMES if name in available]
    unconverted = tables.units.unconverted_note(set(tables.results.quantity))
    concluding = conclusion_figures.available(tables)
    entries = [_conclusion_entry(tables, name) for name in concluding]
    entries += (
        {
            "name": curves.name,
            "heading": words.heading(curves),
            "caption": words.caption(curves),
            "numbers": words.values_table(curves),
        }
        for curves in shown
    )
    # With a swept rate, the width needed at each rate is not the question that was asked.
    findings = conclusions.findings(tables, tables.transfers or tables.growths)
    variables = {
        "findings": findings,
        "more_findings": conclusions.findings(tables, tables.growths) if tables.transfers else [],
        "tables": {"transfer": tables.transfers, "growth": tables.growths},
        "over": {key: list(map(as_text, values)) for key, values in tables.over.items()},
        "count": len(tables.combinations),
        "setting": words.setting(tables),
        "failures": [
            f"The run {title} failed, and is left out: {error}"
            for title, error in tables.failures.items()
        ],
        "notes": tables.notes,
        "figures": entries,
        "units": f"{tables.units.conversion_note()} {unconverted}".strip(),
        "runs": words.run_rows(tables),
        "tolerances": {
            numbers.percent(run.settings.report.tolerance) for run in tables.combinations
        },
        "averaged": tables.averaged is not None,
    }
    draws = {curves.name: functools.partial(figures.figure, curves) for curves in shown}
    draws |= {name: functools.partial(draw, tables, ()) for name, draw in concluding.items()}
    names = ("transfer", "width_needed", *_FIGURE_NAMES)
    page.write_files(folder, "sweep.html", variables, draws, names)

    paragraphs = [f"{finding['headline']} {finding['remarks']}".strip() for finding in findings]
    paragraphs += (f"{e['heading']}:\n{e['numbers'].to_string(index=False)}" for e in entries[:1])
    return "\n" + "\n\n".join([*paragraphs, f"Report: {folder.report}"])


def _conclusion_entry(tables: SweepTables, name: str) -> dict[str, Any]:
    """Returns the heading, the caption and the numbers of `transfer` or `width_needed`."""
    if name == "transfer":
        heading, caption = conclusions.transfer_heading(tables), conclusions.TRANSFER_CAPTION
        table = conclusions.transfer_numbers(tables)
    else:
        heading, caption = "The width needed", conclusions.GROWTH_CAPTION
        table = conclusions.growth_numbers(tables)
    return {"name": name, "heading": heading, "caption": caption, "numbers": table}

"""Writes the report of a sweep."""

import functools
import logging

from ntk_vs_finite.analysis.sweeps.combinations import as_text
from ntk_vs_finite.analysis.sweeps.curves import SweepCurves, figure_names
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.report import numbers, page
from ntk_vs_finite.report.sweeps import figures, words
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)

# The page shows those of these that the sweep has, in this order.
_FIGURE_NAMES = ("loss", "accuracy", "gap_probability_rms", "gap_output_rms", "gap_loss")


def write(tables: SweepTables, folder: Folder) -> str:
    """Writes `figures/` and `report.html` in the sweep's `folder`, and logs the sweep's warnings.

    Returns:
      The numbers of the first figure, for the last lines in the terminal.
    """
    for warning in tables.warnings:
        log.warning(warning)
    available = figure_names(tables)
    shown = [SweepCurves(tables, name) for name in _FIGURE_NAMES if name in available]
    unconverted = tables.units.unconverted_note(set(tables.results.quantity))
    variables = {
        "over": {key: list(map(as_text, values)) for key, values in tables.over.items()},
        "count": len(tables.combinations),
        "setting": words.setting(tables),
        "failures": [
            f"The run {title} failed, and is left out: {error}"
            for title, error in tables.failures.items()
        ],
        "notes": tables.notes,
        "figures": [
            {
                "name": curves.name,
                "heading": words.heading(curves),
                "caption": words.caption(curves),
                "numbers": words.values_table(curves),
            }
            for curves in shown
        ],
        "units": f"{tables.units.conversion_note()} {unconverted}".strip(),
        "runs": words.run_rows(tables),
        "tolerances": {
            numbers.percent(run.settings.report.tolerance) for run in tables.combinations
        },
        "averaged": tables.averaged is not None,
    }
    draws = {curves.name: functools.partial(figures.figure, curves) for curves in shown}
    page.write_files(folder, "sweep.html", variables, draws, _FIGURE_NAMES)

    summary = f"\nReport: {folder.report}"
    if shown:
        values = words.values_table(shown[0]).to_string(index=False)
        summary = f"\n{words.heading(shown[0])}:\n{values}\n{summary}"
    return summary

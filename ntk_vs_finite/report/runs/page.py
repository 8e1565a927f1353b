"""Writes the report of one run."""

import itertools
import json
import logging
from collections.abc import Container

from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.report import numbers, page
from ntk_vs_finite.report.runs import contents, scaling, terminal, words
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)


def write(conclusions: Conclusions, folder: Folder) -> str:
    """Writes a run's `figures/` and `report.html`, and logs its warnings.

    Args:
      conclusions: The run's tables and verdicts.
      folder: The run's folder. If it is `brief`, only the figure of the first screen is drawn.

    Returns:
      A summary of the run, for the last lines in the terminal.
    """
    for note in conclusions.notes:
        log.warning(note)
    view = RunView(conclusions)
    entries = {entry.name: entry for entry in contents.entries(view)}
    lead_name = _lead_figure(view, entries)
    if folder.brief:
        entries = {name: entry for name, entry in entries.items() if name == lead_name}
    others = (entry for entry in entries.values() if entry.name != lead_name)
    sections = itertools.groupby(others, lambda entry: entry.section)
    variables = {
        "wording": view.run.wording,
        "regimes": [regime for v in view.variances if (regime := words.regime(view, v))],
        "checks": [check for v in view.variances if (check := scaling.verdict(view, v))],
        "tensors": [row for v in view.variances for row in scaling.table_rows(view, v)],
        "setting": words.setting(view),
        "verdicts": [
            {
                "headline": headline,
                "when": words.verdict_time(view, variance),
                "rows": words.verdict_rows(view, variance),
            }
            for variance in view.variances
            if (headline := words.headline(view, variance))
        ],
        "progress": words.progress(view, view.variances[0]) if view.variances else "",
        "notes": [*conclusions.notes, *view.data.notes],
        "lead": entries.get(lead_name or ""),
        "trained": bool(view.widths),
        "tolerance": numbers.percent(view.tolerance),
        "sections": [(section, list(group)) for section, group in sections],
        "header": json.dumps(conclusions.header, indent=2, ensure_ascii=False),
    }
    figures = {name: entry.draw for name, entry in entries.items()}
    page.write_files(folder, "run.html", variables, figures, contents.FIGURE_NAMES)
    return f"\n{terminal.run_summary(view)}\n\nReport: {folder.report}"


def _lead_figure(view: RunView, available: Container[str]) -> str | None:
    """Returns the name of the figure for the page's first screen."""
    if set(view.conclusions.regimes.regime) & {"diverging", "frozen"}:
        preferred = ["coordinate_check", "loss"]
    elif view.run.has_fitted_limit and "kernel" not in set(view.conclusions.regimes.regime):
        preferred = ["loss"]
    else:
        preferred = ["gap_probability_rms", "gap_output_rms", "loss"]
    return next((name for name in preferred if name in available), None)

"""Writes the report of one run."""

import itertools
import json
import logging

from ntk_vs_finite import version
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.report import numbers, page
from ntk_vs_finite.report.runs import contents, first_screen, scaling, terminal, words
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.store import provenance
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)


def write(conclusions: Conclusions, folder: Folder) -> str:
    """Writes a run's `figures/` and `report.html`, and logs its warnings.

    Args:
      conclusions: The run's tables and verdicts.
      folder: The run's folder. If it is `brief`, only the figures that the page shows without a
        click are drawn. Warnings that its `sibling` has just given are not logged again.

    Returns:
      A summary of the run, for the last lines in the terminal.
    """
    already_logged = folder.sibling.notes() if folder.sibling else []
    for note in conclusions.notes:
        if note not in already_logged:
            log.warning(note)
    view = RunView(conclusions)
    entries = {entry.name: entry for entry in contents.entries(view)}
    unfolded = [first_screen.FIGURE_NAME]
    if set(conclusions.regimes.regime) & {"diverging", "frozen"}:
        unfolded.append("coordinate_check")  # It shows why these networks have no limit.
    if folder.brief:
        entries = {name: entry for name, entry in entries.items() if name in unfolded}
    others = (entry for entry in entries.values() if entry.name not in unfolded)
    sections = itertools.groupby(others, lambda entry: entry.section)
    variables = {
        "wording": view.run.wording,
        "regimes": [regime for v in view.variances if (regime := words.regime(view, v))],
        "checks": [check for v in view.variances if (check := scaling.verdict(view, v))],
        "tensors": [row for v in view.variances for row in scaling.table_rows(view, v)],
        "setting": words.setting(view),
        "terms": words.terms(view),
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
        "notes": [*conclusions.notes, *words.data_notes(view)],
        "summaries": first_screen.tables(view),
        "glossary": first_screen.glossary(view),
        "layer_names": conclusions.layer_names and words.layer_names(conclusions.layer_names),
        "ensembles": set().union(*view.ensembles.values()),
        "timed": view.timed,
        "unfolded": [entries[name] for name in unfolded if name in entries],
        "jobs": provenance.jobs(conclusions.header),
        "release": version.describe(version.__version__, version.commit()),
        "recorded": view.run.recorded,
        "trained": bool(view.widths),
        "tolerance": numbers.percent(view.tolerance),
        "sections": [(section, list(group)) for section, group in sections],
        "header": json.dumps(conclusions.header, indent=2, ensure_ascii=False),
    }
    figures = {name: entry.draw for name, entry in entries.items()}
    page.write_files(folder, "run.html", variables, figures, contents.FIGURE_NAMES)
    return f"\n{terminal.run_summary(view)}\n\nReport: {folder.report}"

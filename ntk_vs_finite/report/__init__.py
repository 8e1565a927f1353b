"""The table into figures, one self-contained page, and a few lines for the terminal."""

import base64
import itertools
import json
import logging
from collections.abc import Iterable
from typing import Any

import jinja2

from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.verdicts import regimes
from ntk_vs_finite.report import sheet
from ntk_vs_finite.report.runs import contents, terminal, words
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)

Shown = dict[str, Any]  # An `Entry`, with its `png`.


def write(conclusions: Conclusions, folder: Folder) -> str:
    """Writes `figures/` and `report.html`. Returns the terminal's last lines."""
    results, notes = RunView(conclusions), conclusions.notes
    for note in notes:
        log.warning(note)
    files: dict[str, bytes] = {}
    shown = {}
    entries = {entry.name: entry for entry in contents.entries(results)}
    lead = next((name for name in _leads(results) if name in entries), None)
    wanted = [entry for entry in entries.values() if entry.name == lead or not folder.brief]
    for entry, rendered in zip(wanted, sheet.render([e.draw for e in wanted]), strict=True):
        files |= {f"{entry.name}.{suffix}": content for suffix, content in rendered.items()}
        shown[entry.name] = entry._asdict() | {"png": base64.b64encode(rendered["png"]).decode()}
    page = _page(
        results,
        shown.pop(lead or "", None),
        shown.values(),
        [*notes, *results.data.notes],
        conclusions.header,
    )
    ours = (f"{name}.{suffix}" for name in contents.NAMES for suffix in sheet.SUFFIXES)
    folder.write_report(page, files, stale=ours)
    return f"\n{terminal.run_summary(results)}\n\nReport: {folder.report}"


def _page(
    results: RunView,
    lead: Shown | None,
    folded: Iterable[Shown],
    notes: list[str],
    header: dict[str, Any],
) -> str:
    verdicts = [
        {
            "headline": headline,
            "when": words.at_verdict(results, variance),
            "rows": words.verdict_rows(results, variance),
        }
        for variance in results.variances
        if (headline := words.headline(results, variance))
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template("page.html").render(
        reference=results.run.wording,
        regimes=[found for v in results.variances if (found := words.regime(results, v))],
        setting=words.setting(results),
        verdicts=verdicts,
        progress=words.progress(results, results.variances[0]) if results.variances else "",
        notes=notes,
        lead=lead,
        trained=bool(results.widths),
        tolerance=results.tolerance,
        sections=[
            (name, list(group)) for name, group in itertools.groupby(folded, lambda e: e["section"])
        ],
        header=json.dumps(header, indent=2, ensure_ascii=False),
    )


def _leads(results: RunView) -> tuple[str, ...]:
    """The figure for the first screen is the first of these that the run has."""
    if set(results.conclusions.regimes.regime) & {regimes.DIVERGING, regimes.FROZEN}:
        return ("coordinate_check", "loss")
    if results.has_fitted_limit:
        return ("loss",)
    return ("gap_probability_rms", "gap_output_rms", "loss")

"""A run's folder into its table."""

import logging
from collections.abc import Iterator

import pandas as pd

from ntk_vs_finite.analysis import ranges, rows
from ntk_vs_finite.analysis.comparison import Begun, Comparison
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.analysis.scoring import Scorer
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import Remeasure, WidthRecord, never
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.study import Study

log = logging.getLogger(__name__)


def build(
    study: Study, data: Dataset, run: Folder, remeasure: Remeasure = never
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and what its reader should be warned of."""
    notes: list[str] = []
    blocks: list[Rows] = []
    scorer = Scorer(data, study.recipe.objective, study.settings.seed)
    for weight_variance in study.weight_variances:
        limits = Limits(study, data, weight_variance)
        if study.closed_form:
            blocks += _under_flow(limits, scorer, notes)
        folders = [WidthFolder(run, weight_variance, w) for w in study.settings.finite.widths]
        begun = list(_begun(study, folders, remeasure, notes))
        blocks += Comparison(limits, scorer, notes).rows(begun)
    table, left_out = rows.tabulate(blocks)
    if (outside := ranges.outside(table, len(data.test), len(data.classes))).any():
        notes.append(ranges.warning(table[outside]))
    return table, list(dict.fromkeys([*notes, *left_out]))


def _under_flow(limits: Limits, scorer: Scorer, notes: list[str]) -> Iterator[Rows]:
    weight_variance, taus = limits.weight_variance, limits.study.settings.taus
    log.info("Solving the closed form at σw² = %g.", weight_variance)
    constants = limits.constants
    if lost := limits.closed_form.lost_modes:
        notes.append(
            f"At σw² = {weight_variance:g}, {lost} of the NTK's eigenvalues are zero to within "
            "rounding. Those modes never train, even at τ = ∞."
        )
    scored = scorer.of_moments(limits.closed_form.flow(taus), constants)
    for tau, found in zip(taus, scored, strict=True):
        yield Rows("infinite", weight_variance, None, None, tau, found)


def _begun(
    study: Study, folders: list[WidthFolder], remeasure: Remeasure, notes: list[str]
) -> Iterator[Begun]:
    for folder in folders:
        header, start = folder.header(), None
        if header:
            record = WidthRecord(study, folder, header, remeasure, notes)
            if header.stop:
                notes.append(record.why_stopped())
            start = record.measurement(0)
        if start is not None:
            yield Begun(record, start)
        elif not (header and header.stop):
            notes.append(f"{folder.title} is unfinished. The training command resumes it.")

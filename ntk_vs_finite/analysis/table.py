"""A run's folder into its table."""

import math
from collections.abc import Iterator

import pandas as pd

from ntk_vs_finite import values
from ntk_vs_finite.analysis import (
    caveats,
    movement,
    quantities,
    ranges,
    regimes,
    rich,
    rows,
    solved,
)
from ntk_vs_finite.analysis.comparison import Begun, Comparison
from ntk_vs_finite.analysis.findings import Findings
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.analysis.scoring import Scorer
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.kept import Shelf
from ntk_vs_finite.store.record import Remeasure, WidthRecord, never
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.study import Study


def build(
    study: Study, data: Dataset, run: Folder, remeasure: Remeasure = never
) -> tuple[pd.DataFrame, list[str], dict[str, pd.DataFrame]]:
    """The table, what its reader should be warned of, and the smaller tables by name."""
    findings = Findings(list(caveats.of_study(study, data)))
    blocks: list[Rows] = []
    scorer = Scorer(data, study.recipe, study.settings.seed)
    for weight_variance in study.weight_variances:
        limits = Limits(study, data, weight_variance, Shelf.of(run, writable=True), findings.notes)
        if study.closed_form:
            blocks += solved.under_flow(limits, scorer, findings)
        if study.settings.infinite.nngp:
            blocks += solved.bayesian(limits, scorer)
        folders = [WidthFolder(run, weight_variance, w) for w in study.settings.finite.widths]
        begun = list(_begun(study, folders, remeasure, scorer, findings))
        blocks += _of_networks(Comparison(limits, scorer, findings), begun)
    table, left_out = rows.tabulate(blocks, quantities.NEED_VARIANCE if study.recipe.center else ())
    if (outside := ranges.outside(table, len(data.test), len(data.classes))).any():
        findings.notes.append(ranges.warning(table[outside]))
    return table, list(dict.fromkeys([*findings.notes, *left_out])), findings.tables


def _of_networks(comparison: Comparison, begun: list[Begun]) -> list[Rows]:
    """Their own rows, and those of whichever limit they approach."""
    if not begun:
        return []
    limits, findings = comparison.limits, comparison.findings
    for record, start in begun:
        first, width = (
            movement.first_steps(start, comparison.scorer),
            values.first_width(record.folder.width),
        )
        findings.add("first_steps", first, weight_variance=limits.weight_variance, width=width)
    blocks = list(comparison.rows(begun))
    if (why := limits.why_no_twins) is None:
        return blocks
    if limits.study.model.rich or _learn_features(blocks, findings, len(begun[0].start["train"])):
        blocks += list(rich.extrapolated(limits, begun, blocks, findings))
        return [*blocks, *rich.lazy(limits, begun[-1], findings)]
    findings.notes.append(f"This run has no kernel limit: {why}.")
    return blocks


def _learn_features(blocks: list[Rows], findings: Findings, members: int) -> bool:
    smaller = findings.tables
    found = regimes.table(
        rows.tabulate(blocks)[0], smaller["first_steps"], smaller["widths"], members
    )
    own = found[found.weight_variance.isin([block.weight_variance for block in blocks])]
    return regimes.FEATURES in set(own.regime)


def _begun(
    study: Study,
    folders: list[WidthFolder],
    remeasure: Remeasure,
    scorer: Scorer,
    findings: Findings,
) -> Iterator[Begun]:
    for folder in folders:
        header, start = folder.header(), None
        if header:
            record = WidthRecord(study, folder, header, remeasure, findings.notes)
            if header.stop:
                findings.notes.append(record.why_stopped())
            start = record.measurement(0)
            findings.add("widths", _training(record, start, scorer))
        if start is not None:
            yield Begun(record, start)
        elif not (header and header.stop):
            findings.notes.append(f"{folder.title} is unfinished. The training command resumes it.")


def _training(record: WidthRecord, start: Measurement | None, scorer: Scorer) -> pd.DataFrame:
    """The width's row of `widths.csv`."""
    header, optimizer = record.header, record.study.recipe.optimizer
    row = {
        "weight_variance": record.folder.weight_variance,
        "width": values.first_width(record.folder.width),
        "learning_rate": header.learning_rate,
        "initial_loss": scorer.training_loss(start["train"]) if start else math.nan,
        "stable_sharpness": optimizer.limit(header.learning_rate),
        "stopped_at": header.stop.step if header.stop else None,
        "cause": header.stop.cause if header.stop else None,
        "decay_share": record.study.recipe.at(header.learning_rate).decay_share(record.schedule),
    }
    return pd.DataFrame([row]).astype({"stopped_at": "Int64", "cause": "str"})

"""Makes a run's tables from its checkpoints and its limits."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.analysis.tables import notes as caveats
from ntk_vs_finite.analysis.tables import rows
from ntk_vs_finite.analysis.tables import training as movement
from ntk_vs_finite.analysis.tables.comparison import Comparison
from ntk_vs_finite.analysis.verdicts import regimes
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.limits import LimitChoice, LimitInputs, config_agreement
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import Remeasure, TrainedEnsemble, WidthRecord, never
from ntk_vs_finite.store.widths import WidthFolder


class Analyzed(NamedTuple):
    """What analysis has found.

    Attributes:
      results: `results.csv`.
      notes: What its reader should be warned of.
      smaller: The smaller tables, by the names of their files.
    """

    results: pd.DataFrame
    notes: list[str]
    smaller: dict[str, pd.DataFrame]


class _Part(NamedTuple):
    """The same at one weight variance, before its rows are put in a table."""

    blocks: list[rows.RowBlock]
    notes: list[str]
    smaller: dict[str, pd.DataFrame]


def build(
    limits: LimitChoice, data: Dataset, run: Folder, remeasure: Remeasure = never
) -> Analyzed:
    """Scores a run's networks, solves its limits, and classifies its regime.

    Args:
      limits: The run's limits.
      data: The data, in canonical order.
      run: The folder that holds the checkpoints.
      remeasure: Takes a measurement that a checkpoint lacks from the saved parameters.
    """
    setup, cache = limits.problem.setup, DiskCache.in_folder(run, writable=True)
    blocks, notes = [], list(caveats.of_run(limits, data))
    smaller = collections.defaultdict(list)
    for weight_variance in setup.weight_variances:
        solver = KernelSolver(limits.problem, data, weight_variance, cache)
        folders = [WidthFolder(run, weight_variance, width) for width in setup.finite.widths]
        part = _analyze(limits, solver, folders, remeasure)
        blocks += part.blocks
        notes += part.notes
        for name, table in part.smaller.items():
            smaller[name].append(table)
    results, left_out = rows.tabulate(
        blocks, quantities.NEED_VARIANCE if setup.recipe.center else ()
    )
    if (outside := rows.out_of_range(results, len(data.test), len(data.classes))).any():
        notes.append(rows.out_of_range_warning(results[outside]))
    tables = {name: pd.concat(parts, ignore_index=True) for name, parts in smaller.items()}
    return Analyzed(results, list(dict.fromkeys([*notes, *left_out])), tables)


def _analyze(
    limits: LimitChoice, solver: KernelSolver, folders: Sequence[WidthFolder], remeasure: Remeasure
) -> _Part:
    """Analyses one weight variance."""
    setup, data = limits.problem.setup, solver.data
    scorer = Scorer(data, setup.recipe, setup.seed)
    records = [WidthRecord(setup, f, header, remeasure) for f in folders if (header := f.header())]
    starts = [record.read(0) for record in records]
    begun = {
        record.folder.width: None if start is None else TrainedEnsemble(record, start)
        for record, (start, _) in zip(records, starts, strict=True)
    }
    ensembles = [ensemble for ensemble in begun.values() if ensemble is not None]
    training = [_training(record, begun[record.folder.width], scorer) for record in records]
    first_steps = [_first_steps(ensemble, scorer) for ensemble in ensembles]
    smaller = _joined(widths=training, first_steps=first_steps)

    comparison = Comparison(scorer, solver.weight_variance, ensembles)
    taus, trained = limits.problem.settings.taus, comparison.trained_by_step()
    inputs = LimitInputs(data, solver, setup.finite.widths, ensembles, taus, trained=trained)
    scored = [comparison.score(limit, inputs) for limit in limits.chosen if not limit.fitted]
    # The regime rests on the gaps from the solved limits, and the fitted limits rest on the regime.
    evidence = rows.tabulate(comparison.rows(scored))[0]
    smaller["regimes"] = regimes.table(
        evidence, smaller.get("first_steps"), smaller.get("widths"), setup.finite.members
    )
    inputs = dataclasses.replace(inputs, regime=next(iter(smaller["regimes"].regime), None))
    scored += [comparison.score(limit, inputs) for limit in limits.chosen if limit.fitted]

    notes = [record.why_stopped() for record in records if record.header.stop]
    notes += _unfinished(folders, records, ensembles)
    notes += (note for start in starts for note in start.notes)
    notes += (note for ensemble in ensembles for note in ensemble.notes())
    if setup.recorded and ensembles:
        notes += config_agreement.check_initial_outputs(solver, ensembles[-1])
    notes += (note for limit in scored for note in limit.notes)
    smaller |= _joined(modes=[table for limit in scored for table in limit.modes])
    return _Part(list(comparison.rows(scored)), notes, smaller)


def _joined(**parts: list[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Each table that has any parts."""
    return {name: pd.concat(own, ignore_index=True) for name, own in parts.items() if own}


def _unfinished(
    folders: Sequence[WidthFolder],
    records: Sequence[WidthRecord],
    ensembles: Sequence[TrainedEnsemble],
) -> Iterator[str]:
    """A note for each width that lacks measurements, unless it stopped before its first."""
    accounted = [record.folder for record in records if record.header.stop]
    accounted += [ensemble.record.folder for ensemble in ensembles]
    for folder in folders:
        if folder not in accounted:
            yield f"{folder.title} is unfinished. The training command resumes it."
    for ensemble in ensembles:
        steps = ensemble.record.eval_steps
        if missing := sum(ensemble.measurement(step) is None for step in steps):
            yield (
                f"{ensemble.record.folder.title} is unfinished: it lacks {missing} of "
                f"{len(steps)} measurements. The training command resumes it."
            )


def _first_steps(ensemble: TrainedEnsemble, scorer: Scorer) -> pd.DataFrame:
    """The width's rows of `first_steps.csv`."""
    table = movement.first_steps(ensemble.start, scorer)
    place = {"weight_variance": ensemble.record.folder.weight_variance, "width": ensemble.width}
    return table.assign(**place)[[*place, *table.columns]]


def _training(
    record: WidthRecord, ensemble: TrainedEnsemble | None, scorer: Scorer
) -> pd.DataFrame:
    """The width's row of `widths.csv`."""
    header = record.header
    recipe = record.setup.recipe.at(header.learning_rate)
    row = {
        "weight_variance": record.folder.weight_variance,
        "width": record.width,
        "learning_rate": header.learning_rate,
        "initial_loss": scorer.training_loss(ensemble.start["train"]) if ensemble else math.nan,
        "stable_sharpness": recipe.optimizer.max_curvature(header.learning_rate),
        "stopped_at": header.stop.step if header.stop else None,
        "cause": header.stop.cause if header.stop else None,
        "decay_share": recipe.decay_share(record.schedule),
    }
    return pd.DataFrame([row]).astype({"stopped_at": "Int64", "cause": "str"})

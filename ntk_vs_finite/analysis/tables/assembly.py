"""Makes a run's tables from its checkpoints and its limits."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.analysis.tables import notes, rows, training
from ntk_vs_finite.analysis.tables.comparison import Comparison
from ntk_vs_finite.analysis.verdicts import regimes
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.limits import LimitChoice, LimitInputs, config_agreement
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import Remeasure, TrainedEnsemble, WidthRecord, no_remeasure
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.advice import Advice


class AnalysisTables(NamedTuple):
    """The tables of a run, ready to be saved.

    Attributes:
      results: `results.csv`.
      notes: What its reader should be warned of.
      smaller: The smaller tables, by the names of their files.
    """

    results: pd.DataFrame
    notes: list[str]
    smaller: dict[str, pd.DataFrame]


class _VarianceTables(NamedTuple):
    """One weight variance's share of `AnalysisTables`, with the results still as blocks."""

    blocks: list[rows.RowBlock]
    notes: list[str]
    smaller: dict[str, pd.DataFrame]


def build(
    limits: LimitChoice, data: Dataset, run: Folder, remeasure: Remeasure = no_remeasure
) -> AnalysisTables:
    """Scores a run's networks, solves its limits, and classifies its regime.

    The regime says whether the networks learn features or behave as a fixed kernel.

    Args:
      limits: The run's limits.
      data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.
      run: The folder that holds the checkpoints.
      remeasure: Takes a measurement that a checkpoint lacks from the saved parameters.
    """
    setup, cache = limits.problem.setup, DiskCache.in_folder(run, writable=True)
    blocks, warnings = [], [*run.recorded_notes(), *notes.about_settings(limits, data)]
    smaller = collections.defaultdict(list)
    for weight_variance in setup.weight_variances:
        solver = KernelSolver(limits.problem, data, weight_variance, cache)
        folders = [WidthFolder(run, weight_variance, width) for width in setup.finite.widths]
        part = _analyze_variance(limits, solver, folders, remeasure)
        blocks += part.blocks
        warnings += part.notes
        for name, table in part.smaller.items():
            smaller[name].append(table)
    results, left_out = rows.tabulate(
        blocks, quantities.NEED_VARIANCE if setup.recipe.center else ()
    )
    tested = data.test_predictions
    if (outside := rows.out_of_range(results, tested, len(data.classes))).any():
        warnings.append(rows.out_of_range_warning(results[outside], Advice.from_setup(setup)))
    tables = {name: pd.concat(parts, ignore_index=True) for name, parts in smaller.items()}
    return AnalysisTables(results, list(dict.fromkeys([*warnings, *left_out])), tables)


def _analyze_variance(
    limits: LimitChoice, solver: KernelSolver, folders: Sequence[WidthFolder], remeasure: Remeasure
) -> _VarianceTables:
    """Analyses the widths in `folders`, which share the weight variance of `solver`."""
    setup, data = limits.problem.setup, solver.data
    scorer, advice = Scorer(solver.examples, setup.recipe, setup.seed), Advice.from_setup(setup)
    records = [WidthRecord(setup, f, header, remeasure) for f in folders if (header := f.header())]
    starts = [record.read_start() for record in records]
    begun = {
        record.folder.width: None if start is None else TrainedEnsemble(record, start)
        for record, (start, _) in zip(records, starts, strict=True)
    }
    ensembles = [ensemble for ensemble in begun.values() if ensemble is not None]
    summaries = [training.summary_row(r, begun[r.folder.width], scorer) for r in records]
    first_steps = [training.first_steps_rows(e, scorer) for e in ensembles if e.start]
    trained_here = [] if setup.recorded else records
    losses = [training.member_loss_rows(r, begun[r.folder.width], scorer) for r in trained_here]
    smaller = _concatenated(widths=summaries, first_steps=first_steps, member_losses=losses)
    initial = {ensemble.width: ensemble.start for ensemble in ensembles}
    rates = {record.width: record.header.learning_rate for record in records}
    scaling = training.scaling_rows(setup, solver.weight_variance, initial, rates, scorer)
    if scaling is not None:
        smaller["scaling"] = scaling

    comparison = Comparison(scorer, solver.weight_variance, ensembles)
    taus, trained = limits.problem.settings.taus, comparison.trained_by_step()
    inputs = LimitInputs(data, solver, setup.finite.widths, ensembles, taus, trained=trained)
    scored = [comparison.score(limit, inputs) for limit in limits.chosen if not limit.fitted]
    # The regime rests on the gaps from the solved limits, and the fitted limits rest on the regime.
    evidence = rows.tabulate(comparison.rows(scored))[0]
    smaller["regimes"] = regimes.table(
        evidence, smaller.get("first_steps"), smaller.get("widths"), setup.finite.members, advice
    )
    regime = next(iter(smaller["regimes"].regime), None)
    scored += [comparison.score(x.in_regime(regime), inputs) for x in limits.chosen if x.fitted]

    warnings = [record.why_stopped() for record in records if record.header.stop]
    warnings += notes.about_unfinished_widths(folders, records, ensembles, advice)
    warnings += (note for start in starts for note in start.notes)
    warnings += (note for ensemble in ensembles for note in ensemble.notes())
    if setup.recorded and (with_start := [ensemble for ensemble in ensembles if ensemble.start]):
        warnings += config_agreement.check_initial_outputs(solver, with_start[-1])
    warnings += (note for limit in scored for note in limit.notes)
    smaller |= _concatenated(modes=[table for limit in scored for table in limit.modes])
    blocks = list(comparison.rows(scored))
    if (reference := comparison.reference(scored)) and reference.draws:
        errors = rows.limit_errors(blocks)
        smaller["limit_errors"] = errors.assign(
            draws=reference.draws, has_floor=reference.has_floor
        )
    return _VarianceTables(blocks, warnings, smaller)


def _concatenated(**parts: list[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Joins the parts of each named table, and leaves out the tables that have none."""
    return {name: pd.concat(dfs, ignore_index=True) for name, dfs in parts.items() if dfs}

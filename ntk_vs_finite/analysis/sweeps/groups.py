"""Sorts a sweep's runs into groups that differ in one key, and draws each group's conclusion.

The runs of a group may also differ in their seeds. Every other swept key gives separate groups, and
so does the weight variance σw² where a run has several.
"""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from ntk_vs_finite.analysis.sweeps.combinations import (
    RATE_KEY,
    SEED_KEYS,
    TIME_KEYS,
    SweptValues,
    as_number,
    as_text,
)
from ntk_vs_finite.analysis.sweeps.finished_run import FinishedRun
from ntk_vs_finite.analysis.sweeps.growth import JudgedRun, WidthGrowth
from ntk_vs_finite.analysis.sweeps.transfer import RateTransfer
from ntk_vs_finite.analysis.sweeps.units import Unit

# These say how well the width needed is measured, and not what it is the width for.
_MEASURING_KEYS = ("finite.widths", "finite.members", "finite.memory_gb", "infinite.draws")
_LOSS_COLUMNS = ["rate", "width", "data_seed", "seed", "member", "initial_loss", "loss"]

_AT_ONE_TAU = (
    "This sweep has no best learning rate, because its runs end at the same time τ, where a lower "
    "rate has only taken more steps: sweep in a new folder with finite.count_steps unset."
)
_NO_LOSSES = (
    "This sweep has no best learning rate yet, because its runs lack member_losses.csv: "
    "--mode=analyze writes it."
)


def rate_transfers(
    over: SweptValues, runs: Sequence[FinishedRun], loss_unit: Callable[[FinishedRun], Unit]
) -> list[RateTransfer]:
    """Returns the conclusion of each group of a sweep over the learning rate.

    Args:
      over: The values of each swept key.
      runs: The finished runs. Those that train no networks, or set no rate, are left out.
      loss_unit: Gives the unit that a run's losses are converted to.
    """
    if RATE_KEY not in over:
        return []
    with_rate = [run for run in runs if run.combination.values[RATE_KEY] is not None]
    transfers = []
    for cells, members in _groups(over, with_rate, RATE_KEY):
        setup = members[0][0].limits.problem.setup
        parts = [_losses(run, variance, loss_unit(run).factor) for run, variance in members]
        obstacle = _AT_ONE_TAU if setup.eval_times.timed else ""
        if not obstacle and any(part is None for part in parts):
            obstacle = _NO_LOSSES
        losses = pd.DataFrame(columns=_LOSS_COLUMNS) if obstacle else pd.concat(parts)
        unit = loss_unit(members[0][0]).name
        transfers.append(RateTransfer(cells, losses, setup.finite.steps[-1], unit, obstacle))
    return transfers


def width_growths(over: SweptValues, runs: Sequence[FinishedRun]) -> list[WidthGrowth]:
    """Returns the conclusion of each group, for each swept key that takes several numbers.

    Args:
      over: The values of each swept key.
      runs: The finished runs. Those that train no networks are left out.
    """
    growths = []
    for key, swept in over.items():
        numbers = [value for value in swept if not math.isnan(as_number(value))]
        if len(numbers) < 2 or key in (RATE_KEY, *SEED_KEYS, *_MEASURING_KEYS):
            continue
        for cells, members in _groups(over, runs, key):
            if present := _judged_runs(members, key):
                data_seeds = len(over.get("data.seed", [0]))
                growths.append(WidthGrowth(key, cells, present, data_seeds))
    return growths


def _groups(
    over: SweptValues, runs: Sequence[FinishedRun], key: str
) -> Iterator[tuple[dict[str, Any], list[tuple[FinishedRun, float]]]]:
    """Yields each group's values of the other keys, and its runs, each with a weight variance.

    The variance is 0 for a user's module, which has none.
    """
    others = [other for other in over if other not in (key, *SEED_KEYS)]
    groups = collections.defaultdict(list)
    for run in runs:
        setup = run.limits.problem.setup
        for variance in setup.weight_variances if setup.finite.widths else ():
            cells = [(other, run.combination.cells[other]) for other in others]
            if len(setup.weight_variances) > 1:
                cells.append(("weight_variance", variance))
            groups[tuple(cells)].append((run, 0.0 if math.isnan(variance) else variance))
    for group_cells, members in groups.items():
        yield dict(group_cells), members


def _losses(run: FinishedRun, variance: float, factor: float) -> pd.DataFrame | None:
    """Returns one run's rows of `RateTransfer.losses`, or None if it has no such table."""
    if (table := run.folder.table("member_losses")) is None:
        return None
    settings = run.combination.settings
    rows = table[(table.weight_variance.fillna(0) - variance).abs() <= 1e-12 * variance]
    return rows[rows.step == settings.finite.steps[-1]].assign(
        rate=settings.finite.learning_rate,
        data_seed=settings.data.seed,
        seed=settings.seed,
        initial_loss=factor * rows.initial_loss,
        loss=factor * rows.loss,
    )[_LOSS_COLUMNS]


def _judged_runs(members: Sequence[tuple[FinishedRun, float]], key: str) -> list[JudgedRun]:
    """Returns what each run of a group says of the width needed.

    A run is measured only at some times, so it may end before a swept `finite.max_tau`. Such a key
    therefore stands for the time at which the run was judged, and runs that end alike count once.
    """
    distinct = {}
    for run, variance in members:
        if judged := _judged(run, variance, key):
            if key in TIME_KEYS and not math.isnan(judged.verdicts.time):
                judged = judged._replace(value=judged.verdicts.time)
            settings = run.combination.settings
            value = judged.value if key in TIME_KEYS else judged.label
            distinct[value, settings.seed, settings.data.seed] = judged
    return list(distinct.values())


def _judged(run: FinishedRun, variance: float, key: str) -> JudgedRun | None:
    """Returns what a run says of the width needed, or None if it has no results at `variance`."""
    by_variance, value = run.conclusions.final_verdicts, run.combination.values[key]
    for saved, verdicts in by_variance.items():
        if math.isclose(saved, variance):  # It has been through a CSV file.
            return JudgedRun(as_number(value), as_text(value), verdicts)
    return None

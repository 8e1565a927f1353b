"""The mean over seeds, with the standard error that their spread implies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_PLACE = ["ensemble", "weight_variance", "width", "step", "tau", "split", "layer", "quantity"]


def over_seeds(table: pd.DataFrame, others: Sequence[str], seeds: Sequence[str]) -> pd.DataFrame:
    """A row for each place and each combination of the `others`, the keys that are no seeds.

    `runs` counts what was averaged, and `run_stderr` is the mean of those runs' own errors. Runs
    reach one τ in different numbers of steps, so there `step` is given only where all agree.
    """
    columns = [*others, *_PLACE, "value", "stderr", "runs", "run_stderr", "unit"]
    by = table[[*others, *_PLACE, "unit"]].assign(step=table.step.where(table.tau.isna()))
    place = by.groupby(list(by), dropna=False, sort=False).ngroup()
    groups = table.groupby(place)
    first = table[~place.duplicated()].set_index(place.drop_duplicates())
    averaged = first.assign(
        step=first.step.where(groups.step.nunique() == 1),
        value=groups.value.mean(),
        stderr=np.sqrt(_variance(table, place, seeds)),
        runs=groups.size(),
        run_stderr=groups.stderr.mean(),
    )
    return averaged[columns].reset_index(drop=True)


def _variance(table: pd.DataFrame, place: pd.Series, seeds: Sequence[str]) -> pd.Series:
    """Of the mean at each place. NaN for a single run.

    Where two seeds are crossed, runs that share either are not independent. The means by each
    seed then give one part of the variance, and both parts hold what is left over, which is taken
    off once: the two-way analysis of variance with random effects.
    """
    means = [table.value.groupby([place, table[seed]]).mean().groupby(level=0) for seed in seeds]
    parts = pd.concat([each.var() / each.size() for each in means], axis=1)
    if len(seeds) == 1:
        return parts.iloc[:, 0]
    groups, (a, b) = table.value.groupby(place), (each.size() for each in means)
    runs = groups.size()
    left = groups.var() * (runs - 1) - b * (a - 1) * means[0].var() - a * (b - 1) * means[1].var()
    shared = (left / ((a - 1) * (b - 1) * runs)).where((runs == a * b) & (a > 1) & (b > 1), 0.0)
    return np.maximum(parts.sum(axis=1, min_count=1) - shared, parts.max(axis=1))

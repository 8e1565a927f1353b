"""Averages a sweep's results over seeds, with the standard error that their spread implies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_INDEX = ["ensemble", "weight_variance", "width", "step", "tau", "split", "layer", "quantity"]


def over_seeds(
    table: pd.DataFrame, other_keys: Sequence[str], seed_keys: Sequence[str]
) -> pd.DataFrame:
    """Averages the rows that differ only in their seeds.

    Args:
      table: A sweep's `results.csv`.
      other_keys: The swept keys that are not seeds.
      seed_keys: The one or two swept keys that are.

    Returns:
      `averaged.csv`. Its `value` is the mean and `stderr` the mean's error, which is NaN for a
      single run. `runs` counts the rows that were averaged, and `run_stderr` is the mean of their
      own errors. Runs may reach one τ in different numbers of steps, and `step` is then empty.
    """
    columns = [*other_keys, *_INDEX, "value", "stderr", "runs", "run_stderr", "unit"]
    index = table[[*other_keys, *_INDEX, "unit"]].assign(step=table.step.where(table.tau.isna()))
    group_ids = index.groupby(list(index), dropna=False, sort=False).ngroup()
    groups = table.groupby(group_ids)
    first = table[~group_ids.duplicated()].set_index(group_ids.drop_duplicates())
    averaged = first.assign(
        step=first.step.where(groups.step.nunique() == 1),
        value=groups.value.mean(),
        stderr=np.sqrt(_variance_of_mean(table, group_ids, seed_keys)),
        runs=groups.size(),
        run_stderr=groups.stderr.mean(),
    )
    return averaged[columns].reset_index(drop=True)


def _variance_of_mean(
    table: pd.DataFrame, group_ids: pd.Series, seed_keys: Sequence[str]
) -> pd.Series:
    """Returns the variance of each group's mean.

    Where two seeds are crossed, runs that share either are not independent. The means by each seed
    then give one part of the variance. Both parts include the residual variance, so it is taken off
    once. This is the two-way analysis of variance with random effects.
    """
    seed_means = [
        table.value.groupby([group_ids, table[key]]).mean().groupby(level=0) for key in seed_keys
    ]
    parts = pd.concat([means.var() / means.size() for means in seed_means], axis=1)
    if len(seed_keys) == 1:
        return parts.iloc[:, 0]
    groups = table.value.groupby(group_ids)
    runs, (a, b) = groups.size(), (means.size() for means in seed_means)
    explained = b * (a - 1) * seed_means[0].var() + a * (b - 1) * seed_means[1].var()
    residual = (groups.var() * (runs - 1) - explained) / ((a - 1) * (b - 1) * runs)
    residual = residual.where((runs == a * b) & (a > 1) & (b > 1), 0.0)
    return np.maximum(parts.sum(axis=1, min_count=1) - residual, parts.max(axis=1))

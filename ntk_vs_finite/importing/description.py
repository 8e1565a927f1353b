"""Checks the arguments of a Recorder, which describe how the user's networks are trained."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite import config
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.training.setup import RECORDED

RateFactor = Callable[[Any], float]  # Maps a width to its multiple of the learning rate.

# `finish` sets these keys from what was added. Until then they only have to be valid.
PLACEHOLDERS = {
    "finite.widths": (1,),
    "finite.steps": (0,),
    "finite.members": 3,
    "finite.max_tau": 0,
}


def batch_rows(batches: ArrayLike) -> np.ndarray:
    """Returns `batches` as integers, `(steps, batch size)`, or raises UserError."""
    try:
        array = np.asarray(batches)
    except ValueError:
        raise UserError(
            "batches must all have one size. Drop the last, short one of each epoch."
        ) from None
    if array.ndim != 2 or array.dtype.kind not in "iu" or not array.size:
        raise UserError(
            "batches must be whole numbers of shape (steps, batch size), but is "
            f"{array.dtype} of shape {array.shape}."
        )
    return array


def initial_plan(
    settings: config.Settings, rules: config.Rules, batches: np.ndarray | None
) -> Plan:
    """Makes the plan of a recorded run, with placeholders for its widths, steps and members.

    Args:
      settings: The user's config.
      rules: The result of `Folder.rules` for the run's folder.
      batches: The rows of each update, `(steps, batch size)`, if the user gave them.

    Raises:
      UserError: If the config describes training that cannot be recorded.
    """
    finite = settings.finite
    size = finite.batch_size if batches is None else batches.shape[1]
    if finite.batch_size not in (None, size):
        raise UserError(f"finite.batch_size={finite.batch_size}, but batches has {size} columns.")
    data = config.DataSettings(RECORDED, task=settings.data.task, standardize=False)
    keys = {"finite.batch_size": size, "finite.measure": (), "taus": sorted({0.0, *settings.taus})}
    plan = Plan.from_config(
        config.parse(config.to_dict(dataclasses.replace(settings, data=data)), keys | PLACEHOLDERS),
        rules,
    )
    if finite.learning_rate is None:
        raise UserError("A Recorder needs finite.learning_rate: the rate that your loop takes.")
    if len(plan.setup.weight_variances) > 1:
        raise UserError("A Recorder takes one of model.weight_variances. Use a folder for each.")
    if plan.setup.recipe.optimizer.needs_time:
        raise UserError(
            f"finite.optimizer={finite.optimizer} lays out its own steps, so it cannot be recorded."
        )
    return plan


def rate_by_width(plan: Plan, factor: RateFactor | None) -> Callable[[values.Width], float]:
    """Returns a function from a width to `finite.learning_rate` times `factor(width)`."""
    if factor is not None and plan.setup.eval_times.timed:
        raise UserError(
            "rate_factor would give each width its own τ at a step. This run is compared at "
            "times τ, so all its widths need the one finite.learning_rate."
        )

    def rate(width: values.Width) -> float:
        assert plan.setup.step_rule.fixed is not None
        with blaming(f"rate_factor({width})"):
            multiple = float(factor(width)) if factor else 1.0
        if not 0 < multiple < math.inf:
            raise UserError(f"rate_factor({width}) is {multiple}, and must be a positive number.")
        return multiple * plan.setup.step_rule.fixed

    return rate


def load_data(plan: Plan, train: Pair, test: Pair) -> Dataset:
    """Makes a data set of the user's `(x, y)` pairs, without scaling them."""
    if test is None:
        raise UserError("A Recorder needs your test set: pass test=(x, y).")
    settings = plan.settings.data
    if settings.task is None and not plan.setup.recipe.objective.quadratic:
        settings = dataclasses.replace(settings, task="classification")
    data = data_lib.load(settings, train, test)
    if (
        settings.task is None
        and len(data.classes) == 2
        and np.asarray(train[1]).dtype.kind in "biuf"
    ):
        # Taken as classes they would become ±1, which one output would fit without a sign.
        data = data_lib.load(dataclasses.replace(settings, task="regression"), train, test)
    return data

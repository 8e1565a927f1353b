"""Checks the arguments that describe how a user's own networks were trained, and on what."""

import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite import config, token_data
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.tokens import next_token
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store import widths
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.setup import RECORDED

log = logging.getLogger(__name__)

RateFactor = Callable[[Any], float]  # Maps a width to its multiple of the learning rate.

# These keys are set from the networks that were found, whatever the config says.
FILLED_IN = ("finite.widths", "finite.steps", "finite.members", "finite.max_tau")


def batch_rows(batches: ArrayLike) -> np.ndarray:
    """Checks the rows that a user's updates took, and returns them as `(steps, batch size)`."""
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


def canonical_batches(rows: np.ndarray | None, data: Dataset) -> np.ndarray | None:
    """Turns the result of `batch_rows` into indices of the training set as the logs sort it."""
    if rows is None:
        return None
    if not 0 <= rows.min() <= rows.max() < len(data.train):
        raise UserError(f"batches must hold rows of train, from 0 to {len(data.train) - 1}.")
    return np.argsort(data.train.order())[rows]


def initial_plan(
    settings: config.Settings, rules: config.Rules, batches: np.ndarray | None, has_params: bool
) -> Plan:
    """Makes the plan of a recorded run, with placeholders for its widths, steps and members.

    Args:
      settings: The user's config.
      rules: The result of `Folder.rules` for the run's folder.
      batches: The rows of each update, `(steps, batch size)`, if the user gave them.
      has_params: Whether we see the parameters, which `finite.measure` needs.

    Raises:
      UserError: If the config describes training that cannot be recorded.
    """
    finite = settings.finite
    size = finite.batch_size if batches is None else batches.shape[1]
    if finite.batch_size not in (None, size):
        raise UserError(f"finite.batch_size={finite.batch_size}, but batches has {size} columns.")
    given = settings.data
    data = config.DataSettings(
        RECORDED, task=given.task, standardize=False, tokens=given.tokens, context=given.context
    )
    if given.task == "next_token":  # These two choose the sample on which a text is measured.
        data = dataclasses.replace(data, test_size=given.test_size, seed=given.seed)
    keys = {"finite.batch_size": size, "taus": sorted({0.0, *settings.taus})}
    keys |= {"finite.measure": finite.measure if has_params else ()}
    # The placeholders only have to be valid, and a transformer's width must hold whole heads.
    width = math.lcm(settings.model.base_width, settings.model.head_size)
    keys |= dict(zip(FILLED_IN, ((width,), (0,), 3, 0), strict=True))
    plan = Plan.from_config(
        config.parse(config.to_dict(dataclasses.replace(settings, data=data)), keys), rules
    )
    if finite.learning_rate is None:
        raise UserError(
            "A run whose networks you train yourself needs finite.learning_rate. Set it to the "
            "rate that your loop takes."
        )
    if len(plan.setup.weight_variances) > 1:
        raise UserError(
            "A run whose networks you train yourself takes only one of model.weight_variances. "
            "Use a folder for each."
        )
    if plan.setup.recipe.optimizer.needs_time:
        raise UserError(
            f"finite.optimizer={finite.optimizer} lays out its own steps, so it cannot be recorded."
        )
    return plan


def rate_by_width(
    plan: Plan, factor: RateFactor | None, folder: Folder
) -> Callable[[values.Width], float]:
    """Returns a function from a width to `finite.learning_rate` times `factor(width)`.

    Raises:
      UserError: If the run cannot take a factor, or if its `folder` had one that is now missing.
    """
    if factor is None and _had_rate_factor(folder):
        raise UserError(
            f"The networks in {folder.path} were described with a rate_factor, and their limit "
            "depends on it. Pass it again, from Python."
        )
    if factor is not None and plan.setup.eval_times.timed:
        raise UserError(
            "rate_factor would give each width its own τ at a step, and this run is compared at "
            "times τ. Set finite.count_steps=True, to compare its widths at equal steps."
        )

    def rate(width: values.Width) -> float:
        assert plan.setup.step_rule.fixed is not None
        with blaming(f"rate_factor({width})"):
            multiple = float(factor(width)) if factor else 1.0
        if not 0 < multiple < math.inf:
            raise UserError(f"rate_factor({width}) is {multiple}, and must be a positive number.")
        return multiple * plan.setup.step_rule.fixed

    return rate


def _had_rate_factor(folder: Folder) -> bool:
    if not folder.holds_run():
        return False
    setup = Plan.from_config(folder.settings(), folder.rules()).setup
    rates = {header.learning_rate for header in widths.headers(setup, folder)}
    return setup.recorded and bool(rates - {setup.step_rule.fixed})


def load_data(plan: Plan, train: Pair, test: Pair | None, whole: bool = True) -> Dataset:
    """Makes a data set of the user's `(x, y)` pairs, without scaling them.

    Args:
      plan: The result of `initial_plan`.
      train: The training set. For next-token prediction it may be one stream of token ids.
      test: The same for the test set.
      whole: Whether the networks are measured on all sequences of a long text, and not a sample.
    """
    if test is None:
        raise UserError("Your networks are measured on a test set too. Pass it as test=(x, y).")
    settings, takes_tokens = plan.settings.data, token_data.detector(plan.settings, plan.rules)
    if settings.task is None and not plan.setup.recipe.objective.quadratic:
        settings = dataclasses.replace(settings, task="classification")
    data = data_lib.load(settings, train, test, takes_tokens, whole)
    if (
        settings.task is None
        and len(data.classes) == 2
        and np.asarray(train[1]).dtype.kind in "biuf"
    ):
        # Taken as classes they would become ±1, which one output would fit without a sign.
        settings = dataclasses.replace(settings, task="regression")
        data = data_lib.load(settings, train, test, takes_tokens)
    return _for_model(plan, data)


def load_source(plan: Plan, settings: config.DataSettings, whole: bool) -> Dataset:
    """Reads the data from the source that `settings` names, and scales it only if they say so.

    `plan` and `whole` are as for `load_data`.
    """
    if _lacks_test_set(settings):
        raise UserError(
            f"{settings.path} has no test set, and none can be held out of it after your networks "
            "have trained. Name the test set as data.test_path."
        )
    settings = dataclasses.replace(settings, standardize=bool(settings.standardize))
    takes_tokens = token_data.detector(plan.settings, plan.rules)
    data = data_lib.load(settings, takes_tokens=takes_tokens, whole=whole)
    return _for_model(plan, data)


def _lacks_test_set(settings: config.DataSettings) -> bool:
    """Returns whether the source is a user's file that loading would split by itself."""
    from ntk_vs_finite.data import files  # It imports pandas, which is slow.

    if settings.test_path or not settings.path:
        return False
    if settings.task == "next_token":
        return len(next_token.read(settings).streams) == 1
    return settings.name == "file" and files.read(settings).test is None


def _for_model(plan: Plan, data: Dataset) -> Dataset:
    """Logs the notes on how the data was read, and gives a text the vocabulary of the module."""
    for note in data.notes:
        log.warning(note)
    return token_data.with_module_vocabulary(plan.with_data(data).setup, data)

"""The errors of a limit that is estimated from random draws of untrained networks.

Such a limit is solved from all draws, again from each of several independent groups of them, and
once more from narrower draws. The spread of the groups gives its noise. The narrower draws give the
bias of order 1/width that remains because the draws are finite networks.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps.
"""

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite.solution import NARROWER
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective

T = TypeVar("T")
U = TypeVar("U")


class Replicates(NamedTuple, Generic[T]):
    """One result of a sampled limit, as each set of draws gives it.

    Attributes:
      whole: From all draws.
      groups: From each of at least two independent and equally large groups of those draws.
      narrower: From other draws that are `NARROWER` times narrower, if there are any.
    """

    whole: T
    groups: Sequence[T]
    narrower: T | None = None

    def map(self, function: Callable[[T], U]) -> "Replicates[U]":
        """Returns the replicates of `function` of the result."""
        narrower = None if self.narrower is None else function(self.narrower)
        return Replicates(function(self.whole), [*map(function, self.groups)], narrower)

    def flat(self) -> list[T]:
        """Returns all the results in one list."""
        return [self.whole, *self.groups, *([] if self.narrower is None else [self.narrower])]


def signed_errors(values: Replicates) -> np.ndarray:
    """Returns the independent parts of the error of a number or an array, `(groups + 2, ...)`.

    The standard error is their norm. There is one part for each group, then the bias from the
    finite number of draws, and last the bias from their finite width.
    """
    groups, count = np.array(values.groups, np.float64), len(values.groups)
    narrower = values.whole if values.narrower is None else values.narrower
    with np.errstate(invalid="ignore"):  # An infinite value has an undefined error.
        offsets = groups - values.whole  # Groups that equal the whole then have exactly no error.
        noise = (offsets - offsets.mean(0)) / math.sqrt(count * (count - 1))
        few_draws = offsets.mean(0) / (count - 1)
        finite_width = np.subtract(narrower, values.whole) / (NARROWER - 1)
    return np.concatenate([noise, [few_draws, finite_width]])


def with_errors(estimates: Estimates, scores: Replicates[Estimates]) -> Estimates:
    """Adds the limit's errors to each of the `estimates` that all the `scores` have."""

    def with_error(key: Key, value: Estimate) -> Estimate:
        if not all(key in scored for scored in scores.flat()):
            return value
        errors = signed_errors(scores.map(lambda scored: scored[key].value))
        return dataclasses.replace(value, limit=errors)

    return {key: with_error(key, value) for key, value in estimates.items()}


def between_outputs(
    objective: Objective, members: Measurement, twins: Replicates[Measurement]
) -> Estimates:
    """Returns what `distances.between_outputs` does, without the twins' own noise."""

    def on_split(split: str) -> Estimates:
        others = twins.map(lambda measurement: objective.comparable(measurement[split]))
        return {
            Key(name, split): distance(outputs, others.map(operator.itemgetter(name)))
            for name, outputs in objective.comparable(members[split]).items()
        }

    return {key: value for split in SPLITS for key, value in on_split(split).items()}


def ntk_error(members: Measurement, ntk: Replicates[np.ndarray]) -> Estimates:
    """Returns the relative distance of the members' NTKs from a sampled one, without its noise."""
    if "ntk" not in members:
        return {}
    size = math.sqrt(np.square(ntk.whole).mean())
    return {Key("ntk_error"): distance(members["ntk"], ntk.map(lambda k: k[None])) * (1 / size)}


def distance(members: np.ndarray, twins: Replicates[np.ndarray]) -> Estimate:
    """Returns the root mean square of `members − twins`, as infinitely many draws would give it.

    Noise in the twins adds its variance to the mean square, so that is subtracted. This is the mean
    of `(z − t₁)(z − t₂)` over all pairs of different groups. The result is NaN if nothing is left.

    Args:
      members: `(members, rows, columns)`.
      twins: Arrays that broadcast to that shape.
    """
    differences, errors = members - twins.whole, signed_errors(twins)
    noise = np.square(errors[: len(twins.groups)]).sum(0)
    squared = estimate.from_members((np.square(differences) - noise).mean((1, 2)))
    shared = np.array([-2 * np.mean(differences * error) for error in errors])
    return dataclasses.replace(squared, limit=shared).sqrt()

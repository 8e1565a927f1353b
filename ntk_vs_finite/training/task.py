"""Tasks: how a network's outputs on a batch become predictions, with their targets and loss.

An example is one row of the data, and a prediction is one vector of `k` outputs that the objective
compares with a target. In regression and classification each example makes one prediction. In
next-token prediction a sequence would make one at each position. Batches and hidden layers are
counted in examples, while stored outputs and their scores are counted in predictions.
"""

import abc
import dataclasses

import jax
import numpy as np

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.estimators.array import Array
from ntk_vs_finite.training.objectives import Objective


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """The rule that says which predictions an example makes. All examples make equally many.

    To add a task, implement `output_shape`, `predictions` and `split_by_prediction`. A task is a
    static argument of compiled programs, so it must be hashable.
    """

    @abc.abstractmethod
    def output_shape(self, objective: Objective, data: Dataset) -> tuple[int, ...]:
        """Returns the shape of a network's outputs for one example.

        Its last entry is the size of the network's read-out layer.
        """

    @abc.abstractmethod
    def predictions(self, outputs: Array) -> Array:
        """Turns `(examples, *output_shape)` outputs into `(examples, predictions, k)`."""

    @abc.abstractmethod
    def split_by_prediction(self, split: Split) -> Split:
        """Returns a split with one row for each prediction, which holds its target and label.

        The first example's predictions come first, in the order that `predictions` gives them.
        """

    def by_prediction(self, data: Dataset) -> Dataset:
        """Returns the data with one row for each prediction, to score stored outputs against."""
        train, test = map(self.split_by_prediction, (data.train, data.test))
        return dataclasses.replace(data, train=train, test=test)

    def targets(self, objective: Objective, data: Dataset, split: Split) -> np.ndarray:
        """Returns the objective's targets on a split of `data`, `(examples, predictions, k)`."""
        targets = objective.targets(data, self.split_by_prediction(split))
        return targets.reshape(len(split), -1, targets.shape[-1])

    def losses(self, objective: Objective, predictions: jax.Array, targets: jax.Array) -> jax.Array:
        """Computes each example's loss, `(examples,)`, from `(examples, predictions, k)` arrays.

        An objective that sums over the examples also sums over an example's predictions, and one
        that averages also averages over them.
        """
        losses = objective.losses(predictions, targets)
        return losses.sum(1) if objective.summed else losses.mean(1)


class OnePrediction(Task):
    """Regression and classification, where the outputs for an example are its one prediction."""

    def output_shape(self, objective: Objective, data: Dataset) -> tuple[int, ...]:
        return (objective.outputs(data),)

    def predictions(self, outputs: Array) -> Array:
        return outputs[:, None]

    def split_by_prediction(self, split: Split) -> Split:
        return split

"""Tasks: how a network's outputs on a batch become predictions, with their targets.

An example is one row of the data, and a prediction is one vector of `k` outputs that the objective
compares with a target. In regression and classification each example makes one prediction. In
next-token prediction a sequence makes one at each position. Batches are counted in examples, while
the loss, the stored outputs and all estimators are taken over predictions.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.data.dataset import prefixes
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators.array import Array
from ntk_vs_finite.models import token_checks
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.training.objectives import Objective


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """The rule that says which predictions an example makes. All examples make equally many.

    A task is a static argument of compiled programs, so it must be hashable.
    """

    @abc.abstractmethod
    def output_shape(self, objective: Objective, data: Dataset) -> tuple[int, ...]:
        """Returns the shape of a network's outputs for one example. The last entry is `k`."""

    @abc.abstractmethod
    def targets(self, objective: Objective, data: Dataset, split: Split) -> np.ndarray:
        """Returns the objective's targets on a split of `data`, `(examples, predictions, k)`."""

    @abc.abstractmethod
    def by_prediction(self, model: Model) -> Model:
        """Returns the same networks as functions of the points of `Dataset.by_prediction`."""

    @abc.abstractmethod
    def point(self, x: Array, which: np.ndarray) -> Array:
        """Returns the point of `Dataset.by_prediction` for one prediction of each example.

        Args:
          x: The examples' inputs, `(examples, *shape)`.
          which: The index of the wanted prediction within each example, `(examples,)`.
        """

    def predictions(self, outputs: Array) -> Array:
        """Turns `(examples, *output_shape)` outputs into `(examples, predictions, k)`."""
        return outputs.reshape(len(outputs), -1, outputs.shape[-1])

    def check_model(
        self, model: Model, widths: Sequence[values.Width], objective: Objective, data: Dataset
    ) -> None:
        """Raises UserError unless the networks of these widths can be trained on the data."""
        x, outputs = data.train.x, math.prod(self.output_shape(objective, data))
        if data.vocabulary:
            with blaming(f"model.module(width={widths[0]}) on token ids"):
                largest = len(data.vocabulary) - 1
                token_checks.check_largest_id(
                    model.unscaled_network(widths[0], outputs, 1.0), x, largest
                )
        model.check(widths, x, outputs)


class OnePrediction(Task):
    """Regression and classification, where the outputs for an example are its one prediction."""

    def output_shape(self, objective: Objective, data: Dataset) -> tuple[int, ...]:
        return (objective.outputs(data),)

    def targets(self, objective: Objective, data: Dataset, split: Split) -> np.ndarray:
        return objective.targets(data, split)[:, None]

    def by_prediction(self, model: Model) -> Model:
        return model

    def point(self, x: Array, which: np.ndarray) -> Array:
        return x


class NextToken(Task):
    """Language modelling, where each position of a sequence predicts the token that follows."""

    def output_shape(self, objective: Objective, data: Dataset) -> tuple[int, ...]:
        return data.context, len(data.vocabulary)

    def targets(self, objective: Objective, data: Dataset, split: Split) -> np.ndarray:
        return objective.token_targets(split.y, len(data.vocabulary))

    def by_prediction(self, model: Model) -> Model:
        return model.on_prefixes()

    def point(self, x: Array, which: np.ndarray) -> Array:
        return prefixes(x, which)

    def check_model(
        self, model: Model, widths: Sequence[values.Width], objective: Objective, data: Dataset
    ) -> None:
        """Also refuses a module that lacks an output for some token, or that is not causal."""
        x, size = data.train.x, len(data.vocabulary)
        what = f"model.module(width={widths[0]}) on token ids"
        with blaming(what):
            network = model.unscaled_network(widths[0], size, 1.0)
            outputs = token_checks.predicted_vocabulary(network, x)
        if outputs != size:
            raise UserError(
                f"model.module has outputs for {outputs} tokens, and {data.name} has {size}, with "
                f"ids up to {size - 1}. No id may be outside the module's vocabulary: give its "
                f"embedding and its read-out {size} rows."
            )
        super().check_model(model, widths, objective, data)
        with blaming(what):
            token_checks.check_causal(network, x, size)


def from_config(name: str | None) -> Task:
    """Returns the task for a value of `data.task`."""
    return NextToken() if name == "next_token" else OnePrediction()

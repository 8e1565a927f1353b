"""Checks the outputs and activations that a user hands over, and measures them as a network.

The checks raise ValueError, and the caller adds to its message which call or file was wrong.

The canonical order is that of `Dataset.canonical`, which sorts the examples by their contents.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import first_line
from ntk_vs_finite.importing import row_order
from ntk_vs_finite.measuring import measurement
from ntk_vs_finite.measuring.chunks import Chunk, ChunkedData, ChunkedSplit
from ntk_vs_finite.measuring.network import MeasurableNetwork, TrainedParams
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.recipe import Recipe


class NotFinite(ValueError):
    """An array holds NaN or infinity."""


class RecordedArrays(NamedTuple):
    """What is known of one network at one step, with the examples in canonical order.

    Attributes:
      train: Its predictions on the training set, `(predictions, k)`.
      test: The same on the test set.
      hidden: Each hidden layer's activations on the training set, `(examples, ...)`.
    """

    train: np.ndarray
    test: np.ndarray
    hidden: Sequence[np.ndarray] = ()


class RecordedNetwork(MeasurableNetwork):
    """A network that only looks up what was recorded of it.

    Its parameters are `RecordedArrays`, and its inputs are the indices of examples, with the test
    examples numbered after the training examples.

    Args:
      data: The data, in the order of `Dataset.canonical`.
      recipe: Its task and objective give the shape of the predictions, and their targets.
    """

    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        self._task = recipe.task
        self._output_shape = recipe.task.output_shape(recipe.objective, data)
        self._examples = len(data.train) + len(data.test)
        splits = []
        for split, first in ((data.train, 0), (data.test, len(data.train))):
            targets = recipe.task.targets(recipe.objective, data, split)
            examples = Chunk(first + np.arange(len(split)), targets, data.one_hot(split))
            splits.append(ChunkedSplit.from_examples(examples, len(split)))
        self._data = ChunkedData(*splits)

    def apply(self, params: RecordedArrays, x: np.ndarray) -> tuple[np.ndarray, Iterator]:
        predictions = np.concatenate([params.train, params.test])
        by_example = predictions.reshape(self._examples, -1, predictions.shape[1])
        # The layers are converted one at a time, and only if they are asked for.
        return by_example[x], (layer[x].astype(np.float64) for layer in params.hidden)

    def measure(
        self, initial: RecordedArrays, current: RecordedArrays, names: Collection[str]
    ) -> Measurement:
        """Takes the measurements `names` of `measurement.measure`, from step 0 and a later step."""
        with np.errstate(invalid="ignore", divide="ignore"):  # A constant layer gives NaN.
            return measurement.measure(self, TrainedParams(initial, current), self._data, names)

    def checked_predictions(self, name: str, outputs: ArrayLike, order: np.ndarray) -> np.ndarray:
        """Checks a user's outputs on one split, and returns them as `(predictions, k)`.

        Args:
          name: The argument that they were passed as.
          outputs: The outputs, with a row for each example in the user's order.
          order: The indices that put those rows in canonical order.
        """
        array, shape = checked(name, outputs, len(order)), (len(order), *self._output_shape)
        # Only axes of length 1 may differ, since other shapes of the same size could be transposed.
        if _long_axes(array.shape) != _long_axes(shape):
            raise ValueError(f"{name} has the shape {array.shape}, but the data needs {shape}.")
        predictions = self._task.predictions(array.reshape(shape)[order])
        return predictions.reshape(-1, predictions.shape[-1])


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def checked(name: str, values: ArrayLike, rows: int) -> np.ndarray:
    """Returns the argument `name` in float32 or float64, if it has `rows` rows of real numbers."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cSU":
            raise TypeError(f"it holds {array.dtype}")
        array = array.astype(np.float64 if array.dtype == np.float64 else np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is no array of real numbers: {first_line(error)}") from None
    if array.shape[:1] != (rows,) or not array.size:
        raise ValueError(
            f"{name} has the shape {array.shape}, but needs a row for each of {rows} points."
        )
    if not (finite := np.isfinite(array).reshape(rows, -1).all(1)).all():
        raise NotFinite(f"{name} has NaN or infinity, first in row {finite.argmin()}.")
    return array


def check_same_layer(layer: np.ndarray, initial: np.ndarray) -> None:
    """Checks that a hidden layer has the shape and the order of rows that it had at step 0."""
    if layer.shape != initial.shape:
        raise ValueError(
            f"a hidden layer has the shape {layer.shape}, and at step 0 had {initial.shape}."
        )
    if row_order.layer_is_permuted(layer, initial):
        raise ValueError(
            "hidden has its rows in another order than at step 0, as from a loader that shuffles. "
            "This call stored nothing. Evaluate without shuffling and add the step again, or begin "
            "again from step 0 if that was shuffled too."
        )

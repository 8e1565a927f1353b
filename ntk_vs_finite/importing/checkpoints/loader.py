"""The interface through which a checkpoint is loaded, and its use for the user's own function."""

import abc
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import first_line
from ntk_vs_finite.importing.arrays import NotFinite, RecordedArrays
from ntk_vs_finite.importing.checkpoints.errors import Misfit, Unreadable
from ntk_vs_finite.importing.checkpoints.pattern import Checkpoint
from ntk_vs_finite.importing.measurer import Measurer, OutputMeasurer, State
from ntk_vs_finite.store import files
from ntk_vs_finite.training.setup import TrainingSetup

# `predict(path, width, x)` returns the outputs, or the outputs and a list of hidden activations.
Predict = Callable[[str, int, Any], Any]


class Loaded(NamedTuple, Generic[State]):
    """One checkpoint in memory.

    Attributes:
      state: What the loader's `Measurer` takes, or None if the network's numbers are not finite.
      counter: The number of updates that the checkpoint itself has counted, if it has a counter.
    """

    state: State | None
    counter: int | None = None

    def step(self, checkpoint: Checkpoint) -> int:
        """Returns the number of updates that this network has taken.

        Checkpoints are often named by the epoch, or by a loop index that starts at 0 after the
        first update. A counter that is ahead of the name shows that, and is believed.
        """
        return max(self.counter or 0, checkpoint.number)


class Loader(Measurer[State]):
    """A measurer that can also load the states that it measures from checkpoints.

    Attributes:
      measurements: The names of what it measures. If they change, checkpoints are read again.
    """

    measurements: frozenset[str] = frozenset()

    @abc.abstractmethod
    def load(self, checkpoint: Checkpoint) -> Loaded[State]:
        """Reads one checkpoint, and changes nothing in it.

        Raises:
          Unreadable: If it is damaged or unfinished.
          Misfit: If it does not fit the config or the data.
        """


class FunctionLoader(OutputMeasurer, Loader[RecordedArrays]):
    """Loads and runs the checkpoints of any framework with the user's own function.

    Args:
      setup: How the networks were trained.
      data: The data, in the user's order.
      predict: The user's function.
      inputs: For `train` and `test`, the `x` to call it with.
    """

    def __init__(
        self, setup: TrainingSetup, data: Dataset, predict: Predict, inputs: Mapping[str, Any]
    ) -> None:
        super().__init__(setup, data)
        self._predict, self._inputs = predict, inputs

    def load(self, checkpoint: Checkpoint) -> Loaded[RecordedArrays]:
        path = checkpoint.path
        if (path / "_CHECKPOINT_METADATA").exists() and not files.is_committed(path):
            raise Unreadable("is still being written, or its save did not finish")
        train, hidden = self._call(checkpoint, "train")
        test = self._call(checkpoint, "test")[0]
        try:
            return Loaded(self.checked({"train": train, "test": test}, hidden))
        except NotFinite:
            return Loaded(None)
        except ValueError as error:
            raise Misfit(
                f"What predict returns for {path} does not fit the data: {error}"
            ) from None

    def _call(self, checkpoint: Checkpoint, split: str) -> tuple[Any, Any]:
        """Returns the outputs on one split, and the hidden layers or None."""
        try:
            result = self._predict(
                os.fspath(checkpoint.path), checkpoint.width, self._inputs[split]
            )
        except MemoryError:
            raise
        except Exception as error:  # Each framework has its own errors for a damaged file.
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise Unreadable(f"made predict fail ({cause})") from error
        return result if isinstance(result, tuple) and len(result) == 2 else (result, None)

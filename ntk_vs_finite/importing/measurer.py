"""Measures a user's network at one step, and stores the result in that network's log."""

import abc
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.importing import arrays
from ntk_vs_finite.importing.arrays import RecordedArrays, RecordedNetwork
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.models import probing
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.setup import TrainingSetup

State = TypeVar("State")


class Measurer(abc.ABC, Generic[State]):
    """Turns what is known of a network at some step, its state, into measurements.

    A state may be the network's parameters, or only its outputs. Many measurements compare it with
    the state at step 0, so a measurer also keeps that in the network's log.
    """

    @abc.abstractmethod
    def is_start(self, log: MemberLog, state: State) -> bool:
        """Returns whether a state is the one that `log` has at step 0. The log must have one."""

    @abc.abstractmethod
    def save_start(self, log: MemberLog, state: State) -> None:
        """Stores in `log` whatever later steps need of the state at step 0."""

    @abc.abstractmethod
    def measure(self, log: MemberLog, step: int, state: State) -> Measurement:
        """Measures one network, and leaves out what needs step 0 if `log` does not have that.

        Returns:
          Arrays under the names of `store.fields.MEASURED`, with no axis over the members.
        """


class OutputMeasurer(Measurer[RecordedArrays]):
    """Measures a network of any framework, from its outputs and its hidden activations.

    Args:
      setup: How the networks were trained.
      data: The data, in the user's order.
    """

    def __init__(self, setup: TrainingSetup, data: Dataset) -> None:
        self._pools_neurons = setup.pools_neurons
        self._network = RecordedNetwork(data.canonical(), setup.recipe)
        self._orders = {split: data.split(split).order() for split in SPLITS}

    def checked(
        self, outputs: Mapping[str, ArrayLike], hidden: Sequence[ArrayLike] | None
    ) -> RecordedArrays:
        """Checks a user's arrays, and returns them with their rows in the order of the logs.

        Args:
          outputs: For `train` and `test`, the outputs on all points of that split.
          hidden: Each hidden layer's activations on the training points, `(points, ...)`.

        Raises:
          ValueError: If an array does not fit the data. It is `NotFinite` for NaN and infinity.
        """
        train, test = (
            self._network.checked_predictions(split, outputs[split], self._orders[split])
            for split in SPLITS
        )
        if hidden is not None and not isinstance(hidden, list | tuple):
            raise ValueError("hidden must be a list, with an array for each layer.")
        order = self._orders["train"]
        layers = [
            arrays.checked(f"hidden[{i}]", h, len(order))[order] for i, h in enumerate(hidden or ())
        ]
        return RecordedArrays(train, test, layers)

    def is_start(self, log: MemberLog, state: RecordedArrays) -> bool:
        stored = log.read(0)
        if not probing.close(state.train, stored["train"]):
            return False
        if not state.hidden or "feature_size" not in stored:
            return True
        return len(state.hidden) == len(stored["feature_size"]) and all(
            map(probing.close, state.hidden, log.first_layers())
        )

    def save_start(self, log: MemberLog, state: RecordedArrays) -> None:
        if state.hidden:
            log.write_first_layers(list(state.hidden))

    def measure(self, log: MemberLog, step: int, state: RecordedArrays) -> Measurement:
        """Also raises ValueError if the hidden layers do not fit those of step 0."""
        initial = _initial_arrays(log, state) if step else state
        names = ["outputs"]
        if state.hidden:
            names += ["gibbs", "kernel_alignment", *(["movement"] if initial.hidden else [])]
            names += ["neuron_sample"] if self._pools_neurons else []
        measured = self._network.measure(initial, state, names)
        for name in ("output_move", "move_to_targets"):  # They follow from the stored outputs.
            measured.pop(name, None)
        return measured


def _initial_arrays(log: MemberLog, current: RecordedArrays) -> RecordedArrays:
    """Reads a network's step 0. It has hidden layers only if both steps were given them."""
    stored: Mapping[str, np.ndarray] = log.read(0) if log.has(0) else {}
    if not current.hidden or "feature_size" not in stored:
        return current._replace(hidden=())
    if (count := len(stored["feature_size"])) != len(current.hidden):
        raise ValueError(f"hidden has {len(current.hidden)} layers, and at step 0 had {count}.")
    initial_layers = list(log.first_layers())
    for layer, initial in zip(current.hidden, initial_layers, strict=True):
        arrays.check_same_layer(layer, initial)
    return RecordedArrays(stored["train"], stored["test"], initial_layers)

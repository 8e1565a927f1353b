"""The interface of an optimiser, which real networks, their limits and the schedule all use."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np
import optax

from ntk_vs_finite import config

Scalar = float | jax.Array


class InitContext(NamedTuple):
    """What an optimiser that draws random numbers is told about the network that it will train.

    Attributes:
      keys: Two random keys that belong to this network alone.
      train_size: The number of training points.
      test_size: The number of test points.
    """

    keys: Sequence[jax.Array]
    train_size: int
    test_size: int


class SinglePoints(NamedTuple):
    """Gives an optimiser the gradients of single data points, which Langevin's bounds need.

    Attributes:
      gradient: `gradient(split, row)` is the gradient of the loss of that row of the `train` or
        `test` split, at the parameters before the update.
      train_size: The number of training points.
    """

    gradient: Callable[[str, jax.Array], optax.Updates]
    train_size: int


class Loss(NamedTuple):
    """The objective, under the argument names that Optax's line searches expect.

    Attributes:
      value: The objective before the update.
      value_fn: Computes the objective at any parameters.
    """

    value: jax.Array
    value_fn: Callable[[optax.Params], jax.Array]


class Update(NamedTuple):
    """What an optimiser is given for one update, besides the gradients.

    Attributes:
      rate: The learning rate.
      momentum: The factor on the previous velocity. Only `Flow` takes it from here.
      points: The gradients of single points. It is None in a limit, which has no parameters.
      loss: The objective. It is None in a limit too.
    """

    rate: Scalar
    momentum: Scalar = 0.0
    points: SinglePoints | None = None
    loss: Loss | None = None


class OptimizerTraits(NamedTuple):
    """The properties of a user's optimiser that `introspection.traits` finds by running it.

    Attributes:
      linear: Whether it applies the same linear rule to every parameter's gradients.
      memoryless: Whether each update is a multiple of the current gradient.
      entrywise: Whether it is not linear, but each entry's updates depend only on that entry's
        gradients. Weight decay and clipping by a norm each rule that out.
    """

    linear: bool = False
    memoryless: bool = False
    entrywise: bool = False


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """An Optax transformation, with what is needed to choose its steps and to check them.

    To add one, subclass it and add it to `OPTIMIZERS`. Instances are hashable, since compiled
    programs depend on them.

    Attributes:
      averaged: Whether it takes the mean of the points' losses, even if the objective is their sum.
      decoupled: Whether weight decay shrinks the parameters directly, as in AdamW, and is not added
        to the gradient.
      needs_time: Whether it works only in a run that is measured at times τ.
      needs_whole_set: Why it cannot train on minibatches, as a clause. It is empty if it can.
      noisy: Whether it adds noise of its own, of the same size for every parameter.
      has_user_code: Whether it is the user's code, which can change from one command to the next.
    """

    averaged: ClassVar[bool] = False
    decoupled: ClassVar[bool] = False
    needs_time: ClassVar[bool] = False
    needs_whole_set: ClassVar[str] = ""
    noisy: ClassVar[bool] = False
    has_user_code: ClassVar[bool] = False

    @classmethod
    def from_config(cls, settings: config.FiniteSettings) -> Self:
        """Builds the optimiser with its hyperparameters from the config's `finite` section."""
        return cls()

    @abc.abstractmethod
    def transformation(self, update: Update) -> optax.GradientTransformation:
        """Returns the Optax transformation for one update.

        Its state must have the same structure for every update.
        """

    def init(self, params: optax.Params, context: InitContext | None = None) -> optax.OptState:
        """Returns the state before the first update. Only a `noisy` optimiser needs `context`."""
        return self.transformation(Update(0.0)).init(params)

    def apply(
        self, update: Update, grads: optax.Updates, state: optax.OptState, params: optax.Params
    ) -> tuple[optax.Updates, optax.OptState]:
        """Takes one update.

        Args:
          update: This update's entry of the schedule.
          grads: The gradient of the objective, in the structure of `params`.
          state: The result of `init` or of the previous `apply`.
          params: The current parameters.

        Returns:
          What to add to the parameters, and the next state.
        """
        return self.transformation(update).update(grads, state, params)

    def with_rate(self, rate: float) -> Self:
        """Returns the optimiser for a width whose learning rate is `rate`.

        The built-in optimisers take their rate from each `Update`, and return themselves. A user's
        may take it from either place, so each `Update` must have this rate too.
        """
        return self

    def ignores_rate(self) -> bool:
        """Returns whether it is known to take the same steps whatever the learning rate."""
        return False

    def resolved(self, traits: OptimizerTraits) -> Self:
        """Returns the optimiser with the traits that were found by running it.

        The built-in optimisers know their own traits, and return themselves.
        """
        return self

    def missing_code(self) -> str | None:
        """Returns a message that asks for the user's code if that is missing, or else None."""
        return None

    @property
    def linear(self) -> bool:
        """Whether it applies the same linear rule to every parameter's gradients.

        Only then does a fixed kernel describe how it trains an infinitely wide network.
        """
        return False

    @property
    def entrywise(self) -> bool:
        """Whether it is not linear, but each entry's updates depend only on its own gradients.

        Its infinite-width limit can then be simulated from a sample of neurons, as Adam's is.
        """
        return False

    @property
    def memoryless(self) -> bool:
        """Whether each update is a multiple of the current gradient, as in plain descent."""
        return False

    @property
    def default_rate(self) -> float | None:
        """The learning rate if the config sets none, or None to derive it from the curvature."""
        return None

    @property
    def stability(self) -> float:
        """The largest product of learning rate and curvature at which its steps are stable."""
        return 2.0

    @property
    def friction(self) -> float:
        """The learning rate divided by the time τ that a step covers: `1 − β` under momentum."""
        return 1.0

    @property
    def checks_curvature(self) -> bool:
        """Whether training checks the curvature, and stops a width that passes `max_curvature`."""
        return False

    @property
    def monotone(self) -> bool:
        """Whether stable steps on the whole training set never raise the objective."""
        return False

    def max_curvature(self, rate: float) -> float:
        """Returns the largest stable curvature at this learning rate, or infinity if unchecked."""
        return self.stability / rate if self.checks_curvature else math.inf

    def totals(self, state: optax.OptState) -> dict[str, jax.Array]:
        """Returns the running sums in `state` that are saved with each measurement, by name."""
        return {}


class RepeatedStep(NamedTuple):
    """One step, which may consist of several updates, to be taken several times in a row.

    Attributes:
      rates: The learning rate of each of the step's updates, `(stages,)`.
      momentum: The momentum of each, `(stages,)`.
      repeats: How often the step is taken.
    """

    rates: np.ndarray
    momentum: np.ndarray
    repeats: int


class Descent(Optimizer):
    """An optimiser that follows gradient flow as its steps get short, and so has a time τ.

    Attributes:
      fewer_steps: The advice to give when a run would take too many steps.
    """

    fewer_steps: ClassVar[str] = (
        "Lower finite.max_tau. With full batches and no BatchNorm or Dropout, a run with "
        "finite.optimizer=flow needs far fewer."
    )

    linear = checks_curvature = True

    def steps_between(self, start: float, end: float, rate: float) -> Iterator[RepeatedStep]:
        """Yields steps from τ = `start` to exactly τ = `end`.

        They are stable at every curvature at which a plain step of learning rate `rate` is.
        """
        repeats = math.ceil((end - start) / (rate / self.friction) * (1 - 1e-12))
        yield RepeatedStep(
            np.array([(end - start) / repeats * self.friction]), np.zeros(1), repeats
        )

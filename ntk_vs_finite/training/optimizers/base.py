"""What training, the schedule and the limit may ask of an optimiser."""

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
    """What a random optimiser may use of the member that it is to train."""

    keys: Sequence[jax.Array]  # Two.
    train_size: int
    test_size: int


class SinglePoints(NamedTuple):
    """`gradient(split, row)` is that of one point's loss, at the parameters before the update."""

    gradient: Callable[[str, jax.Array], optax.Updates]
    train_size: int


class Loss(NamedTuple):
    """The objective before an update, and at any parameters, under the names that Optax expects."""

    value: jax.Array
    value_fn: Callable[[optax.Params], jax.Array]


class Update(NamedTuple):
    """One entry of a `Schedule`. Only a finite network has `points` and `loss`."""

    rate: Scalar
    momentum: Scalar = 0.0
    points: SinglePoints | None = None
    loss: Loss | None = None


class OptimizerTraits(NamedTuple):
    """What only a trial can tell of a user's optimiser. `Optimizer` describes both properties."""

    linear: bool = False
    memoryless: bool = False


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """An Optax transformation, with what must be known to choose and to trust its steps.

    Attributes:
      averaged: Whether it wants the mean loss, even of an objective that is a sum.
      decoupled: Whether weight decay acts beside it, and not through the gradient.
      needs_time: Whether it works only in a run that is measured at times τ.
      needs_whole_set: Why it cannot train in batches, if so.
      noisy: Whether it adds noise of its own, of one size for every parameter.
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
        return cls()

    @abc.abstractmethod
    def transformation(self, update: Update) -> optax.GradientTransformation:
        """That update's. Its state must have the same form for all updates."""

    def init(self, params: optax.Params, start: InitContext | None = None) -> optax.OptState:
        return self.transformation(Update(0.0)).init(params)

    def apply(
        self, update: Update, grads: optax.Updates, state: optax.OptState, params: optax.Params
    ) -> tuple[optax.Updates, optax.OptState]:
        """What to add to the parameters, and the next state."""
        return self.transformation(update).update(grads, state, params)

    def with_rate(self, rate: float) -> Self:
        """Once the learning rate is settled. Most take theirs from each `Update` instead."""
        return self

    def resolved(self, traits: OptimizerTraits) -> Self:
        """Once it has been tried. Most know by themselves whether they are linear."""
        return self

    def missing_code(self) -> str | None:
        """What to tell the user if its code is not at hand."""
        return None

    @property
    def linear(self) -> bool:
        """Whether it applies one linear rule to every coordinate's gradients, and so has twins."""
        return False

    @property
    def memoryless(self) -> bool:
        """Whether each update is a multiple of the current gradient, as in plain descent."""
        return False

    @property
    def default_rate(self) -> float | None:
        """Its learning rate if the config sets none. None to let the headroom set it."""
        return None

    @property
    def stability(self) -> float:
        """The largest stable product of learning rate and curvature."""
        return 2.0

    @property
    def friction(self) -> float:
        """A step's learning rate over the time that it covers."""
        return 1.0

    @property
    def checks_curvature(self) -> bool:
        """Whether a curvature past that makes training unsound."""
        return False

    @property
    def monotone(self) -> bool:
        """Whether stable steps on the whole training set never raise the objective."""
        return False

    def max_curvature(self, rate: float) -> float:
        """The curvature to watch for."""
        return self.stability / rate if self.checks_curvature else math.inf

    def totals(self, state: optax.OptState) -> dict[str, jax.Array]:
        """What it adds to each measurement."""
        return {}


class RepeatedStep(NamedTuple):
    """A step of one or more updates, `(stages,)` each, to be taken several times."""

    rates: np.ndarray
    momentum: np.ndarray
    repeats: int


class Descent(Optimizer):
    """An optimiser that follows gradient flow as its steps get short, and so has a time τ."""

    fewer_steps: ClassVar[str] = (
        "Lower finite.max_tau, or set finite.optimizer=flow, which needs far fewer."
    )

    linear = checks_curvature = True

    def steps_between(self, start: float, end: float, rate: float) -> Iterator[RepeatedStep]:
        """The steps from τ = `start` exactly to `end`, each as stable as one of that rate."""
        repeats = math.ceil((end - start) / (rate / self.friction) * (1 - 1e-12))
        yield RepeatedStep(
            np.array([(end - start) / repeats * self.friction]), np.zeros(1), repeats
        )

"""A user's Optax optimiser, given as a function that is called with `learning_rate=…`."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.config import user_code, values
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.models.user import nested_params
from ntk_vs_finite.training.optimizers import rate_use
from ntk_vs_finite.training.optimizers.base import InitContext, Optimizer, OptimizerTraits, Update

_USE = "It must be a function like optax.lion, or `lambda learning_rate: optax.sgd(schedule)`."
_ADAPTIVE_RATE = 1e-3


@dataclasses.dataclass(frozen=True)
class UserOptimizer(Optimizer):
    """Wraps the user's function that builds an Optax optimiser.

    The state is kept as a list of plain arrays, which a checkpoint can hold whatever classes Optax
    uses for it.

    Attributes:
      name: The name by which messages and the run's folder know the function.
      function: The function, or None in a run that was loaded from its folder without it.
      linear: See `OptimizerTraits`. It is set by `resolved`.
      memoryless: See `OptimizerTraits`. It is set by `resolved`.
      entrywise: See `OptimizerTraits`. It is set by `resolved`.
      rate: The Python number that `function` is called with. If it is None, `function` is called
        with each update's own rate, so that one compiled program serves every rate.
      nests_params: Whether it sees an NNX module's parameters as nested dicts. It does not in a run
        that an earlier release began.
    """

    name: str
    function: Callable[..., optax.GradientTransformation] | None
    linear: bool = False
    memoryless: bool = False
    entrywise: bool = False
    rate: float | None = _ADAPTIVE_RATE
    nests_params: bool = True

    has_user_code = True

    @classmethod
    def named(cls, setting: values.Code | str) -> Self:
        """Builds it from the value of `finite.optimizer`: a function, or a name like `optax.lion`.

        Raises:
          UserError: If Optax has no function of that name.
        """
        if isinstance(setting, values.Code):
            return cls(setting.name, setting.function and user_code.current(setting.function))
        if not callable(function := getattr(optax, setting.removeprefix("optax."), None)):
            raise UserError(
                f"finite.optimizer: there is no {setting}. Name one of Optax's functions, such as "
                "optax.lion."
            )
        return cls(setting, function)

    @property
    def default_rate(self) -> float | None:
        return None if self.linear else _ADAPTIVE_RATE

    def missing_code(self) -> str | None:
        if self.function is not None:
            return None
        return (
            f"This run trains with your own optimiser, {self.name}, whose code its folder does not "
            "hold. Give it again: with --config, or as `optimizer` to `load`."
        )

    def resolved(self, traits: OptimizerTraits) -> Self:
        return dataclasses.replace(self, **traits._asdict())

    def with_rate(self, rate: float) -> Self:
        traced = self.function is not None and rate_use.can_be_traced(self.function)
        return dataclasses.replace(self, rate=None if traced else rate)

    def ignores_rate(self) -> bool:
        return self.function is not None and rate_use.is_ignored(self.function)

    def transformation(self, update: Update) -> optax.GradientTransformationExtraArgs:
        if self.function is None:
            raise UserError(self.missing_code())
        shown = "…" if self.rate is None else f"{self.rate:g}"
        with blaming(f"finite.optimizer, called as {self.name}(learning_rate={shown}),"):
            built = self.function(learning_rate=update.rate if self.rate is None else self.rate)
        if isinstance(built, optax.MultiSteps):
            built = built.gradient_transformation()
        if not isinstance(built, optax.GradientTransformation):
            kind = type(built).__name__
            raise UserError(f"finite.optimizer gives a {kind}, not an Optax transformation. {_USE}")
        wrap = nested_params.on_nested if self.nests_params else optax.with_extra_args_support
        return wrap(built)

    def init(self, params: optax.Params, context: InitContext | None = None) -> list[jax.Array]:
        state = self.transformation(Update(_ADAPTIVE_RATE)).init(params)
        return [_raw(leaf) for leaf in jax.tree.leaves(state)]

    def apply(
        self, update: Update, grads: optax.Updates, state: list[jax.Array], params: optax.Params
    ) -> tuple[optax.Updates, list[jax.Array]]:
        transformation = self.transformation(update)
        shapes, tree = jax.tree.flatten(jax.eval_shape(transformation.init, params))
        leaves = (
            jax.random.wrap_key_data(leaf) if _is_key(shape) else leaf
            for leaf, shape in zip(state, shapes, strict=True)
        )
        extra = update.loss._asdict() | {"grad": grads} if update.loss else {}
        with blaming(f"finite.optimizer, {self.name}, in an update,"):
            updates, new_state = transformation.update(
                grads, jax.tree.unflatten(tree, leaves), params, **extra
            )
        pairs = zip(jax.tree.leaves(new_state), state, strict=True)
        return updates, [_raw(new).astype(old.dtype) for new, old in pairs]


def _is_key(array: jax.Array | jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _raw(leaf: jax.Array) -> jax.Array:
    """Returns a leaf of the state as a plain array, with a random key as its raw data."""
    array = jnp.asarray(leaf)
    return jax.random.key_data(array) if _is_key(array) else array

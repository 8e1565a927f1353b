"""Finds out how a user's function for an Optax optimiser uses its argument `learning_rate`.

Both tests run the optimiser on one small made-up layer. An optimiser that needs the names or the
shapes of the real network's tensors fails on that layer, and each test then gives its safe answer.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

Builder = Callable[..., optax.GradientTransformation]

_RATE, _OTHER_RATE = 2.0**-4, 2.0**-7
_STEPS = 3


@functools.lru_cache(maxsize=64)
def can_be_traced(function: Builder) -> bool:
    """Returns whether each update may be given its rate as an array of a compiled program.

    One program then serves every rate. It is false if the function branches on the rate, as
    `optax.warmup_cosine_decay_schedule` does, or if it keeps the rate in the optimiser's state, as
    `optax.inject_hyperparams` does.
    """

    def both_ways(rate: jax.Array) -> tuple[object, object]:
        return _few_steps(function, _OTHER_RATE, rate), _few_steps(function, _RATE, _RATE)

    try:
        traced, constant = map(jax.tree.leaves, jax.jit(both_ways)(np.float32(_RATE)))
        return all(np.allclose(a, b, 1e-5, 0) for a, b in zip(traced, constant, strict=True))
    except Exception:  # The user's code may raise anything when it is given a traced value.
        return False


def is_ignored(function: Builder) -> bool:
    """Returns whether the optimiser is certain to do the same at every rate."""

    def program(rate: float) -> tuple[str, list[list[float]]]:
        traced = jax.make_jaxpr(lambda: _few_steps(function, rate, rate))()
        return str(traced), [np.ravel(constant).tolist() for constant in traced.consts]

    try:
        return program(_RATE) == program(_OTHER_RATE)
    except Exception:  # The run itself reports a fault in the user's code.
        return False


def _few_steps(function: Builder, init_rate: float, rate: float | jax.Array) -> object:
    """Returns the parameters and the state after a few updates at `rate`."""

    def built(rate: float | jax.Array) -> optax.GradientTransformationExtraArgs:
        optimizer = function(learning_rate=rate)
        if isinstance(optimizer, optax.MultiSteps):
            optimizer = optimizer.gradient_transformation()
        return optax.with_extra_args_support(optimizer)

    def step(_: int, carry: tuple[optax.Params, optax.OptState]) -> object:
        params, state = carry
        updates, state = built(rate).update(params, state, params, value=jnp.ones(()))
        return optax.apply_updates(params, updates), state

    params = {"kernel": jnp.arange(1.0, 7.0).reshape(2, 3), "bias": jnp.ones(3)}
    return jax.lax.fori_loop(0, _STEPS, step, (params, built(init_rate).init(params)))

"""Rewrites a JAX program so that its `atan2` is plain arithmetic.

ReLU's kernel takes one `atan2` for each entry and layer. On a CPU, XLA calls the C library for them
one at a time, which costs more than all the rest together. A polynomial is vectorised instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

# Terms of the power series. For arguments up to tan(π/8), the next is below 2e-17 of the sum.
_TERMS = 20
_CALLS = {core.primitives.jit_p: "jaxpr", core.primitives.custom_jvp_call_p: "call_jaxpr"}


def atan2(y: jax.Array, x: jax.Array) -> jax.Array:
    """Returns `jnp.arctan2(y, x)` for finite arguments, to a few units in the last place."""
    low, high = jnp.minimum(abs(x), abs(y)), jnp.maximum(abs(x), abs(y))
    from_diagonal = low > math.tan(math.pi / 8) * high  # The angle is then measured from π/4.
    t = jnp.where(from_diagonal, low - high, low) / jnp.where(
        from_diagonal, low + high, jnp.where(high > 0, high, 1)
    )
    series = jnp.zeros_like(t)
    for n in reversed(range(_TERMS)):
        series = 1 / (2 * n + 1) - t * t * series
    angle = t * series + jnp.where(from_diagonal, math.pi / 4, 0)
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - angle, angle), y)


def vectorised(function: Callable[..., Sequence[jax.Array]], *arguments: Any) -> list[jax.Array]:
    """Evaluates `function(*arguments)` with each `atan2` replaced. Call it inside `jax.jit`."""
    return _run(jax.make_jaxpr(function)(*arguments), jax.tree.leaves(arguments))


def _run(program: core.ClosedJaxpr, arguments: Sequence[jax.Array]) -> list[jax.Array]:
    """Interprets the program one primitive at a time, and enters the functions that it calls."""
    jaxpr = program.jaxpr
    environment = dict(
        zip((*jaxpr.constvars, *jaxpr.invars), (*program.consts, *arguments), strict=True)
    )

    def read(variables: Sequence[Any]) -> list[jax.Array]:
        return [v.val if isinstance(v, core.Literal) else environment[v] for v in variables]

    for equation in jaxpr.eqns:
        primitive, inputs = equation.primitive, read(equation.invars)
        if primitive is core.primitives.atan2_p:
            outputs = [atan2(*inputs)]
        elif primitive in _CALLS:
            outputs = _run(equation.params[_CALLS[primitive]], inputs)
        else:
            result = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
            outputs = result if primitive.multiple_results else [result]
        environment.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)

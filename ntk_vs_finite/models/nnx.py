"""A Flax NNX module behind the interface of a Linen one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx

from ntk_vs_finite import values

Factory = Callable[..., Any]

_KEPT = {
    "params": nnx.Param,
    "batch_stats": nnx.Not(nnx.Any(nnx.Param, nnx.RngState, nnx.Intermediate)),
}


class FromNnx(nn.Module):
    """`factory(width=…, rngs=…)`. Each variable is named by its path, as in `first/kernel`.

    The module is built anew in each call, and then given the variables' values. Compilation drops
    the draws that go unused, and its dropout takes the call's key.
    """

    factory: Factory
    width: values.Width

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        random = train or self.is_initializing()
        key = self.make_rng("params") if random else jax.random.key(0)
        module = _build(self.factory, self.width, key)
        for collection, name, variable in _variables(module):
            saved = self.variable(collection, name, variable.get_value)
            variable.set_value(saved.value)

        z, sown = _call(module, x, key, train)
        for collection, name, variable in _variables(module):
            if train and collection != "params":
                self.put_variable(collection, name, variable.get_value())
        for i in _order_of_sowing(self.factory, self.width, x.shape[1:]):
            self.sow("intermediates", "hidden", sown[i])
        return z


def _build(factory: Factory, width: values.Width, key: jax.Array) -> nnx.Module:
    return factory(width=width, rngs=nnx.Rngs(key))


def _variables(module: nnx.Module) -> list[tuple[str, str, nnx.Variable]]:
    found = []
    for collection, wanted in _KEPT.items():
        for path, variable in nnx.to_flat_state(nnx.state(module, wanted)):
            name = "/".join(map(str, path))
            if not isinstance(variable, nnx.Variable):
                raise TypeError(f"its array {name} must be held in an nnx.Variable")
            found.append((collection, name, variable))
    return found


def _call(module: Any, x: jax.Array, key: jax.Array, train: bool) -> tuple[jax.Array, list[Any]]:
    """The outputs, and whatever was sown."""
    (module.train if train else module.eval)()
    offered = {"train": train, "rngs": nnx.Rngs(jax.random.fold_in(key, 1))}
    taken = inspect.signature(module.__call__).parameters
    keywords = {name: value for name, value in offered.items() if name in taken}
    z, sown = nnx.capture(module, nnx.Intermediate)(x, **keywords)
    return z, jax.tree.leaves(sown)


@functools.lru_cache(maxsize=64)
def _order_of_sowing(factory: Factory, width: values.Width, shape: tuple[int, ...]) -> list[int]:
    """NNX files sown values by name. The traced program shows which was computed first."""

    def sown(x: jax.Array, key: jax.Array) -> list[jax.Array]:
        return _call(_build(factory, width, key), x, key, train=False)[1]

    jaxpr = jax.make_jaxpr(sown)(
        jax.ShapeDtypeStruct((2, *shape), "float32"), jax.random.key(0)
    ).jaxpr
    made = {id(result): i for i, step in enumerate(jaxpr.eqns) for result in step.outvars}
    return sorted(range(len(jaxpr.outvars)), key=lambda i: made.get(id(jaxpr.outvars[i]), -1))

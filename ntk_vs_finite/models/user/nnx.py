"""An adapter that lets the rest of the package treat a Flax NNX module as a Linen one.

Import this file only once a module is known to be NNX, so that Linen users never depend on it.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx

from ntk_vs_finite.config import values
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.user import calls, modes

Factory = Callable[..., Any]

# Which NNX variables go into each Linen collection. Random state and sown values go into none.
_COLLECTIONS = {
    "params": nnx.Param,
    "batch_stats": nnx.Not(nnx.Any(nnx.Param, nnx.RngState, nnx.Intermediate)),
}


class NnxAsLinen(nn.Module):
    """A Linen module that holds the variables of an NNX module, and calls it.

    Each call builds the NNX module afresh, and overwrites its variables with the Linen ones. These
    are named by their path, as in `first/kernel`. The unused initial draws cost nothing, because
    compilation removes them. Dropout takes its randomness from the key of the call.

    Attributes:
      factory: Builds the NNX module, as `factory(width=…, rngs=…)`.
      width: The width to give it.
      any_mode: Whether every argument that `modes` knows is set, and not only `train`.
    """

    factory: Factory
    width: values.Width
    any_mode: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        needs_key = train or self.is_initializing()
        key = self.make_rng("params") if needs_key else jax.random.key(0)
        module = _build(self.factory, self.width, key)
        for collection, name, variable in _variables(module):
            saved = self.variable(collection, name, variable.get_value)
            variable.set_value(saved.value)

        if (log := calls.ACTIVE_LOG.get()) is not None:
            _log_calls_of_submodules(module, log)
        z, sown = _call(module, x, key, train, self.any_mode)
        for collection, name, variable in _variables(module):
            if train and collection != "params":
                self.put_variable(collection, name, variable.get_value())
        for i in _order_of_sowing(self.factory, self.width, forward.abstract_batch(x, 2)):
            self.sow("intermediates", "hidden", sown[i])
        return z


def _build(factory: Factory, width: values.Width, key: jax.Array) -> nnx.Module:
    return factory(width=width, rngs=nnx.Rngs(key))


def _variables(module: nnx.Module) -> list[tuple[str, str, nnx.Variable]]:
    """Lists the module's variables, each with its Linen collection and name."""
    variables = []
    for collection, nnx_filter in _COLLECTIONS.items():
        for path, variable in nnx.to_flat_state(nnx.state(module, nnx_filter)):
            name = "/".join(map(str, path))
            if not isinstance(variable, nnx.Variable):
                raise TypeError(f"its array {name} must be held in an nnx.Variable")
            variables.append((collection, name, variable))
    return variables


def _call(
    module: Any, x: jax.Array, key: jax.Array, train: bool, any_mode: bool = True
) -> tuple[jax.Array, list[Any]]:
    """Calls the module in the given mode, and returns its outputs and the arrays that it sowed."""
    (module.train if train else module.eval)()
    offered = {"train": train, "rngs": nnx.Rngs(jax.random.fold_in(key, 1))}
    offered |= modes.mode_arguments(module, train) if any_mode else {}
    arguments = inspect.signature(module.__call__).parameters
    keywords = {name: value for name, value in offered.items() if name in arguments}
    z, sown = nnx.capture(module, nnx.Intermediate)(x, **keywords)
    return z, jax.tree.leaves(sown)


def _log_calls_of_submodules(module: nnx.Module, log: calls.CallLog) -> None:
    """Makes the submodules of this one instance write their calls to `log`, the active one."""
    for path, submodule in list(nnx.iter_modules(module)):
        if path and callable(submodule) and not isinstance(submodule, nnx.Sequential):
            log.nnx_paths[id(submodule)] = "/".join(map(str, path))
            object.__setattr__(submodule, "__class__", _logging_subclass(type(submodule)))


@functools.cache
def _logging_subclass(base: Any) -> type:
    """Returns a subclass that logs its calls. The class itself is shared, so it is left alone."""

    @functools.wraps(base.__call__)
    def call(self: nnx.Module, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(base.__call__, self, *args, **kwargs)
        if (log := calls.ACTIVE_LOG.get()) is None:
            return run()
        has_params = any(isinstance(node, nnx.Param) for _, node in nnx.iter_graph(self))
        name = log.nnx_paths.get(id(self), base.__name__)  # A transformation makes copies.
        return log.record(id(self), name, has_params, (args, kwargs), run)

    return type(base)(base.__name__, (base,), {"__call__": call}, pytree=base._pytree__is_pytree)


@functools.lru_cache(maxsize=64)
def _order_of_sowing(
    factory: Factory, width: values.Width, batch: jax.ShapeDtypeStruct
) -> list[int]:
    """Returns the indices that sort the arrays which `_call` returns by when they were computed.

    NNX orders sown values by name, so their true order is read from the traced program.
    """

    def sown(x: jax.Array, key: jax.Array) -> list[jax.Array]:
        return _call(_build(factory, width, key), x, key, train=False)[1]

    jaxpr = jax.make_jaxpr(sown)(batch, jax.random.key(0)).jaxpr
    position = {id(var): i for i, equation in enumerate(jaxpr.eqns) for var in equation.outvars}
    return sorted(range(len(jaxpr.outvars)), key=lambda i: position.get(id(jaxpr.outvars[i]), -1))

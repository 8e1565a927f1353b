"""Finds the hidden layers of a user's module that marks none with `sow`.

A hidden layer is then a distinct array that enters a submodule with parameters, which in a plain
MLP or CNN is an activation after its nonlinearity. Only floating-point arrays count, with a row for
each point and a size that grows with the width. They are taken from the shallowest level of
submodules that has any. If no level has, the submodules' outputs are taken by the same rule.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.user import calls, modes

# The two traces that are compared differ in their batch too, so that no other axis passes for it.
_BATCH, _OTHER_BATCH = 7, 11


class _Site(NamedTuple):
    """Where an array appears in a forward pass: one input or output of one call of a submodule."""

    is_output: bool
    level: int
    call: tuple[str, int]
    leaf: int

    def __str__(self) -> str:
        (path, count), side = self.call, "output" if self.is_output else "input"
        which = f"{side} {self.leaf + 1}" if self.leaf else f"the {side}"
        return f"{which} of {path}" + (f" in its call {count}" if count > 1 else "")


@dataclasses.dataclass(frozen=True)
class _Modules:
    """A user's module at one width, and at nearby widths that show which of its arrays grow.

    They are built in advance, because Flax would adopt a module that is built during a call.
    """

    factory: Callable[..., object]
    width: values.Width
    module: nn.Module = dataclasses.field(compare=False)
    others: tuple[nn.Module, ...] = dataclasses.field(compare=False)


class WithHiddenLayers(nn.Module):
    """Runs a user's module, and sows its hidden layers if it sows none itself.

    The module runs in this one's own scope, so its variables keep their names and initial values.
    """

    modules: _Modules

    def __call__(self, x: jax.Array) -> jax.Array:
        return self._run(x)

    @nn.nowrap
    def _run(self, x: jax.Array, **mode: bool) -> jax.Array:
        assert self.scope is not None
        module = self.modules.module.copy(parent=self.scope, name=self.modules.module.name)
        is_measured = self.is_mutable_collection("intermediates") and not mode.get("train")
        if not is_measured or not (sites := _hidden_sites(self.modules, *_batches(x))):
            return module(x, **mode)
        with calls.recording() as log:
            z = module(x, **mode)
        arrays = _arrays_by_site(log)
        # `sow` would clash with a submodule that the user has named `hidden`.
        layers = {"hidden": tuple(arrays[site] for site in sites)}
        self.put_variable("intermediates", "<inferred>", layers)
        return z


class _WithHiddenLayersAndModes(WithHiddenLayers):
    """The same for a module whose `__call__` takes `train`."""

    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        return self._run(x, train=train)


def with_hidden_layers(
    build: Callable[[values.Width], nn.Module], factory: Callable[..., object], width: values.Width
) -> nn.Module:
    """Builds a user's module so that `forward.apply_eval` returns its hidden layers.

    Args:
      build: Builds the user's module, as a Linen one, at any width.
      factory: The user's code behind `build`, under which the choice of layers is cached.
      width: The width to build.

    Returns:
      A network with the variables and the outputs of `build(width)`, which `as_written` recovers.
    """
    module, others = build(width), []
    for other in (jax.tree.map(lambda n: 2 * n, width), jax.tree.map(lambda n: n // 2 or 1, width)):
        with contextlib.suppress(Exception):  # The user's code need not accept every width.
            others.append(build(other))
    kind = _WithHiddenLayersAndModes if forward.takes_train_argument(module) else WithHiddenLayers
    return kind(_Modules(factory, width, module, tuple(others)))


def as_written(network: nn.Module) -> nn.Module:
    """Returns the user's module inside a result of `with_hidden_layers`, or else `network`."""
    module = network.modules.module if isinstance(network, WithHiddenLayers) else network
    return modes.as_written(module)


def describe(network: nn.Module, x: np.ndarray) -> list[str]:
    """Says which array each hidden layer is, as in "the input of Dense_1".

    Args:
      network: A user's module. The list is empty unless `with_hidden_layers` has built it and has
        chosen its layers.
      x: Any batch of its inputs.
    """
    if not isinstance(network, WithHiddenLayers):
        return []
    return [str(site) for site in _hidden_sites(network.modules, *_batches(x))]


def _batches(x: np.ndarray | jax.Array) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
    return forward.abstract_batch(x, _BATCH), forward.abstract_batch(x, _OTHER_BATCH)


@functools.lru_cache(maxsize=256)
def _hidden_sites(
    modules: _Modules, batch: jax.ShapeDtypeStruct, other_batch: jax.ShapeDtypeStruct
) -> tuple[_Site, ...]:
    """Returns where the hidden layers are, in the order of the call, or nothing if any is sown."""
    sows, sizes = _trace(modules.module, batch)
    if sows:
        return ()
    other_sizes: dict[_Site, int] = {}
    for other in modules.others:
        with contextlib.suppress(Exception):
            other_sizes = _trace(other, other_batch)[1]
            break
    growing = [site for site, size in sizes.items() if other_sizes.get(site, size) != size]
    first = min(((site.is_output, site.level) for site in growing), default=None)
    return tuple(site for site in growing if (site.is_output, site.level) == first)


def _trace(module: nn.Module, batch: jax.ShapeDtypeStruct) -> tuple[bool, dict[_Site, int]]:
    """Returns whether a module sows a layer, and the size for one point of each candidate array."""
    sizes: dict[_Site, int] = {}

    def run(x: jax.Array) -> list[jax.Array]:
        params, statistics = forward.init(module, jax.random.key(0), x)
        with calls.recording() as log:
            _, sown = forward.apply_eval(module, params, x, statistics)
        seen = set()
        for site, array in _arrays_by_site(log).items():
            identity = (site.is_output, site.level, id(array))
            if _has_float_rows(array, len(x)) and identity not in seen:
                seen.add(identity)
                sizes[site] = math.prod(array.shape[1:])
        return sown

    return bool(jax.eval_shape(run, batch)), sizes


def _arrays_by_site(log: calls.CallLog) -> dict[_Site, Any]:
    return {
        _Site(is_output, call.level, call.key, i): leaf
        for call in log.calls
        if call.has_params
        for is_output, leaves in ((False, call.inputs), (True, call.outputs))
        for i, leaf in enumerate(leaves)
    }


def _has_float_rows(array: object, batch: int) -> bool:
    return (
        isinstance(array, jax.Array)
        and jnp.issubdtype(array.dtype, jnp.floating)
        and array.shape[:1] == (batch,)
    )

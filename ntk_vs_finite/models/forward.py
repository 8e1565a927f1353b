"""Initialises any Flax network and runs its forward pass, in evaluation or in training mode.

A network has the two modes if its `__call__` takes an argument named `train`, as one with
BatchNorm or Dropout must. Any other network is always called in the same way.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from ntk_vs_finite.models.model import Params

# A network's variables other than its parameters, by Flax collection, such as `batch_stats`.
Statistics = Mapping[str, Params]


def takes_train_argument(network: nn.Module) -> bool:
    """Returns whether the network's `__call__` has an argument named `train`."""
    return "train" in inspect.signature(network.__call__).parameters


def eval_kwargs(network: nn.Module) -> dict[str, Any]:
    """Returns the keyword arguments that call the network in evaluation mode."""
    return {"train": False} if takes_train_argument(network) else {}


def init(network: nn.Module, key: jax.Array, x: jax.Array) -> tuple[Params, Statistics]:
    """Draws a network's initial variables.

    Args:
      network: The Flax module.
      key: The random key of the draw.
      x: Any batch of inputs, `(batch, *shape)`.

    Returns:
      The parameters, and all other variables by collection. Values that the network only sows,
      such as metrics, are left out.
    """
    variables = dict(network.init(key, x, **eval_kwargs(network)))
    params = variables.pop("params")
    return params, {name: tree for name, tree in variables.items() if not _is_sown(tree)}


def _is_sown(collection: Params) -> bool:
    """Returns whether a collection holds only what `sow` has recorded, which comes in tuples."""
    entries = traverse_util.flatten_dict(collection).values()
    return bool(entries) and all(type(entry) is tuple for entry in entries)


def abstract_batch(x: np.ndarray | jax.Array, size: int) -> jax.ShapeDtypeStruct:
    """Returns the shape and dtype of a batch of `size` inputs like those in `x`, to trace with."""
    dtype = np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32
    return jax.ShapeDtypeStruct((size, *x.shape[1:]), dtype)


def trace_init(network: nn.Module, x: jax.ShapeDtypeStruct) -> jax.stages.Traced:
    """Traces the pass that initialises a network, which works whatever its modes need.

    The result is a function of the batch `x` alone, and returns the outputs.
    """
    key, mode = jax.random.key(0), eval_kwargs(network)
    return jax.jit(lambda x: network.init_with_output(key, x, **mode)[0]).trace(x)


def apply_eval(
    network: nn.Module, params: Params, x: jax.Array, statistics: Statistics | None = None
) -> tuple[jax.Array, list[jax.Array]]:
    """Runs a network in evaluation mode, and collects its hidden layers.

    A hidden layer is an array that the network, or any of its submodules, records with
    `self.sow("intermediates", "hidden", h)`.

    Args:
      network: The Flax module.
      params: Its parameters.
      x: The inputs, `(batch, *shape)`.
      statistics: Its other variables, if it has any.

    Returns:
      The outputs, `(batch, outputs)`, and the hidden layers in the order in which they were
      computed, each `(batch, ...)`.
    """
    # Flax groups sown values by module, which loses their order. But only one module runs between
    # two entries to or exits from a method, so looking at each of these recovers the order.
    call_stack: list[nn.Module] = []
    order: dict[tuple[tuple[str, ...], int], int] = {}

    def number_new_layers() -> None:
        if call_stack and call_stack[-1].scope is not None:
            for i in range(len(call_stack[-1].get_variable("intermediates", "hidden", ()))):
                order.setdefault((call_stack[-1].path, i), len(order))

    def intercept(
        method: Callable[..., Any], args: tuple, kwargs: Mapping[str, Any], context: Any
    ) -> Any:
        number_new_layers()
        call_stack.append(context.module)
        result = method(*args, **kwargs)
        number_new_layers()
        call_stack.pop()
        return result

    with jax.default_matmul_precision("highest"), nn.intercept_methods(intercept):
        variables = {"params": params, **(statistics or {})}
        z, sown = network.apply(variables, x, mutable="intermediates", **eval_kwargs(network))
    hidden = {
        (path[:-1], i): layer
        for path, layers in traverse_util.flatten_dict(sown.get("intermediates", {})).items()
        if path[-1] == "hidden"
        for i, layer in enumerate(layers)
    }
    return z, [hidden[key] for key in sorted(hidden, key=lambda key: order.get(key, len(order)))]


def apply_train(
    network: nn.Module, params: Params, x: jax.Array, statistics: Statistics, key: jax.Array
) -> tuple[jax.Array, Statistics]:
    """Runs a network in training mode.

    Args:
      network: A Flax module whose `__call__` takes `train`.
      params: Its parameters.
      x: The inputs, `(batch, *shape)`.
      statistics: Its other variables, before this batch.
      key: The random key for dropout and any other noise.

    Returns:
      The outputs, `(batch, outputs)`, and the statistics after this batch.
    """
    # Flax derives any random stream that it is not given from the one named `params`.
    rngs = dict(zip(("dropout", "params"), jax.random.split(key), strict=True))
    with jax.default_matmul_precision("highest"):
        variables = {"params": params, **statistics}
        z, updated = network.apply(variables, x, train=True, rngs=rngs, mutable=list(statistics))
    return z, {name: updated[name] for name in statistics}


def modes_differ(network: nn.Module, x: jax.ShapeDtypeStruct) -> bool:
    """Returns whether a network computes anything else in training than in evaluation mode.

    The two traced programs are compared, so nothing is run.

    Args:
      network: The Flax module.
      x: The shape and dtype of a batch of inputs.
    """
    if not takes_train_argument(network):
        return False
    key = jax.random.key(0)
    params, statistics = jax.eval_shape(lambda x: init(network, key, x), x)

    def program_text(train: bool) -> str:
        def call(params: Params, statistics: Statistics, x: jax.Array, key: jax.Array) -> object:
            variables, rngs = {"params": params, **statistics}, {"params": key}
            return network.apply(variables, x, train=train, rngs=rngs, mutable=list(statistics))

        return jax.jit(call).lower(params, statistics, x, key).as_text()

    return program_text(train=True) != program_text(train=False)

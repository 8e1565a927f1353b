"""A network's two modes. One that takes a `train` argument may act otherwise in training."""

import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

from ntk_vs_finite.models.model import Params

Statistics = Mapping[str, Params]  # Every collection but the parameters, such as `batch_stats`.


def has_switch(network: nn.Module) -> bool:
    return "train" in inspect.signature(network.__call__).parameters


def evaluating(network: nn.Module) -> dict[str, Any]:
    """The keywords of a call in evaluation mode."""
    return {"train": False} if has_switch(network) else {}


def init(network: nn.Module, key: jax.Array, x: jax.Array) -> tuple[Params, Statistics]:
    variables = dict(network.init(key, x, **evaluating(network)))
    return variables.pop("params"), variables


def train(
    network: nn.Module, params: Params, x: jax.Array, statistics: Statistics, key: jax.Array
) -> tuple[jax.Array, Statistics]:
    """The outputs in training mode, and the statistics after that batch."""
    # Flax draws any stream that it is not given from that of `params`.
    streams = dict(zip(("dropout", "params"), jax.random.split(key), strict=True))
    with jax.default_matmul_precision("highest"):
        variables = {"params": params, **statistics}
        z, after = network.apply(variables, x, train=True, rngs=streams, mutable=list(statistics))
    return z, {name: after[name] for name in statistics}


def differ(network: nn.Module, x: jax.ShapeDtypeStruct) -> bool:
    """Whether training mode draws anything, or computes anything else than evaluation mode."""
    if not has_switch(network):
        return False
    key = jax.random.key(0)
    params, statistics = jax.eval_shape(lambda x: init(network, key, x), x)

    def program(training: bool) -> str:
        def call(params: Params, statistics: Statistics, x: jax.Array, key: jax.Array) -> object:
            variables, streams = {"params": params, **statistics}, {"params": key}
            return network.apply(
                variables, x, train=training, rngs=streams, mutable=list(statistics)
            )

        return jax.jit(call).lower(params, statistics, x, key).as_text()

    return program(True) != program(False)

"""The hidden layers that a module sows, in any of its submodules, in the order of the call."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
from flax import traverse_util

from ntk_vs_finite.models import modes
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.modes import Statistics


def apply(
    network: nn.Module, params: Params, x: jax.Array, statistics: Statistics | None = None
) -> tuple[jax.Array, list[jax.Array]]:
    """The network's outputs in evaluation mode, and each array that it sows as `hidden`.

    Flax files those by module, which loses their order. But only one module runs between one entry
    to a method or exit from it and the next, so each such event finds the new ones in order.
    """
    running: list[nn.Module] = []
    order: dict[tuple[tuple[str, ...], int], int] = {}

    def note_the_running_module() -> None:
        if running and running[-1].scope is not None:
            for i in range(len(running[-1].get_variable("intermediates", "hidden", ()))):
                order.setdefault((running[-1].path, i), len(order))

    def intercept(
        method: Callable[..., Any], args: tuple, kwargs: Mapping[str, Any], context: Any
    ) -> Any:
        note_the_running_module()
        running.append(context.module)
        result = method(*args, **kwargs)
        note_the_running_module()
        running.pop()
        return result

    with jax.default_matmul_precision("highest"), nn.intercept_methods(intercept):
        variables = {"params": params, **(statistics or {})}
        z, sown = network.apply(variables, x, mutable="intermediates", **modes.evaluating(network))
    found = {
        (path[:-1], i): layer
        for path, layers in traverse_util.flatten_dict(sown.get("intermediates", {})).items()
        if path[-1] == "hidden"
        for i, layer in enumerate(layers)
    }
    return z, [found[key] for key in sorted(found, key=lambda key: order.get(key, len(order)))]

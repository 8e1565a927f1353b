"""Views a next-token module as a classifier of prefixes, which makes one prediction for each input.

A causal module's prediction at a position depends only on the tokens up to there, the prefix. So
each prefix can be treated as a point of its own, and the kernels and their solvers, which expect
one prediction for each point, apply unchanged. `Dataset.by_prediction` gives the prefixes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from ntk_vs_finite.data.dataset import UNSEEN


@dataclasses.dataclass(frozen=True)
class PrefixNetwork:
    """Maps `(prefixes, positions)` ids, padded with `UNSEEN`, to `(prefixes, vocabulary)` outputs.

    It has the module's parameters, and is initialised and applied as the module is. Its outputs and
    its hidden layers are those of the module at the last position of each prefix.

    Attributes:
      module: A causal module from `(sequences, positions)` to `(sequences, positions, vocabulary)`.
    """

    module: nn.Module

    @property
    def __call__(self) -> Callable[..., Any]:
        """The module's own method, whose signature says whether it has a training mode."""
        return self.module.__call__

    def init(self, key: jax.Array, prefixes: jax.Array, **mode: Any) -> Any:
        """Draws the module's variables."""
        return self.module.init(key, _filled(prefixes), **mode)

    def apply(self, variables: Any, prefixes: jax.Array, *, mutable: Any, **options: Any) -> Any:
        """Returns the outputs and the collections that are `mutable`, as `nn.Module.apply` does."""
        z, collections = self.module.apply(variables, _filled(prefixes), mutable=mutable, **options)
        last = jnp.arange(len(prefixes)), (prefixes != UNSEEN).sum(1) - 1

        def at_last_position(path: tuple[Any, ...], value: Any) -> Any:
            is_hidden = path[0] == "intermediates" and path[-1] == "hidden"
            return tuple(layer[last] for layer in value) if is_hidden else value

        return z[last], traverse_util.path_aware_map(at_last_position, collections)


def _filled(prefixes: jax.Array) -> jax.Array:
    """Puts a valid id at the unseen positions. A causal module never looks at it."""
    return jnp.where(prefixes == UNSEEN, 0, prefixes)

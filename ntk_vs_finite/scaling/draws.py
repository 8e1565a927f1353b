"""Draws untrained networks of one width, and random gradients of their outputs."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.probing import pseudorandom_like
from ntk_vs_finite.scaling.exponents import tensor_name

Outputs = Callable[[Params], jax.Array]  # A network's outputs on fixed inputs.


class GradientDraw(NamedTuple):
    """One untrained network's gradient of a random combination of its outputs.

    Attributes:
      params: The network's parameters.
      grads: The gradient, in the same form.
      activations: `(layers + 1,)`, the root mean square of each hidden layer, then of the outputs.
    """

    params: Params
    grads: Params
    activations: jax.Array


@dataclasses.dataclass(frozen=True)
class Untrained:
    """Draws untrained networks, with any tensors of zeros filled in.

    A read-out that starts at zero would hide every gradient below it. So matrices of zeros are
    drawn afresh, at the usual variance of 1/fan-in. Filling a bias would change the size of the
    activations, so a tensor named `bias` is left alone, and other vectors are filled on request.

    Attributes:
      network: The module at one width. If it has a training mode, it is called in that.
    """

    network: nn.Module

    def draw(self, key: jax.Array, x: jax.Array, fill_vectors: jax.Array) -> tuple[Params, Outputs]:
        """Returns one network's parameters, and its outputs on `x` as a function of them.

        `fill_vectors` is a boolean that says whether vectors of zeros are filled in too.
        """
        params, statistics = forward.init(self.network, key, x[:1])
        return _filled(params, fill_vectors), self._outputs(key, x, statistics)

    def gradient_sampler(self, x: np.ndarray) -> Callable[[int, bool], GradientDraw]:
        """Returns a compiled function that draws a network and a random gradient of it on `x`.

        The function takes the draw's number and `fill_vectors`, and returns a `GradientDraw`.
        """

        @jax.jit
        def sample(x: jax.Array, number: jax.Array, fill_vectors: jax.Array) -> GradientDraw:
            key = draw_key(number)
            as_written, statistics = forward.init(self.network, key, x[:1])
            params = _filled(as_written, fill_vectors)
            z, vjp = jax.vjp(self._outputs(key, x, statistics), params)
            [grads] = vjp(jax.random.normal(key, z.shape) / math.sqrt(z.size))
            z, hidden = forward.apply_eval(self.network, as_written, x, statistics)
            sizes = [jnp.sqrt(jnp.mean(jnp.square(h))) for h in (*hidden, z)]
            return GradientDraw(params, grads, jnp.array(sizes, jnp.float32))

        return functools.partial(sample, x)

    def _outputs(self, key: jax.Array, x: jax.Array, statistics: forward.Statistics) -> Outputs:
        def outputs(params: Params) -> jax.Array:
            if forward.takes_train_argument(self.network):
                return forward.apply_train(self.network, params, x, statistics, key)[0]
            return forward.apply_eval(self.network, params, x, statistics)[0]

        return outputs


def _filled(params: Params, fill_vectors: jax.Array) -> Params:
    def fill(path: jax.tree_util.KeyPath, tensor: jax.Array) -> jax.Array:
        if tensor_name(path).endswith("bias"):
            return tensor
        wanted = ~tensor.any() & ((tensor.ndim > 1) | fill_vectors)
        uniform = pseudorandom_like(tensor) * math.sqrt(3 / math.prod(tensor.shape[:-1]))
        return jnp.where(wanted, uniform, tensor)

    return jax.tree.map_with_path(fill, params)


def draw_key(number: jax.Array | int) -> jax.Array:
    """Returns the key of one draw. The draws are the same in every run, whatever its seed."""
    return jax.random.fold_in(jax.random.key(0x5CA1E), number)

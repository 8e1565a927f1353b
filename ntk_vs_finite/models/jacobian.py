"""A finite network's empirical NTK and its trace, computed without storing the whole Jacobian."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import Affine

# A network as a function of its parameters and a batch, which returns `(points, outputs)`.
Outputs = Callable[[Params, jax.Array], jax.Array]
# `root(z, dz)` is linear in `dz`, and its squared norm is the Fisher metric at the predictions `z`.
FisherRoot = Callable[[jax.Array, jax.Array], jax.Array]
ByLayer = dict[str | None, jax.Array]  # An array for each layer, by the layer's name.

NTK_POINTS = 32


def ntk_rows(points: int) -> np.ndarray:
    """Returns which of a training set's `points` rows the empirical NTK is recorded on."""
    return evenly_spaced(points, NTK_POINTS)


def for_model(model: Model, outputs: Outputs, params: Params, k: int) -> "Jacobian":
    """Returns the fastest `Jacobian` that is valid for a network of `model`.

    Args:
      model: The family that the network belongs to.
      outputs: The network, as a function from its parameters and a batch to `(points, k)`.
      params: The parameters at which to differentiate.
      k: The number of outputs for each point.
    """
    return (DenseJacobian if model.dense else Jacobian)(outputs, params, k)


@dataclasses.dataclass(frozen=True)
class Jacobian:
    """The Jacobian `J` of any network's outputs in its parameters, formed a few rows at a time.

    Attributes:
      outputs: The network, as a function from its parameters and a batch to `(points, k)`.
      params: The parameters at which it is differentiated.
      k: The number of outputs for each point.
    """

    outputs: Outputs
    params: Params
    k: int

    def ntk(self, x1: jax.Array, x2: jax.Array) -> jax.Array:
        """Computes the empirical NTK, `J(x1) J(x2)ᵀ` for each output, averaged over the outputs.

        Args:
          x1: The first batch of points, `(n1, *shape)`. Each of its outputs costs a backward pass.
          x2: The second batch, `(n2, *shape)`.

        Returns:
          The kernel, `(n1, n2)`.
        """
        outputs, k = self.outputs, self.k
        _, jvp_fn = jax.linearize(lambda params: outputs(params, x2), self.params)

        def row(entry: jax.Array) -> jax.Array:
            point, output = jnp.divmod(entry, k)
            gradient = jax.grad(lambda params: outputs(params, x1[point][None])[0, output])
            return jvp_fn(gradient(self.params))[:, output]

        return jax.lax.map(row, jnp.arange(len(x1) * k)).reshape(len(x1), k, len(x2)).mean(1)

    def traces(self, x: jax.Array, root: FisherRoot, z: jax.Array) -> jax.Array:
        """Computes each point's term of the Fisher trace, `Tr JᵀFJ`.

        Args:
          x: The points, `(n, *shape)`.
          root: The square root of `F`, the Fisher information in the outputs.
          z: The predictions at which `F` is taken, `(n, ...)`, with `k` entries for each point.

        Returns:
          The terms, `(n,)`, each summed over the outputs.
        """

        def squared_norm(point_and_z: tuple[jax.Array, jax.Array]) -> jax.Array:
            point, z = point_and_z

            def whitened(params: Params) -> jax.Array:
                return root(z, self.outputs(params, point[None]).reshape(z.shape))

            return optax.tree.norm(jax.jacrev(whitened)(self.params), squared=True)

        most = points_at_once(optax.tree.size(self.params) * self.k)
        batch_size = max(size for size in range(1, most + 1) if len(x) % size == 0)
        return jax.lax.map(squared_norm, (x, z), batch_size=batch_size)


def points_at_once(entries: int) -> int:
    """Returns the largest number of points whose Jacobians `Jacobian.traces` holds together.

    Args:
      entries: The size of one point's Jacobian: the number of parameters times that of outputs.
    """
    budget = 2**21 if jax.default_backend() == "cpu" else 2**23  # On a CPU it must fit the cache.
    return max(1, min(budget // entries, 32))


class DenseJacobian(Jacobian):
    """A faster `Jacobian` for a network whose parameters are all in dense layers.

    A layer's part of a row of `J` is the outer product of the layer's inputs and of the gradient at
    its outputs. One backward pass gives that gradient for all points, so no row is ever formed.
    """

    def ntk(self, x1: jax.Array, x2: jax.Array) -> jax.Array:
        (inputs1, output_grads1), (inputs2, output_grads2) = self._factors(x1), self._factors(x2)

        def grams(first: ByLayer, second: ByLayer) -> ByLayer:
            return jax.tree.map(lambda a, b: jnp.matmul(a, b.T, precision="highest"), first, second)

        def add(output: jax.Array, sums: ByLayer) -> ByLayer:
            return optax.tree.add(sums, grams(output_grads1(output), output_grads2(output)))

        input_grams = grams(inputs1, inputs2)
        grad_grams = jax.lax.fori_loop(0, self.k, add, optax.tree.zeros_like(input_grams))
        return jax.tree.reduce(jnp.add, optax.tree.mul(input_grams, grad_grams)) / self.k

    def traces(self, x: jax.Array, root: FisherRoot, z: jax.Array) -> jax.Array:
        def whitened(params: Params, x: jax.Array) -> jax.Array:
            return root(z, self.outputs(params, x).reshape(z.shape)).reshape(len(x), -1)

        inputs, output_grads = dataclasses.replace(self, outputs=whitened)._factors(x)

        def squared_norms(output: jax.Array) -> jax.Array:
            grads = output_grads(output)
            terms = jax.tree.map(lambda a, b: (a * a).sum(1) * (b * b).sum(1), inputs, grads)
            return jax.tree.reduce(jnp.add, terms)

        return jax.lax.map(squared_norms, jnp.arange(self.k)).sum(0)

    def _factors(self, x: jax.Array) -> tuple[ByLayer, Callable[[jax.Array], ByLayer]]:
        """Returns the two factors of each layer's part of `J`, with a row for each point.

        The first is the layers' scaled inputs. The second is a function from the index of one of
        the network's outputs to its gradient in each layer's outputs.
        """

        def perturbed(perturbations: ByLayer) -> tuple[jax.Array, ByLayer]:
            inputs = {}

            def intercept(
                method: Callable[..., Any], args: tuple, kwargs: Mapping[str, Any], context: Any
            ) -> Any:
                layer, result = context.module, method(*args, **kwargs)
                if not (isinstance(layer, Affine) and context.method_name == "__call__"):
                    return result
                inputs[layer.name] = layer.scaled_inputs(*args)
                return result + perturbations[layer.name]

            with nn.intercept_methods(intercept):
                return self.outputs(self.params, x), inputs

        zeros = {
            name: jnp.zeros_like(layer["kernel"], shape=(len(x), layer["kernel"].shape[1]))
            for name, layer in self.params.items()
        }
        z, vjp_fn, inputs = jax.vjp(perturbed, zeros, has_aux=True)
        return inputs, lambda output: vjp_fn(jnp.zeros_like(z).at[:, output].set(1))[0]

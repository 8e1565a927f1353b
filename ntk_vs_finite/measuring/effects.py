"""Measures each parameter tensor's own part in training, which is called its effect.

A layer's activations also move when only the layers below it learn, so their drift cannot show that
one tensor has stopped learning. An effect is what the change of one tensor alone does to them.
"""

import dataclasses

import jax
import jax.numpy as jnp

from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.measuring.chunks import Chunk, ChunkedSplit
from ntk_vs_finite.measuring.network import FlaxNetwork, TrainedParams
from ntk_vs_finite.models.model import Params

_POINTS = 32  # The number of training examples that effects are measured on.
# A tensor with fewer entries learns largely along its initial value, which would pass for decay.
_MIN_SIZE_FOR_DECAY = 8
_ROUNDING = 1e-5  # What float32 may leave of a change that is all decay, as a share of it.


def tensor_effects(
    network: FlaxNetwork, params: TrainedParams, train: ChunkedSplit
) -> dict[str, jax.Array]:
    """Computes how much each tensor's own change moves the outputs and each hidden layer.

    The move is the derivative along that tensor's change, at the current parameters. Unlike the
    difference of two forward passes, it is not lost to rounding however small the change is, and it
    is exactly 0 in the layers before the tensor.

    Args:
      network: The network.
      params: Its parameters, a few updates after their initialisation.
      train: The training set, of which a few dozen examples are used.

    Returns:
      Four arrays, with the tensors in the order of `jax.tree.leaves`. `effects` is
      `(tensors, 1 + layers)`: the RMS move of the predictions in column 0, and that of hidden layer
      l in column l, over the layer's initial RMS unless that is 0. The others are `(tensors,)`:
      `effects_to_targets`, the mean of the predictions' move times the targets, `gradient_norms`,
      and `tensor_sizes`, the numbers of entries.
    """
    sample = train.take(jnp.asarray(evenly_spaced(train.size, _POINTS)))
    changes = _without_decay(params) if network.spec.recipe.may_decay else params.delta
    leaves, structure = jax.tree.flatten(changes)

    def sums(chunk: Chunk) -> tuple[jax.Array, ...]:
        def by_layer(arrays: tuple[jax.Array, list[jax.Array]]) -> jax.Array:
            return jnp.stack([chunk.total(jnp.square(h)) for h in jax.tree.leaves(arrays)])

        def moves(index: jax.Array) -> tuple[jax.Array, jax.Array]:
            alone = [jnp.where(index == i, leaf, 0) for i, leaf in enumerate(leaves)]
            moved = derivative(jax.tree.unflatten(structure, alone))
            return by_layer(moved), chunk.total(moved[0] * chunk.targets)

        _, derivative = jax.linearize(lambda p: network.apply(p, chunk.x), params.current)
        initial_layers = network.apply(params.initial, chunk.x)
        return *jax.lax.map(moves, jnp.arange(len(leaves))), by_layer(initial_layers)

    moves, to_targets, sizes = sample.sum(sums)
    sizes = jnp.where(sizes.at[0].set(0) == 0, sample.size, sizes)
    grads = jax.tree.leaves(_gradients(network, params, sample))
    return {
        "effects": jnp.sqrt(moves / sizes),
        "effects_to_targets": to_targets / sample.size,
        "gradient_norms": jnp.stack([jnp.linalg.norm(grad.ravel()) for grad in grads]),
        "tensor_sizes": jnp.array([leaf.size for leaf in leaves], jnp.float32),
    }


def _without_decay(params: TrainedParams) -> Params:
    """Returns each tensor's change, less the part along its initial value, which decay makes."""
    pairs = zip(jax.tree.leaves(params.initial), jax.tree.leaves(params.delta), strict=True)
    usual_shrinkage = jnp.minimum(_growth(*max(pairs, key=lambda pair: pair[0].size)), 0)

    def learned(initial: jax.Array, delta: jax.Array) -> jax.Array:
        if initial.size < _MIN_SIZE_FOR_DECAY:
            return delta
        growth = _growth(initial, delta)
        rest = jnp.square(delta - growth * initial).sum()
        only_decayed = (growth < 0) & (rest < _ROUNDING**2 * jnp.square(delta).sum())
        # The entries of a scale, such as LayerNorm's, start equal and may all learn alike. So it is
        # taken to have decayed like the largest tensor or not at all, whichever is nearer.
        of_gain = jnp.where(growth < usual_shrinkage / 2, usual_shrinkage, 0)
        growth = jnp.where(jnp.ptp(initial) == 0, of_gain, growth)
        return jnp.where(only_decayed, 0, delta - growth * initial)

    return jax.tree.map(learned, params.initial, params.delta)


def _growth(initial: jax.Array, delta: jax.Array) -> jax.Array:
    """Returns the multiple of `initial` that is nearest to `delta`."""
    square = jnp.square(initial).sum()
    return (initial * delta).sum() / jnp.where(square > 0, square, 1)


def _gradients(network: FlaxNetwork, params: TrainedParams, batch: ChunkedSplit) -> Params:
    """Returns a multiple of the loss's gradient, in training mode and without any penalty."""
    recipe = network.spec.recipe
    if recipe.optimizer.linear and not (recipe.optimizer.noisy or recipe.may_decay):
        return params.delta  # It is a sum of such gradients, which saves compiling a backward pass.
    recipe = dataclasses.replace(recipe, ridge=0.0, weight_decay=0.0, center=False)
    plain = dataclasses.replace(network, spec=dataclasses.replace(network.spec, recipe=recipe))
    return plain.loss_and_grad(params.initial, params.delta, batch, batch.size)[1]

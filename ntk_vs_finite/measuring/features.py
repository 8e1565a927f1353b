"""Measurements of a network's hidden layers on the training set: what they hold and how they move.

All but `learned_drift` work in JAX and in NumPy alike. Each function returns its arrays under the
names of `store.fields.MEASURED`. In next-token prediction, each position of a sequence counts as an
input of its own, whose class is the next token.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.estimators import features, gibbs, pooled_gibbs
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.measuring.chunks import Chunk, ChunkedSplit
from ntk_vs_finite.measuring.network import MeasurableNetwork, TrainedParams
from ntk_vs_finite.models.model import Params


def gibbs_information(
    network: MeasurableNetwork, params: Params, train: ChunkedSplit
) -> dict[str, Any]:
    """Computes `gibbs`: I(X;T) and I(Y;T) in nats, `(1 + layers, 2)`, with layer l in row l.

    T is one of the layer's neurons, chosen by the softmax of the activations. X is the input, and Y
    its class.
    """

    def tally(chunk: Chunk) -> list[gibbs.Tally]:
        classes = chunk.classes.reshape(-1, chunk.classes.shape[-1])
        layers = network.apply(params, chunk.x)[1]
        return [gibbs.tally_layer(h.reshape(len(classes), -1), classes) for h in layers]

    with jax.default_matmul_precision("highest"):
        tallies = train.sum(tally)
    counts = train.chunks.classes.reshape(-1, train.chunks.classes.shape[-1]).sum(0)
    rows = [(0.0, 0.0), *(gibbs.information(sums, counts) for sums in tallies)]
    return {"gibbs": counts.__array_namespace__().asarray(rows, dtype=counts.dtype)}


def neuron_sample(
    network: MeasurableNetwork, params: Params, train: ChunkedSplit
) -> dict[str, Any]:
    """Computes `neuron_sample` and `log_partition`, to pool the neurons of several networks.

    They cover a bounded sample of neurons and of examples, so they stay small in a large run.
    """
    layers, _ = _sampled_layers(network, params, train, pooled_gibbs.SAMPLE_POINTS)
    summaries = [pooled_gibbs.summarize(h, pooled_gibbs.SAMPLE_NEURONS) for h in layers]
    if not summaries:
        return {}
    xp = train.chunks.classes.__array_namespace__()
    log_partitions, joints = map(xp.stack, zip(*summaries, strict=True))
    return {"neuron_sample": joints.astype(xp.float16), "log_partition": log_partitions}


def kernel_alignment(
    network: MeasurableNetwork, params: Params, train: ChunkedSplit
) -> dict[str, Any]:
    """Computes each hidden layer's centred kernel alignment with the targets, `(layers,)`."""
    layers, targets = _sampled_layers(network, params, train, features.ALIGNMENT_POINTS)
    with jax.default_matmul_precision("highest"):
        alignments = [features.alignment(h, targets) for h in layers]
    if not alignments:
        return {}
    return {"kernel_alignment": targets.__array_namespace__().stack(alignments)}


def movement(
    network: MeasurableNetwork, params: TrainedParams, train: ChunkedSplit
) -> dict[str, Any]:
    """Computes how far the predictions and the hidden layers have moved since initialisation.

    The initial parameters are evaluated with the network's current running statistics, since a
    change in those would otherwise be mistaken for learning.

    Returns:
      `output_move`, the root mean square change of the predictions, and `move_to_targets`, the
      mean of that change times the targets. With hidden layers, also `feature_drift`,
      `‖h − h₀‖/‖h₀‖`, and `feature_size`, the RMS of `h₀`, each `(layers,)`.
    """
    change, size, to_targets = _change_and_size(network, params.initial, params.current, train)
    of_outputs = {"output_move": change[0], "move_to_targets": to_targets}
    if len(size) == 1:
        return of_outputs
    return of_outputs | {"feature_drift": change[1:] / size[1:], "feature_size": size[1:]}


def learned_drift(
    network: MeasurableNetwork, params: TrainedParams, train: ChunkedSplit
) -> dict[str, jax.Array]:
    """Computes each hidden layer's relative drift from a copy that has only decayed, `(layers,)`.

    Weight decay moves the features without learning anything, and this leaves that part out.
    """
    decayed = jax.tree.map(_nearest_multiple, params.initial, params.delta)
    change, size, _ = _change_and_size(network, decayed, params.current, train)
    return {"learned_drift": change[1:] / size[1:]} if len(size) > 1 else {}


def _sampled_layers(
    network: MeasurableNetwork, params: Params, train: ChunkedSplit, most: int
) -> tuple[list[Any], Any]:
    """Returns each hidden layer and the targets at evenly spaced predictions, one in each row."""
    each = train.predictions_per_example
    examples, positions = np.divmod(evenly_spaced(train.size * each, most), each)
    distinct, which = np.unique(examples, return_inverse=True)
    x, targets, _ = train.gather(distinct)

    def sampled(array: Any) -> Any:
        return array.reshape(len(distinct), each, -1)[which, positions]

    return [sampled(h) for h in network.apply(params, x)[1]], sampled(targets)


def _nearest_multiple(initial: jax.Array, delta: jax.Array) -> jax.Array:
    """Returns the multiple of an initial tensor that is nearest to the trained one.

    It stands for a copy that only decays. Running the optimiser on zero gradients would not do,
    since LAMB, or Adam on a penalty, then scales the decay up to the size of a whole update.
    """
    square = jnp.vdot(initial, initial)
    return initial + initial * jnp.vdot(initial, delta) / jnp.where(square > 0, square, 1)


def _change_and_size(
    network: MeasurableNetwork, reference: Params, params: Params, train: ChunkedSplit
) -> Any:
    """Returns the RMS change from `reference`, the RMS at `reference`, and `move_to_targets`.

    The first two are `(1 + layers,)`, for the predictions and then for the hidden layers.
    """
    xp = train.chunks.classes.__array_namespace__()

    def sums(chunk: Chunk) -> tuple[Any, Any]:
        (z0, hidden0), (z, hidden) = (network.apply(p, chunk.x) for p in (reference, params))
        pairs = itertools.chain([(z0, z)], zip(hidden0, hidden, strict=True))
        squares = [(chunk.total(xp.square(h - h0)), chunk.total(xp.square(h0))) for h0, h in pairs]
        return xp.asarray(squares).T, chunk.total((z - z0) * chunk.targets)

    squares, to_targets = train.sum(sums)
    return *xp.sqrt(squares / train.size), to_targets / train.size

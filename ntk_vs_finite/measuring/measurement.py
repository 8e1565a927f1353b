"""The one function that measures a finite network. `store/fields.py` describes its results."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np
import optax

from ntk_vs_finite.measuring import curvature, effects, features
from ntk_vs_finite.measuring.chunks import Chunk, ChunkedData, ChunkedSplit
from ntk_vs_finite.measuring.network import FlaxNetwork, MeasurableNetwork, TrainedParams
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective


def measure(
    network: MeasurableNetwork,
    params: TrainedParams,
    data: ChunkedData,
    names: Collection[str],
    eigenvector_guess: Params | None = None,
) -> dict[str, Any]:
    """Measures one network. For a `FlaxNetwork`, it can be compiled and mapped over an ensemble.

    Args:
      network: The network.
      params: Its parameters, now and before training.
      data: The data, in the kind of arrays that the network takes.
      names: What to measure. Any network has `outputs`, `gibbs`, `neuron_sample`,
        `kernel_alignment` and `movement`. A `FlaxNetwork` also has `param_distance_sq`,
        `learned_drift`, `fisher_trace`, `ntk`, `sharpness` and `effects`.
      eigenvector_guess: A guess at the Hessian's top eigenvector, which speeds up `sharpness`.

    Returns:
      Arrays under the names of `store.fields.MEASURED`. `outputs` gives `train` and `test`, each
      `(predictions, k)`. `movement` gives the arrays of `features.movement`.
      Drifts, alignments and neurons are left out for a network without hidden layers.

    Raises:
      KeyError: For a name that this network cannot be measured for.
    """
    train = data.train
    methods: dict[str, Callable[[], dict[str, Any]]] = {
        "outputs": lambda: _outputs(network, params, data),
        "gibbs": lambda: features.gibbs_information(network, params.current, train),
        "neuron_sample": lambda: features.neuron_sample(network, params.current, train),
        "kernel_alignment": lambda: features.kernel_alignment(network, params.current, train),
        "movement": lambda: features.movement(network, params, train),
    }
    if isinstance(network, FlaxNetwork):
        methods |= {
            "param_distance_sq": lambda: _param_distance_sq(network, params),
            "learned_drift": lambda: features.learned_drift(network, params, train),
            "effects": lambda: effects.tensor_effects(network, params, train),
            "fisher_trace": lambda: _fisher_trace(network, params, train),
            "ntk": lambda: _ntk(network, params.current, train),
            "sharpness": lambda: {
                "sharpness": curvature.sharpness(network, params, train, eigenvector_guess)
            },
        }
    return {key: array for name in sorted(names) for key, array in methods[name]().items()}


def path_position(objective: Objective, predictions: Any, train_size: int) -> Any:
    """Returns a network's position in the space where its Fisher path length is Euclidean.

    Args:
      objective: The objective, which sets the Fisher metric.
      predictions: Those on the training examples of `Recipe.path_rows`, as
        `(examples, predictions, k)`.
      train_size: The size of the whole training set, for which these examples stand.

    Returns:
      The coordinates, `(examples · predictions, k)`.
    """
    position = objective.position(predictions.reshape(-1, predictions.shape[-1]))
    return position * math.sqrt(train_size / len(predictions))


def coordinate_check(history: Sequence[Measurement]) -> Measurement:
    """Stacks how far an ensemble has moved after each of its first few updates.

    Args:
      history: For each update, the `movement` arrays of `measure`, with a first axis over the
        ensemble's networks (its members).

    Returns:
      `first_moves` and `first_moves_to_targets`, `(members, updates)`, and `first_drifts`,
      `(members, updates, layers)`. Each is left out unless it is known after every update.
    """
    sources = {"first_moves": "output_move", "first_drifts": "feature_drift"}
    sources["first_moves_to_targets"] = "move_to_targets"
    return {
        name: np.stack([measured[source] for measured in history], axis=1)
        for name, source in sources.items()
        if history and all(source in measured for measured in history)
    }


def _outputs(
    network: MeasurableNetwork, params: TrainedParams, data: ChunkedData
) -> dict[str, Any]:
    def predictions(split: ChunkedSplit) -> Any:
        by_example = split.map(lambda x: network.predict(params, x))
        return by_example.reshape(-1, by_example.shape[-1])

    return {"train": predictions(data.train), "test": predictions(data.test)}


def _param_distance_sq(network: FlaxNetwork, params: TrainedParams) -> dict[str, jax.Array]:
    return {"param_distance_sq": optax.tree.norm(params.delta, squared=True) / network.spec.gain**2}


def _fisher_trace(
    network: FlaxNetwork, params: TrainedParams, train: ChunkedSplit
) -> dict[str, jax.Array]:
    objective, traces = network.spec.recipe.objective, network.jacobian(params.current).traces

    def chunk_sum(chunk: Chunk) -> jax.Array:
        predictions = network.predict(params, chunk.x)
        return (traces(chunk.x, objective.fisher_root, predictions) * chunk.mask).sum()

    return {"fisher_trace": train.sum(chunk_sum)}


def _ntk(network: FlaxNetwork, params: Params, train: ChunkedSplit) -> dict[str, jax.Array]:
    each = train.predictions_per_example
    examples, positions = np.divmod(jacobian.ntk_rows(train.size * each), each)
    x = network.spec.recipe.task.point(train.gather(examples).x, positions)
    return {"ntk": network.by_prediction().jacobian(params).ntk(x, x)}

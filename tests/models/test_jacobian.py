"""The empirical NTK and its trace, against a Jacobian that is formed in full."""

import jax
import numpy as np
import pytest
from support import images, settings, training_setup

from ntk_vs_finite import (
    Activation,
    Dense,
    LayerNorm,
    Residual,
    estimators,
)
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.measuring.chunks import ChunkedData
from ntk_vs_finite.measuring.measurement import measure
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, TrainedParams

RELU, GELU = Activation("relu"), Activation("gelu")


@pytest.mark.parametrize(
    "keys",
    [
        {"model.kind": "cnn", "finite.objective": "cross_entropy"},
        {"model.layers": (Dense(), LayerNorm(), Residual(GELU, Dense()), RELU)},
        {"model.parameterization": "standard", "model.bias_variance": 0.0},
        {"model.parameterization": "mup", "finite.objective": "cross_entropy"},
    ],
    ids=["convolutions", "dense layers", "no hidden bias", "mup"],
)
def test_the_empirical_ntk_and_the_fisher_trace_against_a_full_jacobian(keys):
    given = training_setup({"model.bias_variance": 0.2} | keys)
    data = data_lib.load(settings(keys).data, images(7, classes=3), images(3, classes=3))
    spec = NetworkSpec.for_data(given.model, given.recipe, data, 4)
    chunks = jax.device_put(ChunkedData.from_dataset(data, given.recipe, chunk_size=3))
    module = spec.module(1.5)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(module.init, jax.random.key(0), data.train.x)["params"]
    params = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)
    blocks = jax.jit(jax.jacrev(lambda p: module.apply({"params": p}, data.train.x)))(params)
    full = spec.gain * np.concatenate(
        [b.reshape(7, 3, -1) for b in jax.tree.leaves(blocks)], axis=-1
    )
    network, names = FlaxNetwork(spec, 1.5, {}), ("ntk", "fisher_trace")
    trained = TrainedParams(jax.tree.map(np.negative, params), params)
    measured = jax.jit(lambda: measure(network, trained, chunks, (*names, "outputs")))()
    ntk, trace = measured["ntk"], measured["fisher_trace"]
    np.testing.assert_allclose(ntk, np.einsum("ikp,jkp->ij", full, full) / 3, rtol=1e-4)
    metric, probs = np.eye(3)[None], None
    if "finite.objective" in keys:  # Under mup these are the probabilities of the centred outputs.
        probs = np.asarray(jax.nn.softmax(measured["train"]))
        metric = probs[..., None] * np.eye(3) - probs[..., None] * probs[:, None]
    expected = np.sum(full * (metric @ full))
    assert (trace, estimators.fisher_trace(full, probs)) == pytest.approx((expected,) * 2, rel=1e-4)

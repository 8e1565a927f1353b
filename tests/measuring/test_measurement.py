"""The measuring function, against direct computations and across kinds of network."""

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from support import images, settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.importing.arrays import RecordedArrays, RecordedNetwork
from ntk_vs_finite.measuring.chunks import ChunkedData
from ntk_vs_finite.measuring.measurement import measure
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, TrainedParams

SETUP = training_setup({"model.activation": "erf", "model.depth": 2})
DATA = data_lib.load(settings({}).data, images(7, 2, classes=3), images(4, 2, classes=3, seed=1))
NETWORK = FlaxNetwork(NetworkSpec.for_data(SETUP.model, SETUP.recipe, DATA, 4), 1.5, {})
OF_ANY_NETWORK = ("outputs", "gibbs", "neuron_sample", "kernel_alignment", "movement")


@pytest.fixture(scope="module")
def params():
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(NETWORK.module.init, jax.random.key(0), DATA.train.x)["params"]
    initial, delta = (
        jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)
        for _ in range(2)
    )
    return TrainedParams.from_delta(initial, optax.tree.scale(0.3, delta))


def measured(params, names, chunk_size):
    chunks = ChunkedData.from_dataset(DATA, SETUP.recipe, chunk_size)
    return jax.jit(lambda params, chunks: measure(NETWORK, params, chunks, names))(params, chunks)


def test_a_network_in_padded_chunks_and_its_recorded_arrays_measure_the_same(params):
    apply = jax.jit(NETWORK.apply)

    def record(params):
        (train, hidden), (test, _) = (apply(params, s.x) for s in (DATA.train, DATA.test))
        return jax.device_get(RecordedArrays(train[:, 0], test[:, 0], hidden))

    before, after = record(params.initial), record(params.current)
    recorded = RecordedNetwork(DATA, SETUP.recipe).measure(before, after, OF_ANY_NETWORK)
    live = measured(params, OF_ANY_NETWORK, chunk_size=3)
    assert live.keys() == recorded.keys()
    for name, array in live.items():
        rtol = 2e-3 if array.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(array, recorded[name], rtol=rtol, atol=1e-6, err_msg=name)
    pairs = zip(before.hidden, after.hidden, strict=True)
    drifts = [np.linalg.norm(h - h0) / np.linalg.norm(h0) for h0, h in pairs]
    np.testing.assert_allclose(live["feature_drift"], drifts, rtol=1e-5)


@pytest.mark.parametrize("chunk_size", [3, 7])
def test_the_sharpness_is_the_hessians_largest_eigenvalue(params, chunk_size):
    flat, unravel = ravel_pytree(params.current)

    def loss(flat):
        outputs = NETWORK.module.apply({"params": unravel(flat)}, DATA.train.x)
        return optax.l2_loss(outputs, DATA.train.y).sum()

    expected = np.linalg.eigvalsh(jax.jit(jax.hessian(loss))(flat))[-1]
    sharpness = measured(params, ["sharpness"], chunk_size)["sharpness"]
    assert sharpness == pytest.approx(expected, rel=3e-3)


def test_recorded_arrays_have_no_derivatives_to_measure():
    arrays = RecordedArrays(DATA.train.y, DATA.test.y)
    with pytest.raises(KeyError, match="ntk"):
        RecordedNetwork(DATA, SETUP.recipe).measure(arrays, arrays, ["ntk"])

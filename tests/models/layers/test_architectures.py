"""Which lists of layers are accepted, how they are stored, and which inputs suit them."""

import json

import jax
import numpy as np
import pytest
from support import training_setup

from ntk_vs_finite import (
    Activation,
    Attention,
    AvgPool,
    Conv,
    Dense,
    GlobalAvgPool,
    LayerNorm,
    Residual,
    UserError,
)
from ntk_vs_finite.models.layers import architectures

RELU = Activation("relu")


def model_of(*described, **keys):
    return training_setup(
        {"model.layers": described} | {f"model.{k}": v for k, v in keys.items()}
    ).model


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((RELU,), "must follow a Dense"),
        ((Dense(), RELU, RELU), "must follow a Dense"),
        ((Dense(), RELU, Conv()), "no Dense before it"),
        ((Conv(), Residual(RELU, Conv())), "must keep the shape"),
        ((Dense(), Residual(Dense(), RELU)), "must end with a Dense"),
        (({"layer": "Conv", "sides": 3},), "does not describe a Conv"),
        (("dense",), "is not a Dense"),
        ((Conv((3, 0)),), "or a pair of them"),
        ((AvgPool((2, 2, 2)),), "or a pair of them"),
        ((Attention(0),), "a positive integer for heads"),
        ((Dense(), Attention()), "no Dense before it"),
        ((Conv(), GlobalAvgPool(), AvgPool()), "no GlobalAvgPool"),
        ((AvgPool(), LayerNorm()), r"LayerNorm\(\) must come after a Dense"),
        ((Dense(), RELU, LayerNorm(), RELU), "Gaussian inputs only"),
        ((Conv(), Residual(AvgPool(2, 1), Conv(3, 1))), "must keep the shape"),
    ],
)
def test_layers_with_no_limit_are_refused(given, message):
    with pytest.raises(UserError, match=f"model.layers: .*{message}"):
        training_setup({"model.layers": given})


def test_layers_come_back_from_json():
    inner = Residual(LayerNorm(), Conv((3, 1), 1), Attention(4))
    described = (Conv(), inner, AvgPool((2, 1)), GlobalAvgPool())
    written = [layer.to_json() for layer in described]
    assert json.loads(json.dumps(written)) == written
    assert architectures.read_layers(written) == described
    assert written[0] == {"layer": "Conv", "size": 5, "stride": 2}


def test_a_pool_that_does_not_fit_names_one_that_does():
    with pytest.raises(UserError, match=r"given 4×1 positions.* AvgPool\(\(2, 1\)\)"):
        model_of(Conv((3, 1)), AvgPool()).check([8], np.ones((2, 8, 1, 1)), 1)


def test_a_window_that_is_mostly_padding_is_cautioned():
    cnn = training_setup({"model.kind": "cnn"}).model
    [caution] = cnn.cautions((64, 1, 1))
    assert "80% of its 5×5 window" in caution and "Conv((5, 1), 2)" in caution
    assert "Conv((1, 5), 2)" in next(cnn.cautions((1, 64, 3)))
    assert "(length, 1, features)" in next(cnn.cautions((64, 3, 1)))
    assert not [*cnn.cautions((28, 20, 1)), *cnn.cautions((4, 4, 1)), *cnn.cautions((9,))]
    assert not list(model_of(Conv((5, 1))).cautions((64, 1, 1)))
    assert list(model_of(Attention(), Conv(3, 1)).cautions((64, 8, 1)))
    assert list(model_of(Conv((5, 1)), Residual(Conv(3, 1))).cautions((64, 1, 1)))


def test_attention_reads_both_shapes_of_a_sequence_alike():
    network = model_of(Attention(2)).network(4, 1, 1.5)
    x = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x[..., None])
    params = jax.tree.map(lambda leaf: np.random.default_rng(0).normal(size=leaf.shape), shapes)
    both = jax.jit(lambda: [network.apply(params, y) for y in (x[..., None], x[:, :, None])])()
    np.testing.assert_allclose(*both, rtol=1e-6)

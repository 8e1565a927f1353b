"""Kernels between all positions, against stax's own layers and against wide networks."""

import json

import jax
import numpy as np
import pytest
from support import study

from ntk_vs_finite import (
    ACTIVATIONS,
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
from ntk_vs_finite.models.layers import architectures, kernel, tangents

RELU = Activation("relu")
X1, X2 = np.split(np.random.default_rng(0).normal(size=(5, 6, 4, 2)), [2])


def model_of(*described, **keys):
    return study({"model.layers": described} | {f"model.{k}": v for k, v in keys.items()}).model


def evaluate(model, row, get):
    with jax.enable_x64(True):
        return jax.device_get(
            kernel.evaluate(row, model.widths(1, 1), model.scaling(1.5), X1, X2, get)
        )


def test_the_cheap_route_gives_the_kernel_that_stax_has_between_all_positions():
    """After one convolution stax holds the widths first, which an oblong image shows."""
    stax, std = tangents.load("stax"), 1.5**0.5
    first = (AvgPool((2, 1), 1), Conv((3, 2), 1), RELU, AvgPool((2, 3), 1), Attention(2))
    model = model_of(*first, Conv((2, 1), 1), RELU, bias_variance=0)
    _, _, theirs = stax.serial(
        stax.AvgPool((2, 1)),
        stax.Conv(1, (3, 2), padding="SAME", W_std=std),
        stax.Relu(),
        stax.AvgPool((2, 3)),
        stax.GlobalSelfAttention(1, 1, 1, 2, True, std, std, std, std),
        stax.Conv(1, (2, 1), padding="SAME", W_std=std),
    )
    with jax.enable_x64(True), pytest.warns(UserWarning, match="tying the weights"):
        expected = jax.device_get(jax.jit(theirs)(X1, X2))
    assert not expected.is_reversed
    get = ("nngp", "ntk", "cov1")
    for name, ours in zip(get, evaluate(model, model.hidden_layers[1].before, get), strict=True):
        diagonal = np.einsum("...hhww->...hw", getattr(expected, name))
        np.testing.assert_allclose(ours, diagonal, rtol=1e-11)


def test_a_layer_norm_takes_out_the_mean_of_the_activation_before_it():
    model = model_of(Conv(1, 1), RELU, AvgPool(2), LayerNorm(), bias_variance=0.2)
    rng, width = np.random.default_rng(0), 40_000
    u = np.concatenate([X1, X2]) @ rng.normal(0, (1.5 / 2) ** 0.5, (2, width))
    h = np.maximum(u + rng.normal(0, 0.2**0.5, width), 0).reshape(5, 3, 2, 2, 2, -1).mean((2, 4))
    h = ((h - h.mean(-1, keepdims=True)) / h.std(-1, keepdims=True)).reshape(5, -1)
    nngp, variance = evaluate(model, model.layers, ("nngp", "cov1"))
    np.testing.assert_allclose(nngp, 1.5 * h[:2] @ h[2:].T / h.shape[1] + 0.2, atol=0.02)
    np.testing.assert_allclose(variance, 1.7, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Using JAX autodiff")
def test_tanh_has_one_kernel_in_both_forms():
    """Positions stand for points, among which are equal, opposite and zero ones."""
    x = np.concatenate([X1[0, 0] * [[1e-3], [1], [5], [30]], [[1, 2], [-1, -2], [0, 0]]])
    _, _, of_inputs = tangents.load("stax").Identity()
    _, _, kernel_fn = ACTIVATIONS["tanh"].stax(tangents.load("stax"))

    @jax.jit
    def of(x):
        k = of_inputs(x, x, diagonal_spatial=False)
        k = kernel_fn(k.replace(ntk=k.nngp**0, is_gaussian=True))
        return k.nngp.reshape(7, 7), k.ntk.reshape(7, 7)

    with jax.enable_x64(True):
        (nngp, slopes), (expected, expected_slopes) = of(x[None, :, None]), of(x)
    np.testing.assert_allclose(nngp, expected, rtol=1e-11, atol=1e-13)
    np.testing.assert_allclose(slopes, expected_slopes, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize(
    ("described", "entries"),
    [
        ((Dense(), RELU), 1),
        ((Conv(), RELU, LayerNorm()), 24),
        ((Conv(), RELU, GlobalAvgPool()), 24**2),
        ((Conv(), Residual(Attention())), 24**2),
        ((AvgPool(), Conv()), 6),
        ((GlobalAvgPool(), Dense()), 1),
        ((Attention(),), 6**2),
    ],
)
def test_all_positions_are_held_only_where_needed(described, entries):
    assert kernel.entries_per_pair(model_of(*described).layers, (6, 4, 1)) == entries


def test_the_layers_before_a_pool_need_equal_positions_only():
    model = study({"model.kind": "pooled_cnn"}).model
    assert [kernel.entries_per_pair(h.before, (6, 4, 1)) for h in model.hidden_layers] == [24, 24]


def test_attention_reads_both_shapes_of_a_sequence_alike():
    network, x = model_of(Attention(2)).network(4, 1, 1.5), X1[..., 0].astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x[..., None])
    params = jax.tree.map(lambda leaf: np.random.default_rng(0).normal(size=leaf.shape), shapes)
    both = jax.jit(lambda: [network.apply(params, y) for y in (x[..., None], x[:, :, None])])()
    np.testing.assert_allclose(*both, rtol=1e-6)


def test_only_maps_of_the_inputs_take_the_first_layers_rate_under_mup():
    model = model_of(Attention(2), Attention(2), parameterization="mup")
    rates = jax.jit(lambda: model.adaptive_rates(16, 1, X1))()
    found = {name: affine["kernel"][0, 0] for name, affine in rates.items()}
    within = dict.fromkeys(("layer_1", "layer_2_keys", "layer_2_values", "layer_2"), 1 / 4)
    assert found == within | {"layer_1_keys": 1, "layer_1_values": 1, "read_out": 1}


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
    cnn = study({"model.kind": "cnn"}).model
    [caution] = cnn.cautions((64, 1, 1))
    assert "80% of its 5×5 window" in caution and "Conv((5, 1), 2)" in caution
    assert "Conv((1, 5), 2)" in next(cnn.cautions((1, 64, 3)))
    assert "(length, 1, features)" in next(cnn.cautions((64, 3, 1)))
    assert not [*cnn.cautions((28, 20, 1)), *cnn.cautions((4, 4, 1)), *cnn.cautions((9,))]
    assert not list(model_of(Conv((5, 1))).cautions((64, 1, 1)))
    assert list(model_of(Attention(), Conv(3, 1)).cautions((64, 8, 1)))
    assert list(model_of(Conv((5, 1)), Residual(Conv(3, 1))).cautions((64, 1, 1)))

"""Kernels between all positions, against stax's own layers and against wide networks."""

import jax
import numpy as np
import pytest
from support import images, training_setup

from ntk_vs_finite import (
    Activation,
    Attention,
    AvgPool,
    Conv,
    Dense,
    GlobalAvgPool,
    LayerNorm,
    Residual,
)
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.models.layers import kernel, tangents

RELU = Activation("relu")
X1, X2 = np.split(np.random.default_rng(0).normal(size=(5, 6, 4, 2)), [2])


def model_of(*described, **keys):
    return training_setup(
        {"model.layers": described} | {f"model.{k}": v for k, v in keys.items()}
    ).model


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
    model = training_setup({"model.kind": "pooled_cnn"}).model
    assert [kernel.entries_per_pair(h.before, (6, 4, 1)) for h in model.hidden_layers] == [24, 24]


def test_tiles_of_any_size_give_one_kernel(monkeypatch):
    limit = AnalyticKernel(
        training_setup({"model.kind": "cnn", "model.activation": "erf"}).model, 1.5
    )
    x, x_test = images(11)[0], images(6, seed=1)[0]
    whole = (*limit.on_train(x), *limit.on_test(x_test, x), *limit.hidden_covariances(x))
    monkeypatch.setattr(AnalyticKernel, "_tile_size", lambda *_: 4)
    tiled = (*limit.on_train(x), *limit.on_test(x_test, x), *limit.hidden_covariances(x))
    for ours, theirs in zip(tiled, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-13)

"""The forward pass of any Flax network: its hidden layers, and its two modes."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from ntk_vs_finite.models import forward

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
KEY = jax.random.key(0)


class Block(nn.Module):
    width: int

    @nn.compact
    def __call__(self, h):
        h = nn.tanh(3 * nn.Dense(self.width)(h))
        self.sow("intermediates", "hidden", h)
        return h


class Nested(nn.Module):
    """Its layers are sown neither in the order of their names nor each module's together."""

    width: int

    @nn.compact
    def __call__(self, x, keep=lambda h: h):
        self.sow("intermediates", "hidden", keep(h := nn.relu(nn.Dense(self.width)(x))))
        h = keep(Block(self.width, name="z")(h))
        self.sow("intermediates", "hidden", keep(h := nn.relu(nn.Dense(self.width)(h))))
        return nn.Dense(1)(keep(Block(self.width, name="a")(h)))


def test_layers_sown_in_submodules_come_in_the_order_of_the_call():
    network, expected = Nested(4), []
    params, _ = forward.init(network, KEY, X)
    z = network.apply({"params": params}, X, lambda h: (expected.append(h), h)[1])
    outputs, hidden = forward.apply_eval(network, params, X)
    np.testing.assert_allclose(outputs, z, atol=1e-6)
    assert len(hidden) == 4
    np.testing.assert_allclose(hidden, expected, atol=1e-6)


class Noisy(nn.Module):
    dropout: float

    @nn.compact
    def __call__(self, x, train):
        return nn.Dropout(self.dropout, deterministic=not train)(nn.Dense(16)(x))


def test_dropout_follows_the_key_in_training_and_is_off_in_evaluation():
    network = Noisy(0.5)
    params, statistics = forward.init(network, KEY, X)
    plain, _ = forward.apply_eval(network, params, X)
    first, again, other = (
        forward.apply_train(network, params, X, statistics, jax.random.key(seed))[0]
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert ((first == 0) != (other == 0)).any()
    assert 0.3 < (first == 0).mean() < 0.7
    np.testing.assert_allclose(first, np.where(first == 0, 0, 2 * plain), atol=1e-6)


@pytest.mark.parametrize(
    ("network", "differ"), [(Noisy(0.5), True), (Noisy(0.0), False), (Block(4), False)]
)
def test_a_train_argument_counts_only_if_it_changes_the_computation(network, differ):
    assert forward.modes_differ(network, jax.ShapeDtypeStruct(X.shape, X.dtype)) is differ

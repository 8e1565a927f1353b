"""A module's Dropout is on in training, whatever its author called the argument for that."""

import functools
import math

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from ntk_vs_finite.models import forward
from ntk_vs_finite.models.user import hidden_layers
from ntk_vs_finite.models.user.module import UserModule

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
KEY = jax.random.key(0)


def drops(width, x, deterministic):
    return nn.Dropout(0.5, deterministic=deterministic)(nn.Dense(width)(nn.Dense(width)(x)))


class Training(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, training=False):
        return drops(self.width, x, not training)


class Deterministic(nn.Module):
    width: int
    deterministic: bool | None = None

    @nn.compact
    def __call__(self, x, deterministic=None):
        deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
        return drops(self.width, x, deterministic)


class NnxDeterministic(nnx.Module):
    def __init__(self, width, rngs):
        self.first, self.second = (nnx.Linear(n, width, rngs=rngs) for n in (3, width))
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, deterministic=True):
        return self.dropout(self.second(self.first(x)), deterministic=deterministic)


@pytest.mark.parametrize("factory", [Training, Deterministic, NnxDeterministic])
def test_dropout_is_on_in_training_and_off_in_evaluation(factory):
    network = UserModule(factory).network(16, 1, math.nan)

    @jax.jit
    def both_modes():
        params, statistics = forward.init(network, KEY, X)
        noisy, _ = forward.apply_train(network, params, X, statistics, KEY)
        return noisy, *forward.apply_eval(network, params, X, statistics)

    noisy, plain, hidden = both_modes()
    assert plain.all() and 0.3 < (noisy == 0).mean() < 0.7
    assert len(hidden) == 1


def test_the_module_keeps_its_tensors_names_and_is_given_back_as_written():
    network = UserModule(Training).network(4, 1, math.nan)
    assert set(jax.eval_shape(lambda: forward.init(network, KEY, X))[0]) == {"Dense_0", "Dense_1"}
    assert hidden_layers.as_written(network) == Training(4)


def test_a_mode_that_the_author_fixed_stays_fixed():
    assert not UserModule(functools.partial(Deterministic, deterministic=True)).detect_train_mode(
        4, X
    )


@pytest.mark.parametrize("factory", [Training, NnxDeterministic])
def test_under_the_rules_of_an_earlier_release_the_argument_keeps_its_default(factory):
    assert UserModule(factory).detect_train_mode(4, X)
    assert not UserModule(factory, sets_any_mode_argument=False).detect_train_mode(4, X)

"""Whole runs of modules with BatchNorm and Dropout, in Linen and in NNX."""

from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from support import SMALL, assert_same_table, rows, run, value

import ntk_vs_finite
from ntk_vs_finite import (
    UserError,
    estimators,
)
from ntk_vs_finite.finite.trainer import Trainer

KEYS = SMALL | {"finite.optimizer": "adam", "finite.steps": (2, 5), "finite.measure": "gibbs"}


class Normed(nn.Module):
    width: int
    dropout: float = 0.2

    @nn.compact
    def __call__(self, x, train):
        h = nn.BatchNorm(use_running_average=not train, momentum=0.5)(nn.Dense(self.width)(x))
        self.sow("intermediates", "hidden", h := nn.relu(h))
        return nn.Dense(1)(nn.Dropout(self.dropout, deterministic=not train)(h))


class InNnx(nnx.Module):
    def __init__(self, width, rngs):
        self.z_first, self.norm = nnx.Linear(30, width, rngs=rngs), nnx.BatchNorm(width, rngs=rngs)
        self.drop, self.last = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(3, 1, rngs=rngs)
        self.second = nnx.Linear(width, 3, rngs=rngs)

    def __call__(self, x):
        h = nnx.relu(self.norm(self.z_first(x)))
        self.sow(nnx.Intermediate, "wide", h)
        self.sow(nnx.Intermediate, "narrow", h := nnx.tanh(self.second(self.drop(h))))
        return self.last(h)


def test_an_nnx_module_trains_and_resumes_to_the_same_table(tmp_path):
    """It is wrapped as a Linen module, so this covers the resumption of both kinds."""
    keys = KEYS | {"model.module": InNnx, "finite.batch_size": 6}
    whole, save = run(keys, tmp_path / "whole"), Trainer._save

    def save_and_die(trainer, state, step, marks):
        save(trainer, state, step, marks)
        if step == 2:
            raise KeyboardInterrupt

    with mock.patch.object(Trainer, "_save", save_and_die), pytest.raises(KeyboardInterrupt):
        run(keys, tmp_path / "killed")
    assert_same_table(run(keys, tmp_path / "killed").results, whole.results)
    assert_same_table(run(keys, tmp_path / "killed", mode="analyze").results, whole.results)
    assert "acts differently in training" in " ".join(ntk_vs_finite.load(whole.workdir).notes)

    network, variables = whole.member(16, 1)
    z, sown = network.apply(variables, whole.data.test.x, train=False, mutable="intermediates")
    np.testing.assert_allclose(z, whole.predictions(16).members[1], atol=1e-5)
    assert [h.shape for h in sown["intermediates"]["hidden"]] == [(9, 16), (9, 3)]
    before = whole.member(16, 1, step=0)[1]["batch_stats"]
    assert optax.tree.norm(optax.tree.sub(before, variables["batch_stats"])) > 0.01

    def gibbs_by_layer(member):
        _, variables = whole.member(16, member)
        _, sown = network.apply(variables, whole.data.train.x, mutable="intermediates")
        return [estimators.gibbs_information(h).i_xt for h in sown["intermediates"]["hidden"]]

    measured = rows(whole.results, "trained", "gibbs_i_xt", step=5).value
    np.testing.assert_allclose(measured, np.mean([gibbs_by_layer(i) for i in range(4)], 0), 1e-3)


def test_batch_norm_trains_as_in_a_plain_loop(tmp_path):
    def without_dropout(width):
        return Normed(width, 0.0)

    keys = {"model.module": without_dropout, "finite.optimizer": "sgd", "finite.max_tau": 0.05}
    found = run(KEYS | keys | {"taus": 0.01, "finite.learning_rate": 0.002}, tmp_path)
    (network, variables), (x, y) = (
        found.member(16, 0, step=0),
        (found.data.train.x, found.data.train.y),
    )

    @jax.jit
    def step(variables):
        def loss(params):
            z, after = network.apply(variables | {"params": params}, x, True, mutable="batch_stats")
            return optax.l2_loss(z, y).sum(), after

        grads, after = jax.grad(loss, has_aux=True)(variables["params"])
        return after | {"params": optax.tree.add_scale(variables["params"], -0.002, grads)}

    for _ in range(5):
        variables = step(variables)
    z = network.apply(variables, found.data.test.x, False)
    np.testing.assert_allclose(found.predictions(16).members[0], z, atol=1e-5)
    assert value(found.results, "trained", "feature_drift") > 0


def test_a_module_with_two_modes_cannot_be_centred(tmp_path):
    with pytest.raises(UserError, match=r"model\.center needs one fixed function"):
        run(KEYS | {"model.module": Normed, "model.center": True}, tmp_path)

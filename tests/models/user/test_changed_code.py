"""A user's code that reads a variable computes something else once that variable has changed."""

import flax.linen as nn
import numpy as np
import optax
import pytest
from support import SMALL, run

from ntk_vs_finite.config import user_code

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")


def test_a_second_run_does_not_reuse_the_programs_of_the_first(
    tmp_path, monkeypatch, renew_user_code
):
    class Linear(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            return gain * nn.Dense(1)(x)

    def optimizer(learning_rate):
        return optax.sgd(factor * learning_rate)

    def first_move(name):
        found = run(SMALL | keys, tmp_path / name, mode="train")
        return np.subtract(*(found.predictions(16, step=step).members for step in (1, 0)))

    monkeypatch.setattr(user_code, "renew", renew_user_code)
    keys = {"model.module": Linear, "finite.optimizer": optimizer, "finite.learning_rate": 1e-3}
    keys |= {"finite.steps": (0, 1), "finite.measure": (), "infinite.kernel": "analytic"}
    keys |= {"model.center": True}
    gain, factor = 1.0, 1.0
    before = first_move("before")
    gain, factor = 2.0, 3.0
    # From zero outputs, one step moves a linear model by the rate times its squared gain.
    np.testing.assert_allclose(first_move("after"), 12 * before, rtol=1e-3, atol=1e-5)

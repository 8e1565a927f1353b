"""Which of a user's modules are refused before a run, and why."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from support import SMALL, module_with, run

from ntk_vs_finite import (
    UserError,
)
from ntk_vs_finite.models.user.module import UserModule

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


class NoSwitch(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.BatchNorm(use_running_average=False)(x))


class AlwaysDrops(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.Dropout(0.5, deterministic=False)(x))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (module_with(nn.relu, dtype=jnp.bfloat16), "computes in bfloat16"),
        (module_with(lambda u: u.astype(jnp.float16).astype(u.dtype)), "computes in float16"),
        (module_with(nn.relu, param_dtype=jnp.bfloat16), "parameters of bfloat16"),
        (module_with(lambda h: h - h.mean(0)), "mixes the points within a batch"),
        (NoSwitch, "holds batch_stats .* `train` argument"),
        (AlwaysDrops, "draws random numbers .* `train` argument"),
        (lambda width: nn.Dense(2), r"outputs of shape \(2,\) .* needs \(1,\)"),
    ],
    ids=["bfloat16", "float16", "parameters", "mixing", "batch norm", "dropout", "outputs"],
)
def test_a_module_whose_numbers_would_be_wrong_is_refused(module, message):
    with pytest.raises(UserError, match=message):
        UserModule(module).check([8], X, outputs=1)


def test_a_refused_module_leaves_nothing_in_the_folder(tmp_path):
    with pytest.raises(UserError, match="computes in bfloat16"):
        run(SMALL | {"model.module": module_with(nn.relu, dtype=jnp.bfloat16)}, tmp_path)
    assert not list(tmp_path.iterdir())

"""What untrained networks show of a module's kernel."""

import math

import numpy as np
import pytest
import sampled_modules

from ntk_vs_finite.infinite.kernels.sampled.survey import Surveyor
from ntk_vs_finite.models.user.module import UserModule

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def survey(module, powers, outputs=1):
    model = UserModule(module, infers_layers=False)
    return Surveyor(model, math.nan, X, outputs, 16, powers, 64).survey()


def test_a_plain_network_has_a_read_out_and_nothing_against_it():
    found = survey(lambda width: sampled_modules.Mlp(width, 3), [0, 0, 0, 1], outputs=3)
    assert (found.obstacle, found.random_tensors) == (None, ())
    assert found.read_out == (3,)  # Dense_1/kernel. Its bias starts at zero.


def test_the_tensors_that_keep_a_kernel_random_are_named():
    found = survey(sampled_modules.Bottleneck, [0, 0, 0, 1, 0, 0])
    assert found.obstacle is None
    assert {"neck/kernel", "Dense_1/kernel"} <= set(found.random_tensors)
    assert found.floor > 0.2


@pytest.mark.parametrize(
    ("module", "powers", "outputs", "reason"),
    [
        (sampled_modules.Tied, [0], 3, "table gives each output a different kernel"),
        (sampled_modules.Squashed, [0, 0, 0, 1], 1, "not those of a linear read-out"),
        (sampled_modules.FixedDeviation, [1, 1, 0, 1], 1, "initial outputs changes by a factor"),
    ],
)
def test_a_kernel_that_the_solvers_cannot_take_is_refused(module, powers, outputs, reason):
    assert reason in survey(module, powers, outputs).obstacle

"""How each parameterisation draws a layer's parameters and scales their learning rates."""

import jax
import numpy as np
import pytest
from support import training_setup

from ntk_vs_finite import (
    Attention,
)
from ntk_vs_finite.models import forward


@pytest.mark.parametrize(
    ("name", "weight_std", "bias_std"),
    [("ntk", 1, 1), ("mup", 1, 1), ("lecun", 2 / 5, 0.5), ("pytorch", 2 / 5, 0.5 / 5)],
)
def test_parameters_start_with_their_own_deviations(name, weight_std, bias_std):
    """The fan-in is 25, σw is 2 and σb is 0.5."""
    keys = {"model.parameterization": name, "model.depth": 0, "model.bias_variance": 0.25}
    network = training_setup(keys).model.network(1, outputs=4000, weight_variance=4.0)
    params, _ = forward.init(network, jax.random.key(0), np.ones((1, 25), np.float32))
    assert params["read_out"]["kernel"].std() == pytest.approx(weight_std, rel=0.01)
    assert params["read_out"]["bias"].std() == pytest.approx(bias_std, rel=0.05)


def test_the_standard_parameterisation_is_glorot_with_no_hidden_bias():
    model = training_setup({"model.parameterization": "standard", "model.bias_variance": 0}).model
    module = model.network((50, 6), 2, 1.0)
    params = jax.jit(module.init)(jax.random.key(0), np.ones((1, 100)))["params"]
    assert [name for name, affine in params.items() if "bias" in affine] == ["read_out"]
    assert params["layer_2"]["kernel"].shape == (50, 6)
    assert np.abs(params["layer_1"]["kernel"]).max() == pytest.approx((6 / 150) ** 0.5, rel=0.01)


def test_only_maps_of_the_inputs_take_the_first_layers_rate_under_mup():
    model = training_setup(
        {"model.layers": (Attention(2),) * 2, "model.parameterization": "mup"}
    ).model
    rates = jax.jit(lambda: model.adaptive_rates(16, 1, np.ones((2, 6, 4, 2))))()
    found = {name: affine["kernel"][0, 0] for name, affine in rates.items()}
    within = dict.fromkeys(("layer_1", "layer_2_keys", "layer_2_values", "layer_2"), 1 / 4)
    assert found == within | {"layer_1_keys": 1, "layer_1_values": 1, "read_out": 1}

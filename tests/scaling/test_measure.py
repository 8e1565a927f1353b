"""Exponents that are known from theory, and what cannot be scaled."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from ntk_vs_finite import UserError, scale_to_width
from ntk_vs_finite.scaling import curvature, measure, optimizer_probes

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
NORMAL = nn.initializers.normal


def mlp(first=None, hidden=None, read_out=None, multiplier=lambda width: 1):
    """Builds two hidden layers without biases. An unset initialiser is Flax's own."""

    class Mlp(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            for name, init in (("first", first), ("hidden", hidden)):
                init = init or nn.initializers.lecun_normal()
                x = nn.gelu(nn.Dense(self.width, False, kernel_init=init, name=name)(x))
            init = read_out or nn.initializers.lecun_normal()
            return multiplier(self.width) * nn.Dense(1, False, kernel_init=init, name="out")(x)

    return Mlp


PARAMS = {"layer": {"kernel": np.ones((6, 5), np.float32), "bias": np.ones(5, np.float32)}}
WARM_UP = optax.linear_schedule(0, 0.1, 5)


@pytest.mark.parametrize(
    ("optimizer", "entrywise", "relative_steps", "decays"),
    [
        (optax.adam(WARM_UP), True, False, False),
        (optax.lion(0.1), True, False, True),
        (optax.chain(optax.clip_by_global_norm(1e3), optax.adamw(WARM_UP)), False, False, True),
        (optax.lamb(0.1), False, True, False),
    ],
    ids=["adam", "lion", "clipped adamw", "lamb"],
)
def test_the_kind_of_an_optimiser(optimizer, entrywise, relative_steps, decays):
    kind = optimizer_probes.classify(optimizer, PARAMS)
    assert (*kind[:2], bool(kind.decayed)) == (entrywise, relative_steps, decays)


def test_a_read_out_of_zeros_hides_no_gradient_and_decay_keeps_its_share():
    module = mlp(read_out=nn.initializers.zeros)
    scaling = scale_to_width(module, X, optax.adamw(0.1, weight_decay=0.5), 128, base_width=32)
    assert scaling.exponents.set_index("tensor").to_dict("split")["data"] == [
        [0, 0.5],
        [1, 1.5],
        [1, 1],
    ]
    params = mlp()(width=128).init(jax.random.key(0), X)
    zeros, state = optax.tree.zeros_like(params), scaling.optimizer.init(params)
    updates, _ = scaling.optimizer.update(zeros, state, params)
    jax.tree.map(lambda u, p: np.testing.assert_allclose(u, -0.05 * p, 1e-5), updates, params)


def test_a_layer_that_starts_to_learn_late_is_scaled_as_if_it_had_not_waited():
    rules = {"first": optax.set_to_zero(), "out": optax.adam(0.1)}
    rules["hidden"] = optax.adam(lambda step: 0.1 * (step >= 30))
    optimizer = optax.multi_transform(rules, {name: name for name in rules})
    exponents = scale_to_width(mlp(), X, optimizer, 128, base_width=32).exponents
    np.testing.assert_array_equal(exponents.update_exponent, [np.nan, 1.5, 1])


class InNnx(nnx.Module):
    def __init__(self, width, rngs):
        self.first = nnx.Linear(3, width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, rngs=rngs)
        self.out = nnx.Linear(width, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(nnx.relu(self.norm(self.first(x))))


def test_an_nnx_loop_under_lamb_moves_its_outputs_alike_at_any_width():
    """The bias before BatchNorm has no gradient, and the read-out's bias has to grow as γ."""
    scaling = scale_to_width(InNnx, X, optax.lamb(0.1), 32, base_width=32)
    assert list(scaling.exponents.tensor[scaling.exponents.gradient_exponent.isna()]) == [
        "first/bias"
    ]

    def bias_in_the_outputs(width):
        model, own = InNnx(width, nnx.Rngs(0)), scaling.at(width)
        optimizer = nnx.Optimizer(model, own.optimizer, wrt=nnx.Param)

        @nnx.jit
        def step(model, optimizer):
            optimizer.update(model, nnx.grad(lambda m: own.output_scale * m(X).sum())(model))

        for _ in range(4):
            step(model, optimizer)
        return own.output_scale * model.out.bias[0]

    assert bias_in_the_outputs(512) == pytest.approx(-0.1 * 1.1**3, rel=1e-3)


def test_activations_that_grow_are_refused_with_their_weights():
    with pytest.raises(UserError, match=r"hidden layer 2 grows.* hidden/kernel an init.*fan-in"):
        scale_to_width(mlp(hidden=NORMAL(0.2)), X, optax.sgd(0.1), 64, base_width=32)


def test_an_exponent_between_two_values_is_refused_with_its_tensor():
    pair = measure.WidthPair(mlp(multiplier=lambda width: width**-0.25), X, 32, 32)
    with pytest.raises(UserError, match=r"first/kernel cannot be scaled.*between -1 and 0"):
        pair.gradient_exponents()
    kind = optimizer_probes.OptimizerKind(False, True, decayed=("hidden/kernel",))
    with pytest.raises(UserError, match=r"decays hidden/kernel, and also sizes its steps"):
        pair.update_exponents(pair.gradient_exponents(strict=False), optax.sgd(1), kind)


def test_the_kernel_of_a_linear_module_grows_as_its_formula_has_it():
    """With `z = x W a`, `Θ = (1 + width/d) X Xᵀ`."""

    def linear(width):
        return nn.Sequential([nn.Dense(width, False), nn.Dense(1, False)])

    pair = measure.WidthPair(linear, X, 32, 32)
    found = curvature.largest_eigenvalues(pair, pair.gradient_exponents(), jnp.array(X), (3, 300))
    largest = np.linalg.eigvalsh(X @ X.T)[-1]
    assert found == pytest.approx([2 * largest, 101 * largest], rel=0.1)

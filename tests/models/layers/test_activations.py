"""The kernel of each activation, against numerical integration."""

import jax
import numpy as np
import pytest
from scipy import special
from support import training_setup

from ntk_vs_finite import (
    ACTIVATIONS,
)
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.models.layers import activations, tangents


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("variance", [0.3, 9.0])
def test_each_kernel_against_a_double_integral(name, variance):
    """One hidden layer: `K = σw² E φ(u)φ(v)` and `Θ = K + σw² cov(u, v) E φ′(u)φ′(v)`."""
    x = np.array([[1.0, 1.0], [1.6, -0.4]])
    model = training_setup(
        {"model.depth": 1, "model.activation": name, "model.bias_variance": 0}
    ).model
    found = AnalyticKernel(model, variance).on_train(x)

    covariance = variance * x @ x.T / 2
    grid = np.linspace(-7, 7, 1200)
    normals = np.stack(np.meshgrid(grid, grid)).reshape(2, -1)
    weights = np.exp(-np.square(normals).sum(0) / 2)
    u = (np.linalg.cholesky(covariance) @ normals).astype(np.float32)
    phi, slope = jax.jvp(ACTIVATIONS[name].function, (u,), (np.ones_like(u),))
    nngp, gain = (variance * np.average(np.prod(a, axis=0), weights=weights) for a in (phi, slope))
    assert found.nngp[0, 1] == pytest.approx(nngp, rel=1e-4, abs=1e-5)
    # The grid resolves a step in φ′ less well.
    assert found.ntk[0, 1] == pytest.approx(nngp + covariance[0, 1] * gain, rel=5e-4, abs=1e-5)


def test_the_erf_mixture_is_tanh():
    u = np.random.default_rng(0).normal(size=5000) * np.geomspace(0.01, 100, 5000)
    weights, slopes = activations.erf_mixture()
    np.testing.assert_allclose(special.erf(np.outer(u, slopes)) @ weights, np.tanh(u), atol=2e-7)


@pytest.mark.filterwarnings("ignore:Using JAX autodiff")
def test_tanh_has_one_kernel_in_both_forms():
    """Positions stand for points, among which are equal, opposite and zero ones."""
    x = np.concatenate(
        [
            np.random.default_rng(0).normal(size=(4, 2)) * [[1e-3], [1], [5], [30]],
            [[1, 2], [-1, -2], [0, 0]],
        ]
    )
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

"""The forecast, against the flow of a network's whole empirical kernel."""

import jax
import jax.flatten_util
import numpy as np
import pytest
from scipy import linalg
from support import SMALL, images, run, settings, training_setup

from ntk_vs_finite import Dense, UserError
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite import forecast
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.runtime.precision import on_host

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")


def test_the_expansion_is_the_derivative_of_the_flow_in_its_kernel():
    keys = SMALL | {"data.train_size": None, "data.test_size": None, "finite.ridge": 0.05}
    given, taus = training_setup(keys), (0.0, 0.3, 5.0, np.inf)
    data = data_lib.load(settings(keys).data, images(12, 2, 3), images(6, 2, 3, seed=1))
    network, x = AnalyticKernel(given.model, 1.0), np.concatenate([data.train.x, data.test.x])
    expansion = forecast.expand(network, data, data.test.x, given.recipe, taus)
    finite = given.model.network(8, 3, 1.0)

    @jax.jit
    def of_a_network(x):
        variables = jax.tree.map(lambda a: a.astype(float), finite.init(jax.random.key(0), x))
        flat, unflatten = jax.flatten_util.ravel_pytree(variables)

        def outputs(flat):
            return finite.apply(unflatten(flat), x)

        ours = forecast.first_order(outputs, flat, data.train.y - outputs(flat)[:12], expansion)
        return ours, outputs(flat), jax.jacrev(outputs)(flat).reshape(18 * 3, -1)

    with on_host():
        ours, z, jacobian = jax.device_get(of_a_network(x.astype(float)))
    theta = np.kron(network.on_test(x, data.train.x).ntk, np.eye(3))
    delta = jacobian @ jacobian[:36].T - theta

    def flow(kernel, tau):
        rates, residual = kernel[:36] + 0.05 * np.eye(36), (data.train.y - z[:12]).ravel()
        left = linalg.expm(-tau * rates) @ residual if tau < np.inf else 0
        return kernel @ np.linalg.solve(rates, residual - left)

    for tau, found in zip(taus, ours, strict=True):
        exact = (flow(theta + 1e-6 * delta, tau) - flow(theta - 1e-6 * delta, tau)) / 2e-6
        assert np.linalg.norm(found.ravel() - exact) <= 5e-3 * np.linalg.norm(exact)


def test_many_outputs_are_foretold_as_wide_kernels_give_them():
    """Linear networks `a W x` of width 2,048, whose two kernels need no Jacobian."""
    keys = {"model.layers": (Dense(),), "model.bias_variance": 0, "data.standardize": False}
    given, rng, (n, d, k) = training_setup(keys), np.random.default_rng(0), (8, 8, 64)
    x, y = rng.normal(size=(n, d)), 0.1 * rng.normal(size=(n, k))
    data = data_lib.load(settings(keys).data, (x, y), (x, y))
    network, gram = AnalyticKernel(given.model, 1.0), x @ x.T / d
    [foretold] = forecast.coefficients(network, data, given.recipe, (1.0,), seed=0)["train"]

    squares, limit = [], linalg.expm(-2 * gram)
    for _ in range(12):
        h, a = x @ rng.normal(size=(d, 2048)) / d**0.5, rng.normal(size=(2048, k))
        kernel = (np.kron(h @ h.T, np.eye(k)) + np.kron(gram, a.T @ a)) / 2048
        residual = y - h @ a / 2048**0.5
        apart = linalg.expm(-kernel) @ residual.ravel() - (limit @ residual).ravel()
        squares.append(2048 * np.mean(apart**2))
    assert foretold.value == pytest.approx(np.sqrt(np.mean(squares)), rel=0.08)


def test_a_forecast_trains_nothing_and_foretells_the_gap(tmp_path):
    keys = SMALL | {"model.depth": 1, "finite.measure": (), "finite.members": 8, "taus": 1.0}
    keys["finite.widths"] = 1024
    foretold = run(keys, tmp_path, mode="forecast").forecast.set_index("split").loc["test"]
    assert not any((tmp_path / "checkpoints").iterdir())
    found = run(keys, tmp_path)
    gap = found.results.query("quantity == 'output_rms' and split == 'test'").iloc[0]
    assert abs(foretold.coefficient / 32 - gap.value) < 2.5 * gap.stderr < 0.5 * gap.value
    assert "forecast" in [line.get_label() for line in found.plot("gap_output_rms").axes[1].lines]
    with pytest.raises(UserError, match="needs a limit in closed form"):
        run(keys | {"finite.optimizer": "adam"}, tmp_path / "adam", mode="forecast")

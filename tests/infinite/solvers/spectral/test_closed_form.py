"""Each closed form against something that shares none of its algebra.

At depth 0 the network is an explicit linear model, whose flow an ODE solver can follow.
"""

import math
import types

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats
from support import images, rows, run, settings, training_setup, value

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite import kernels
from ntk_vs_finite.infinite.solvers.spectral import closed_form, mode_progress, spectrum
from ntk_vs_finite.models.layers import LayerContext, sequential, tangents

TAUS = (0.05, 1.0, 20.0)


@pytest.mark.parametrize(("kind", "activation", "classes"), [("mlp", "relu", 2), ("cnn", "erf", 3)])
def test_moments_match_neural_tangents(kind, activation, classes):
    given = training_setup({"model.kind": kind, "model.activation": activation})
    data = data_lib.load(
        settings({}).data, images(14, classes=classes), images(9, classes=classes, seed=1)
    )
    modes = spectrum.decompose(kernels.AnalyticKernel(given.model, 1.5), data)
    taus = np.logspace(-2, 6, 40)

    context = LayerContext(data.train.x.shape[1:], given.model.widths(1, 1))
    _, _, kernel_fn = sequential.to_stax(given.model.layers, context, given.model.scaling(1.5))
    x, x_test = (split.x.astype(np.float64) for split in (data.train, data.test))

    @jax.jit
    def predict(x, y, x_test):
        ensemble = tangents.load("predict").gradient_descent_mse_ensemble(kernel_fn, x, y)
        return [ensemble(taus * y.size, at, "ntk", True) for at in (None, x_test)]

    with jax.enable_x64(True):
        theirs = jax.tree.map(np.asarray, predict(x, data.train.y, x_test))
    for points, (mean, covariance) in zip((modes.train, modes.test), theirs, strict=True):
        ours = closed_form.moments(modes, points, mode_progress.under_flow(modes.values, 0.0, taus))
        np.testing.assert_allclose([z.mean for z in ours], mean, atol=1e-6)
        variance = np.einsum("tii->ti", covariance)
        np.testing.assert_allclose([z.variance for z in ours], variance, atol=1e-6)


@pytest.fixture(scope="module", params=[2, 3], ids=["two classes", "three classes"])
def linear(request, tmp_path_factory):
    """The table at depth 0, and 20,000 explicit linear models taken along their flow."""
    train, test = (images(n, side=3, classes=request.param, seed=n) for n in (6, 12))
    keys = {"model.depth": 0, "model.bias_variance": 0.3, "finite.widths": (), "taus": TAUS}
    found = run(keys, tmp_path_factory.mktemp("linear"), train=train, test=test)
    jacobian, test_jacobian = (
        np.column_stack(
            [split.x.reshape(len(split), 9) * (1.5 / 9) ** 0.5, [0.3**0.5] * len(split)]
        )
        for split in (found.data.train, found.data.test)
    )
    y = found.data.train.y
    start = np.random.default_rng(0).normal(size=(20_000, 10, y.shape[1]))

    def velocity(theta):
        return jacobian.T @ (y - jacobian @ theta)

    def flow(_, state):
        """The parameters, each path's length, then the bound and the energy."""
        change = velocity(state[: start.size].reshape(start.shape))
        speed_sq = np.square(jacobian @ change).sum((1, 2))
        return np.r_[change.ravel(), speed_sq**0.5, speed_sq.mean() ** 0.5, speed_sq.mean()]

    state = np.r_[start.ravel(), np.zeros(len(start) + 2)]
    states = integrate.solve_ivp(flow, (0, TAUS[-1]), state, t_eval=TAUS, rtol=1e-5).y.T
    return found, {
        tau: types.SimpleNamespace(
            shift=(theta := state[: start.size].reshape(start.shape)) - start,
            velocity=velocity(theta),
            z={"train": jacobian @ theta, "test": test_jacobian @ theta},
            untrained=test_jacobian @ start,
            path=(state[start.size : -2].mean(), *state[-2:]),
            trace=y.shape[1] * np.square(jacobian).sum(),
        )
        for tau, state in zip(TAUS, states, strict=True)
    }


@pytest.mark.parametrize("tau", TAUS)
def test_parameters_and_paths_of_a_linear_model(linear, tau):
    table, now = linear[0].results, linear[1][tau]
    distance = np.square(now.shift).sum((1, 2)).mean()
    expected = {
        "fisher_trace": now.trace,
        "param_distance_sq": distance,
        "i_theta_d_estimate": distance + tau * now.trace,
        "i_theta_d_rate": 2 * (now.shift * now.velocity).sum((1, 2)).mean() + now.trace,
        **dict(zip(("path_length", "path_length_bound", "path_energy"), now.path, strict=True)),
    }
    found = {name: value(table, "infinite", name, tau=tau) for name in expected}
    assert found == pytest.approx(expected, rel=0.015)


def mutual_information(joint):
    joint = joint / joint.sum()
    return stats.entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel())


@pytest.mark.parametrize("tau", TAUS)
def test_outputs_of_a_linear_model(linear, tau):
    found, now = linear[0], linear[1][tau]
    expected, rng = {}, np.random.default_rng(1)
    for name, z in now.z.items():
        split = found.data.split(name)
        named = (z[..., 0] > 0).astype(int) if z.shape[-1] == 1 else z.argmax(-1)
        expected["loss", name] = np.square(split.y - z).sum(-1).mean() / 2
        expected["accuracy", name] = np.mean(named == split.labels)
        likelihood = stats.norm.pdf(split.y, z).prod(-1).mean(0)
        expected["marginal_log_likelihood", name] = np.log(likelihood).mean()
        if name == "train":
            counts = np.array([np.bincount(column, minlength=3) for column in named.T])
            i_y = mutual_information(found.data.one_hot(split).T @ counts)
            expected["i_y_yhat", name] = i_y
            expected["i_xbar_yhat", name] = mutual_information(counts) - i_y
    expected["gen_gap", "test"] = expected["accuracy", "train"] - expected["accuracy", "test"]

    z, labels = now.z["test"], found.data.test.labels
    density, prior = (stats.norm(a.mean(0), a.std(0)) for a in (z, now.untrained))
    expected["i_zd_upper", "test"] = (density.logpdf(z) - prior.logpdf(z)).sum(-1).mean()
    scores = np.concatenate([-z, z], -1) if z.shape[-1] == 1 else z
    margins = scores - np.take_along_axis(scores, labels[None, :, None], -1)

    def decoded(beta):  # The classes have equal shares.
        return np.log(margins.shape[-1]) - np.log(np.exp(beta * margins).sum(-1)).mean()

    expected["i_zy_lower", "test"] = decoded(1.0)
    expected["i_zy_fitted", "test"] = max(map(decoded, np.linspace(0, 2, 21)))

    table = density.pdf(z[rng.choice(len(z), 4000), :, None]).prod(-1)  # (draws, i, j)
    own, others = np.einsum("dii->di", table), (table * (1 - np.eye(12))).sum(-1)
    expected["i_zx_lower", "test"] = np.log(own / (own + others) * 12).mean()
    expected["i_zx_upper", "test"] = np.log(own / others * 11).mean()

    ours = {key: value(found.results, "infinite", *key, tau=tau) for key in expected}
    assert ours == pytest.approx(expected, rel=0.02, abs=0.015)


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    keys = {"data.train_size": 5, "data.test_size": 400, "finite.widths": (), "taus": TAUS}
    return run(keys, tmp_path_factory.mktemp("gaussian"))


@pytest.mark.parametrize("tau", TAUS[:2])
def test_i_theta_d_lower_is_the_information_of_a_gaussian_channel(gaussian, tau):
    nngp, ntk, _ = kernels.AnalyticKernel(training_setup({}).model, 1.5).on_train(
        gaussian.data.train.x
    )
    r = linalg.expm(-tau * ntk)
    noise = r @ nngp @ r
    signal = gaussian.data.noise_variance * (np.eye(5) - r) @ (np.eye(5) - r)
    entropy, given_y = (stats.multivariate_normal(cov=c).entropy() for c in (noise + signal, noise))
    found = value(gaussian.results, "infinite", "i_theta_d_lower", tau=tau)
    assert found == pytest.approx(entropy - given_y, rel=1e-6)


def test_i_zy_of_real_targets_by_sampling(gaussian):
    z, y = gaussian.predictions(tau=1.0), gaussian.data.test.y[:, 0]
    drawn = np.random.default_rng(0).normal(z.mean[:, 0], z.variance**0.5, (5000, 400))
    r = np.corrcoef(drawn.ravel(), np.tile(y, 5000))[0, 1]
    lower = stats.norm.entropy() + stats.norm.logpdf(y, drawn).mean()
    found = [value(gaussian.results, "infinite", f"i_zy_{q}", tau=1.0) for q in ("fitted", "lower")]
    assert found == pytest.approx([-np.log(1 - r**2) / 2, lower], abs=0.002)


@pytest.mark.parametrize("seed", range(3))
def test_what_always_holds(tmp_path, seed):
    rng = np.random.default_rng(seed)
    train, test = (images(n, side=3, classes=2 + seed % 3, seed=seed + n) for n in (20, 13))
    keys = {
        "model.activation": ("relu", "erf")[seed % 2],
        "model.weight_variances": rng.uniform(0.1, 6),
        "model.bias_variance": rng.uniform(0, 0.5),
        "finite.widths": (),
        "taus": (0, *10 ** rng.uniform(-3, 6, 5), math.inf),
    }
    table = run(keys, tmp_path / "a", train=train, test=test).results

    def series(quantity):
        return rows(table, "infinite", quantity).value.to_numpy()

    assert (series("i_zx_lower") <= series("i_zx_upper") + 1e-12).all()
    assert (series("i_zx_lower") <= math.log(13)).all()
    assert (series("path_length") <= series("path_length_bound")).all()
    assert (np.diff(series("path_length")) >= 0).all()
    never_negative = table[table.quantity.str.match("gibbs|i_zx|i_zd|i_y_yhat|i_xbar|i_zy_fitted")]
    assert (never_negative.value >= -1e-9 - 3 * never_negative.stderr.fillna(0)).all()

    shuffled = [(x[i], y[i]) for x, y in (train, test) for i in [rng.permutation(len(x))]]
    again = run(keys, tmp_path / "b", train=shuffled[0], test=shuffled[1]).results
    pd.testing.assert_frame_equal(again, table, rtol=1e-5, atol=1e-6)

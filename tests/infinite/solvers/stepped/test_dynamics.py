"""The stepped limit, the ridge and the Bayesian network, against what shares no algebra."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from support import SMALL, rows, run, settings, training_setup, value

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.solvers.spectral.dynamics import SpectralDynamics
from ntk_vs_finite.infinite.solvers.stepped import dynamics
from ntk_vs_finite.infinite.solvers.stepped.dynamics import DenseSteps
from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.scoring.scorer import Scorer

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 4))
LABELS = np.arange(24) % 3
ARRAYS = {"train": (X[:15], LABELS[:15]), "test": (X[15:], LABELS[15:])}
CLASSES = {"data.task": "classification", "data.train_size": None, "data.test_size": None}


def solvers(keys, **arrays):
    given = training_setup(SMALL | keys)
    data = data_lib.load(settings(SMALL | keys).data, **arrays).canonical()
    arguments = (AnalyticKernel(given.model, 1.5), data, given.recipe, 0)
    return given, SpectralDynamics(*arguments), DenseSteps(*arguments)


def starts(data, outputs, members=3):
    return {s: RNG.normal(size=(members, len(data.split(s)), outputs)) for s in ("train", "test")}


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "flow"])
@pytest.mark.parametrize("ridge", [0.0, 0.3])
def test_the_two_solvers_agree_under_the_squared_loss_and_full_batches(optimizer, ridge):
    keys = CLASSES | {"finite.optimizer": optimizer, "finite.ridge": ridge}
    given, spectral, stepped = solvers(keys, **ARRAYS)
    schedule, begun = given.schedule(0.02, 15), starts(spectral.data, 3)
    pairs = list(
        zip(
            spectral.solve(schedule, begun).snapshots,
            stepped.solve(schedule, begun).snapshots,
            strict=True,
        )
    )
    assert len(pairs) == 3
    for one, other in pairs:
        for ours, theirs in zip(*map(jax.tree.leaves, (one.twins, other.twins)), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-8, rtol=0)
        for split in ("train", "test"):
            for ours, theirs in zip(
                *(at.ensemble.outputs[split][:2] for at in (one, other)), strict=True
            ):
                np.testing.assert_allclose(ours, theirs, atol=1e-8, rtol=0)
        distances, lengths = (
            [at.ensemble.totals[name] for at in (one, other)]
            for name in ("param_distance_sq", "path_length")
        )
        assert distances[0].value == pytest.approx(distances[1].value, abs=1e-8)
        assert lengths[0].value == pytest.approx(lengths[1].value, abs=4 * lengths[1].stderr)


def test_cross_entropy_follows_the_flow_that_neural_tangents_integrates(monkeypatch):
    monkeypatch.setattr(dynamics, "sample_size", lambda *_: 4)  # Only the twin is compared.
    keys = CLASSES | {"finite.objective": "cross_entropy", "finite.steps": 4000}
    given, _, limit = solvers(keys, **ARRAYS)
    data, begun, kernels = limit.data, starts(limit.data, 3, members=1), limit.matrices
    [reached] = limit.solve(given.schedule(0.005, 15), begun).snapshots

    def loss(z, y):
        return -jnp.mean(jnp.sum(jax.nn.log_softmax(z) * y, axis=1))

    with on_host():
        predict = tangents.load("predict").gradient_descent(
            loss, kernels["train"].ntk, data.one_hot(data.train)
        )
        flowed = predict(20.0, begun["train"][0], begun["test"][0], kernels["test"].ntk)
    train, test = jax.device_get(flowed)
    assert np.abs(train - begun["train"][0]).max() > 1
    np.testing.assert_allclose(reached.twins.train[0], train, atol=1e-3)
    np.testing.assert_allclose(reached.twins.test[0], test, atol=1e-3)


def test_the_ridge_and_the_posterior_are_those_of_neural_tangents(tmp_path):
    ridge, keys = 0.2, SMALL | {"finite.widths": (), "infinite.nngp": True, "model.depth": 1}
    found = run(keys | {"finite.ridge": ridge}, tmp_path)
    train, test, stax = found.data.train, found.data.test, tangents.load("stax")
    layers = stax.Dense(1, 1.0, 0.1), stax.Erf(), stax.Dense(1, 1.0, 0.1)
    kernel_fn, options = stax.serial(*layers)[2], {"diag_reg_absolute_scale": True}
    with on_host():
        predict = tangents.load("predict").gradient_descent_mse_ensemble(
            kernel_fn, train.x, train.y, diag_reg=ridge, **options
        )
        posterior = predict(x_test=test.x, get="nngp", compute_cov=True)
        ridged = {tau: predict(tau and tau * 12, test.x, "ntk") for tau in (0.3, None)}
        prior = kernel_fn(train.x, None, "nngp")
        np.testing.assert_allclose(found.kernels("test").ntk, kernel_fn(test.x, train.x, "ntk"))
    ours = found.predictions(ensemble="nngp")
    np.testing.assert_allclose(ours.mean, posterior.mean, atol=1e-9)
    np.testing.assert_allclose(ours.variance, np.diag(posterior.covariance), atol=1e-9)
    for tau, mean in ridged.items():
        np.testing.assert_allclose(found.predictions(tau=tau or math.inf).mean, mean, atol=1e-9)
    density = stats.multivariate_normal(cov=np.asarray(prior) + ridge * np.eye(12))
    assert value(found.results, "nngp", "log_evidence") == pytest.approx(density.logpdf(train.y.T))
    misfit = np.square(ours.mean - test.y).mean() / 2
    assert value(found.results, "nngp", "ensemble_loss", "test") == pytest.approx(misfit)


def test_draws_give_the_exact_moments_within_their_errors(monkeypatch):
    given, _, limit = solvers({"finite.batch_size": 5, "taus": 0.5})
    schedule, begun = given.schedule(0.02, 12), starts(limit.data, 1)
    ensembles = [limit.solve(schedule, begun).snapshots[-1].ensemble]
    monkeypatch.setattr(dynamics, "EXACT_POINTS", 0)
    ensembles.append(limit.solve(schedule, begun).snapshots[-1].ensemble)
    exact, drawn = Scorer(limit.data, given.recipe, 0).score_limit(ensembles, {})
    names = {"loss", "ensemble_loss", "i_zx_lower", "i_zd_upper", "param_distance_sq"}
    for key in {key[0]: key for key in exact if key[0] in names}.values():
        one, other = exact[key], drawn[key]
        assert math.isnan(one.stderr)
        assert 0 < abs(one.value - other.value) < 4 * other.stderr < one.value, key
        names.remove(key[0])
    assert not names


def cosine(learning_rate):
    schedule = optax.cosine_decay_schedule(learning_rate, 12)
    return optax.sgd(schedule, momentum=0.8, nesterov=True)


# The benchmark `twins` runs all the mixes.
MIXES = [
    ("squared", None, 0.0, False, cosine, "ntk"),
    ("squared", 4, 0.3, True, "momentum", "pytorch"),
    ("squared", None, 0.3, True, "flow", "ntk"),
    ("cross_entropy", None, 0.3, False, "sgd", "lecun"),
    ("cross_entropy", 4, 0.0, True, cosine, "ntk"),
]
NAMES = (
    "finite.objective",
    "finite.batch_size",
    "finite.ridge",
    "model.center",
    "finite.optimizer",
)


@pytest.mark.parametrize("mix", MIXES)
def test_a_linear_model_is_its_own_twin(tmp_path, mix):
    keys = dict(zip((*NAMES, "model.parameterization"), mix, strict=True))
    keys |= CLASSES | {"model.depth": 0, "finite.steps": (3, 14), "taus": (0.1, 0.5)}
    table = run(SMALL | keys | {"finite.measure": ()}, tmp_path, **ARRAYS).results
    assert rows(table, "gap", "output_rms").value.between(0, 2e-6).sum() == 4
    for quantity in ("loss", "path_length", "param_distance_sq"):
        trained, twin = (rows(table, name, quantity).value for name in ("trained", "twin"))
        assert twin.min() > 1e-4
        np.testing.assert_allclose(trained, twin, rtol=2e-5)


def test_batches_are_those_of_a_plain_loop_and_repeats_add():
    given, _, limit = solvers({"finite.batch_size": 5, "taus": 0.2})
    schedule, begun = given.schedule(0.02, 12), starts(limit.data, 1, members=1)
    batches, z = schedule.rows(0, 10), begun["train"][0].copy()
    assert any(len(set(batch)) < 5 for batch in batches)
    assert (np.sort(batches.ravel()[:48].reshape(4, 12)) == np.arange(12)).all()
    for batch in batches:
        for row, error in zip(batch, z[batch] - limit.data.train.y[batch], strict=True):
            z -= 0.02 * 12 / 5 * limit.matrices["train"].ntk[:, [row]] * error
    [reached] = limit.solve(schedule, begun).snapshots
    np.testing.assert_allclose(reached.twins.train[0], z, atol=1e-12)
    assert not np.array_equal(dataclasses.replace(schedule.batches, seed=1).rows(0, 10), batches)

"""The closed form against an independent implementation's values, and on awkward inputs."""

import math

import numpy as np
import pandas as pd
import pytest
from support import DATA, closed_form, images, rows, run, settings, training_setup, value

from ntk_vs_finite import UserError
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.solvers import ExactSolver

EXPECTED = pd.read_csv(DATA / "reference" / "expected.csv")
SAMPLED = ("path_length", "path_length_bound", "i_zx_lower", "i_zx_upper", "gibbs_i_xt")
CASES = DATA / "cases"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return {
        activation: closed_form(
            DATA / "reference" / "train.csv",
            tmp_path_factory.mktemp(activation),
            {
                "data.test_path": DATA / "reference" / "test.csv",
                "model.activation": activation,
                "taus": (0.1, 10, 1e10),
            },
        ).results
        for activation in ("relu", "erf")
    }


@pytest.mark.parametrize(
    "row", list(EXPECTED.itertuples()), ids=lambda row: "-".join(map(str, row[1:6]))
)
def test_reference_row(tables, row):
    place = {"layer": row.layer} if math.isnan(row.tau) else {"tau": row.tau}
    found = rows(tables[row.activation], "infinite", row.quantity, row.split, **place).value
    assert len(found) == (3 if math.isnan(row.tau) else 1)
    tolerance = 0.02 if row.quantity in SAMPLED else 1e-5
    np.testing.assert_allclose(found, row.value, rtol=tolerance, atol=1e-12)


def training_loss(run, tau):
    return value(run.results, "infinite", "loss", "train", tau=tau)


@pytest.mark.parametrize("activation", ["relu", "erf"])
def test_repeated_rows_are_fitted_by_their_mean(tmp_path, activation):
    found = closed_form(CASES / "repeated-rows.csv", tmp_path, {"model.activation": activation})
    assert training_loss(found, math.inf) == pytest.approx(0.08122031, rel=1e-6)


def test_repeated_images_in_different_tiles_are_fitted_by_their_mean(monkeypatch):
    monkeypatch.setattr(AnalyticKernel, "_tile_size", lambda *_: 8)
    x, y = images(20, side=4)[0], np.random.default_rng(0).normal(size=30)
    keys = {"model.kind": "cnn", "data.standardize": False, "data.task": "regression"}
    data = data_lib.load(settings(keys).data, (np.concatenate([x, x[:10]]), y), (x[:4], y[:4]))
    setup, y = training_setup(keys), data.train.y
    dynamics = ExactSolver(data, 0).under_flow(AnalyticKernel(setup.model, 1.5), setup.recipe)
    means = (y[:10] + y[20:]) / 2
    for tau in (1e10, math.inf):
        z = dynamics.predict(tau, "train")
        np.testing.assert_allclose(z.mean, np.concatenate([means, y[10:20], means]), atol=1e-8)
        np.testing.assert_allclose(z.variance, 0, atol=1e-10)


def test_close_points_on_a_line(tmp_path):
    keys = {"model.activation": "erf", "taus": (1, 100, 1e10, math.inf)}
    found = closed_form(CASES / "line.csv", tmp_path, keys)
    assert training_loss(found, 1) == pytest.approx(0.0246262, rel=1e-5)
    assert training_loss(found, 100) == pytest.approx(0.000558064, rel=1e-5)
    for tau in (1e10, math.inf):
        assert 0 <= training_loss(found, tau) < 1e-6
        assert (found.predictions(tau=tau).variance >= 0).all()
    assert len(rows(found.results, "infinite", "loss", "test")) == 4
    assert any("eigenvalues are zero to within rounding" in note for note in found.notes)


def test_parallel_relu_inputs_do_not_train_on_rounding(tmp_path):
    """With no bias a ReLU network on a line is one slope on each side, whatever the time."""
    keys = {"model.bias_variance": 0, "taus": (1e10, math.inf)}
    found = closed_form(CASES / "line.csv", tmp_path, keys)
    x, y = pd.read_csv(CASES / "line.csv").to_numpy().T
    features = np.column_stack([np.maximum(x, 0), np.minimum(x, 0)])
    expected = np.linalg.lstsq(features, y)[1][0] / 2 / len(y)
    for tau in (1e10, math.inf):
        assert training_loss(found, tau) == pytest.approx(expected, rel=1e-5)


def test_an_input_with_no_variance(tmp_path):
    found = closed_form(CASES / "zero-row.csv", tmp_path, {"model.bias_variance": 0})
    assert training_loss(found, math.inf) == pytest.approx(0.174845, rel=1e-5)
    assert len(rows(found.results, "infinite", "loss", "test")) == found.results.tau.nunique()
    for quantity in ("i_zx_lower", "i_zd_upper"):
        assert rows(found.results, "infinite", quantity).empty
        assert any(note.startswith(quantity) and "left out" in note for note in found.notes)


def test_raw_units(tmp_path):
    keys = {"data.name": "file", "data.path": CASES / "raw-units.csv", "finite.widths": ()}
    found = run(keys | {"data.task": "classification", "taus": math.inf}, tmp_path)
    for split in (found.data.train, found.data.test):
        assert len(set(split.labels)) == len(found.data.classes) > 1
    assert value(found.results, "infinite", "accuracy", "test") > 0.9


def test_a_kernel_that_overflows_is_named(tmp_path):
    with pytest.raises(UserError, match=r"overflows at depth 40 with weight variance 100000"):
        closed_form(
            CASES / "line.csv", tmp_path, {"model.depth": 40, "model.weight_variances": 1e5}
        )
    assert not list(tmp_path.iterdir())


def test_too_many_points_are_refused_with_a_size_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr("ntk_vs_finite.runtime.host.free_memory", lambda: 16e9)
    with pytest.raises(UserError, match=r"60,000 .* needs \d+\.\d GB.*train_size=1\d000 "):
        run({"data.train_size": 60_000, "finite.widths": (), "infinite.solver": "exact"}, tmp_path)
    assert not list(tmp_path.iterdir())


def test_what_diverges_has_no_row_at_infinity(tmp_path):
    keys = {"data.train_size": 8, "data.test_size": 8, "finite.widths": (), "taus": (1, math.inf)}
    table = run(keys, tmp_path).results
    early, late = (set(table.quantity[table.tau == tau]) for tau in (1, math.inf))
    assert early - late == {"i_theta_d_estimate", "i_theta_d_lower"}

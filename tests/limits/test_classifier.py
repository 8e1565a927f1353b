"""One run under cross-entropy: its rate, its twins, its scores and its report."""

import jax
import numpy as np
import pandas as pd
import pytest
from support import SMALL, images, rows, run, value

import ntk_vs_finite
from ntk_vs_finite import estimators

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    keys = SMALL | {"finite.objective": "cross_entropy", "finite.widths": (8, 32, 128)}
    keys |= {"data.task": "classification", "data.train_size": None, "data.test_size": None}
    keys |= {"finite.members": 8, "finite.steps": (4, 30), "model.depth": 1}
    folder = tmp_path_factory.mktemp("classifier")
    return run(keys, folder, train=images(18, 3, 3), test=images(15, 3, 3, seed=1))


def test_a_classifier_has_twins_a_verdict_and_the_three_estimators(classifier):
    table = classifier.results
    for ensemble in ("trained", "matched", "gap", "corrected"):
        assert set(table.quantity[table.ensemble == ensemble]) > {
            "i_zx_lower",
            "path_length",
            "gibbs_i_xt",
            "i_zx_observed",
            "fisher_trace",
        }
    early, late = (
        rows(table, "twin", "fisher_trace", width=128, step=s).value.item() for s in (4, 30)
    )
    assert abs(value(table, "gap", "fisher_trace", width=128, step=30)) < 0.1 * late < 0.1 * early
    assert rows(table, "matched", "loss").stderr.gt(0).all()
    verdict = classifier.convergence.query("quantity == 'output_rms' and split == 'test'").iloc[-1]
    assert verdict.step == 30 and -0.9 < verdict.exponent < -0.3

    logits, labels = classifier.predictions(32).members, classifier.data.test.labels
    mean = np.mean(jax.nn.softmax(logits), axis=0)
    at = {"split": "test", "width": 32, "step": 30}
    assert value(table, "trained", "ensemble_accuracy", **at) == np.mean(mean.argmax(1) == labels)
    loss = -np.log(mean[np.arange(15), labels]).mean()
    assert value(table, "trained", "ensemble_loss", **at) == pytest.approx(loss, rel=1e-5)
    plane = np.linalg.svd(np.eye(3) - 1 / 3)[0][:, :2]
    found = rows(table, "trained", "i_zx_lower", **at).iloc[0]
    assert estimators.i_zx(logits @ plane).lower == pytest.approx(found.value, abs=0.03)


def test_the_modes_figure_draws_the_spectrum_and_what_is_learned(classifier):
    spectrum, kernel, y = classifier.spectrum(), classifier.kernels().ntk, classifier.data.train.y
    assert spectrum.eigenvalue.is_monotonic_decreasing
    assert spectrum.eigenvalue @ spectrum.target_power == pytest.approx(np.trace(y.T @ kernel @ y))
    eigenvalues, share, learned = ntk_vs_finite.load(classifier.workdir).plot("modes").axes
    assert eigenvalues.lines[0].get_ydata()[0] == pytest.approx(spectrum.eigenvalue[0])
    assert share.lines[0].get_ydata()[-1] == pytest.approx(1)
    early, late = (line.get_ydata() for line in learned.lines[::2])
    assert late[0] > early[0] > 0 and late[:3].mean() > late[-3:].mean()


def test_cross_entropy_takes_one_rate_from_the_kernel(classifier):
    curvature = np.linalg.eigvalsh(classifier.kernels().ntk)[-1] / (2 * 18)
    rates = pd.read_csv(f"{classifier.workdir}/widths.csv").learning_rate
    np.testing.assert_allclose(rates, 2 / (8 * curvature))
    assert len(rows(classifier.results, "matched", "i_zx_lower", step=30)) == 1


def test_a_classifiers_report_leads_with_its_probabilities(classifier):
    with open(f"{classifier.workdir}/report.html") as file:
        page = file.read()
    assert "predicted probabilities match those of its infinite twin to within 0.05" in page
    assert list(classifier.summary().quantity[:2]) == ["probability_rms", "accuracy"]


def test_a_classifiers_gap_is_the_distance_of_its_centred_logits(classifier):
    logits, twins = (classifier.predictions(32, ensemble=e).members for e in ("trained", "twin"))
    distance = value(classifier.results, "gap", "output_rms", "test", width=32, step=30)
    assert distance == pytest.approx(np.sqrt(np.var(logits - twins, axis=-1).mean()))

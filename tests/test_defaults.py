"""What a run does when its config leaves a choice open, and which limit it then shows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import SMALL, plan, rows, run, training_setup, value

pytestmark = pytest.mark.usefixtures("without_sharpness")

KEYS = SMALL | {"model.depth": 1, "finite.measure": ()}


@pytest.mark.parametrize(
    ("scheme", "variances"),
    [("ntk", (1.5, 0.01)), ("lecun", (1, 0)), ("standard", (1, 0)), ("pytorch", (1 / 3, 1 / 3))],
)
def test_each_scheme_starts_from_its_own_variances(scheme, variances):
    model = plan({"model.parameterization": scheme}).settings.model
    assert (*model.weight_variances, model.bias_variance) == variances
    given = {"model.weight_variances": 2, "model.bias_variance": 0}
    model = plan({"model.parameterization": scheme} | given).settings.model
    assert (*model.weight_variances, model.bias_variance) == (2, 0)


def test_the_report_says_that_standard_is_glorots():
    assert "Glorot" in training_setup({"model.parameterization": "standard"}).model.description


@pytest.mark.parametrize("keys", [{"finite.batch_size": 3}, {"finite.optimizer": "momentum"}])
def test_the_limit_that_is_drawn_is_the_one_that_the_networks_approach(keys, tmp_path):
    found = run(KEYS | keys, tmp_path)
    matched, flow = (
        rows(found.results, name, "path_length").value for name in ("matched", "infinite")
    )
    [black] = [
        line for line in found.plot("path_length").axes[0].lines if line.get_color() == "black"
    ]
    np.testing.assert_allclose(black.get_ydata(), matched)
    assert matched.iloc[-1] != pytest.approx(flow.iloc[-2], rel=0.2)
    scale = found.convergence.query("quantity == 'path_length'").scale
    np.testing.assert_allclose(scale, matched)
    np.testing.assert_array_equal(
        found.predictions().mean, found.predictions(ensemble="matched").mean
    )


def test_the_gap_of_a_relu_networks_path_does_not_depend_on_the_headroom(tmp_path):
    """Counting every step, the two gaps differ by more than the larger one's size."""
    rng = np.random.default_rng(0)
    data = rng.normal(size=(48, 3)), rng.normal(size=48)
    keys = KEYS | {"model.activation": "relu", "finite.widths": (8,), "finite.members": 3}
    keys |= {"taus": (10.0,), "finite.max_tau": 10, "data.train_size": None}
    short, long = (
        run(keys | {"finite.headroom": headroom}, tmp_path / str(headroom), train=data).results
        for headroom in (32, 128)
    )
    length = value(long, "twin", "path_length")
    assert (
        abs(value(short, "gap", "path_length") - value(long, "gap", "path_length")) < 0.005 * length
    )
    assert value(long, "matched", "path_length") == pytest.approx(
        value(long, "infinite", "path_length"), rel=0.003
    )


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    x, labels = np.random.default_rng(0).normal(size=(24, 5)), np.arange(24) % 3
    keys = KEYS | {"finite.objective": "cross_entropy", "data.task": "classification"}
    keys |= {"finite.widths": (16, 64, 256), "finite.steps": (30,), "finite.members": 8}
    folder = tmp_path_factory.mktemp("classifier")
    return run(keys, folder, train=(x[:12], labels[:12]), test=(x[12:], labels[12:]))


def test_cross_entropy_takes_one_rate_from_the_kernel(classifier):
    curvature = np.linalg.eigvalsh(classifier.kernels().ntk)[-1] / (2 * 12)
    rates = pd.read_csv(f"{classifier.workdir}/widths.csv").learning_rate
    np.testing.assert_allclose(rates, 2 / (8 * curvature))
    assert len(rows(classifier.results, "matched", "i_zx_lower")) == 1


def test_a_classifiers_distances_ignore_a_shift_of_all_logits(classifier):
    own, twins = (classifier.predictions(16, ensemble=name).members for name in ("trained", "twin"))
    logits = np.sqrt(np.var(own - twins, axis=-1).mean())
    assert value(classifier.results, "gap", "output_rms", "test", width=16) == pytest.approx(logits)
    assert logits < 0.99 * np.sqrt(np.mean((own - twins) ** 2))
    difference = special.softmax(own, -1) - special.softmax(twins, -1)
    assert value(classifier.results, "gap", "probability_rms", "test", width=16) == pytest.approx(
        np.sqrt(np.square(difference).sum(-1).mean() / 2)
    )


def test_a_classifiers_report_leads_with_its_probabilities(classifier):
    with open(f"{classifier.workdir}/report.html") as file:
        page = file.read()
    assert "predicted probabilities match those of its infinite twin to within 0.05" in page
    assert 'id="gap_probability_rms" class="lead"' in page


def test_the_only_time_may_be_zero(tmp_path):
    assert not run(KEYS | {"taus": 0}, tmp_path, mode="forecast").forecast.coefficient.any()

"""A toy task with two predictions for each example, through training, measuring and scoring.

It takes two target columns as two predictions of one output. Under the squared loss that is the
same problem as one prediction of two outputs, which gives each test its expected values.
"""

import dataclasses

import jax
import numpy as np
import pytest
from support import SMALL, training_setup

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.importing.arrays import RecordedArrays, RecordedNetwork
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.training.objectives import CrossEntropy
from ntk_vs_finite.training.task import Task


class TwoPredictions(Task):
    def output_shape(self, objective, data):
        return (2,)

    def predictions(self, outputs):
        return outputs[:, :, None]

    def split_by_prediction(self, split):
        return Split(split.x.repeat(2, axis=0), split.y.reshape(-1, 1))


X = np.random.default_rng(0).normal(size=(11, 3))
DATA = Dataset(Split(X[:6], np.tanh(X[:6, :2])), Split(X[6:], np.tanh(X[6:, :2])), "toy")
ONE = training_setup(SMALL | {"model.depth": 1, "finite.batch_size": 3})
TWO = dataclasses.replace(ONE, recipe=dataclasses.replace(ONE.recipe, task=TwoPredictions()))


def train(setup):
    ensemble = Ensemble.build(setup, DATA, 1.0, 8, Devices.from_devices(jax.devices()))
    state, costly = ensemble.init(), frozenset({"gibbs", "fisher_trace", "ntk"})
    start = ensemble.measure(state, costly)
    state = ensemble.advance(state, setup.schedule(0.05, 6).block(0, 5))
    return ensemble.measure(state, costly), start


@pytest.fixture(scope="module")
def trained():
    return train(ONE), train(TWO)


def test_training_and_measuring_give_a_row_for_each_prediction(trained):
    (one, _), (two, start) = trained
    assert (two["train"].shape, two["test"].shape) == ((4, 12, 1), (4, 10, 1))
    assert np.abs(two["train"] - start["train"]).max() > 0.1
    assert two.keys() == one.keys()
    for name, array in two.items():
        np.testing.assert_allclose(array.ravel(), one[name].ravel(), 1e-4, 1e-6, err_msg=name)


def test_the_scorer_averages_over_the_predictions(trained):
    one, two = (
        Scorer(DATA, setup.recipe, 0).score_members(*measurements)
        for setup, measurements in zip((ONE, TWO), trained, strict=True)
    )
    for split in ("train", "test"):
        assert two[Key("loss", split)].value == pytest.approx(one[Key("loss", split)].value / 2)


def test_the_recorder_takes_outputs_by_example_and_stores_them_by_prediction():
    network, outputs = RecordedNetwork(DATA, TWO.recipe), np.arange(12.0).reshape(6, 2)
    train = network.checked_predictions("train", outputs[::-1], np.arange(6)[::-1])
    np.testing.assert_array_equal(train, np.arange(12)[:, None])
    with pytest.raises(ValueError, match=r"the data needs \(6, 2\)"):
        network.checked_predictions("train", outputs[:, :1], np.arange(6))
    before, after = (RecordedArrays(train + shift, np.zeros((10, 1))) for shift in (0, 3))
    assert network.measure(before, after, ["movement"]) == {"output_move": pytest.approx(3)}


def test_an_objective_that_averages_over_examples_averages_over_predictions():
    targets = np.broadcast_to(np.eye(4)[:2], (3, 2, 4))
    losses = TwoPredictions().losses(CrossEntropy(), np.zeros((3, 2, 4)), targets)
    np.testing.assert_allclose(losses, np.full(3, np.log(4)), rtol=1e-6)

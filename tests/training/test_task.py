"""Next-token prediction through training, measuring and scoring.

A bigram model treats each position by itself. So training it on sequences is the same as training
it to classify single tokens, which gives the expected values.
"""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from support import plan
from token_modules import IDS, Bigram

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.data import Split
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.scoring.scorer import Scorer

KEYS = {"model.module": Bigram, "finite.objective": "cross_entropy", "finite.members": 3}
TEXT = KEYS | {"data.task": "next_token", "data.context": 4}


def ensemble_of(keys, data):
    setup = plan(keys).with_data(data).setup
    return setup, Ensemble.build(setup, data, 1.0, 8, Devices.from_devices(jax.devices()))


def train(keys, data):
    setup, ensemble = ensemble_of(keys, data)
    state = ensemble.advance(ensemble.init(), setup.schedule(0.5, len(data.train)).block(0, 5))
    measured = ensemble.measure(state, frozenset({"gibbs", "neuron_sample", "fisher_trace", "ntk"}))
    return measured, Scorer(data, setup.recipe, 0).score_members(measured, measured)


def test_each_position_counts_as_one_example_in_every_measurement_and_score():
    text = data_lib.load(plan(TEXT).settings.data, IDS[:60])
    points = text.by_prediction()
    train_tokens, test_tokens = (
        Split(text.split(name).x.reshape(-1, 1), points.split(name).y, points.split(name).labels)
        for name in data_lib.SPLITS
    )
    tokens = dataclasses.replace(text, train=train_tokens, test=test_tokens)
    (measured, scores), (expected, expected_scores) = train(TEXT, text), train(KEYS, tokens)
    assert measured.keys() == expected.keys() and measured["path_length"].min() > 0.1
    for name, array in measured.items():
        np.testing.assert_allclose(array, expected[name], 2e-3, 1e-6, err_msg=name)
    assert scores.keys() == expected_scores.keys()
    for key, score in scores.items():
        assert score.value == pytest.approx(expected_scores[key].value, 1e-3, 1e-5, True), key


def test_batches_from_a_whole_text_train_as_a_plain_optax_loop_does():
    keys = TEXT | {"finite.batch_size": 5, "finite.optimizer": "adam"}
    text = data_lib.load(plan(keys).settings.data, IDS)
    setup, ensemble = ensemble_of(keys, text)
    schedule = setup.schedule(0.05, len(text.train))
    assert schedule.rows(0, 6).max() > 3 * len(text.train)  # They are not those of the sample.
    state = ensemble.advance(ensemble.init(), schedule.block(0, 6))
    params, trained = jax.tree.map(lambda leaf: leaf[0], state.params[:2])

    def loss(params, x, y):
        logits = Bigram(8).apply({"params": params}, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @jax.jit
    def step(params, moments, windows):
        grads = jax.grad(loss)(params, windows[:, :-1], windows[:, 1:])
        updates, moments = optax.adam(0.05).update(grads, moments)
        return optax.apply_updates(params, updates), moments

    moments = optax.adam(0.05).init(params)
    for rows in schedule.rows(0, 6):
        params, moments = step(params, moments, IDS[4 * rows[:, None] + np.arange(5)])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), params, trained)

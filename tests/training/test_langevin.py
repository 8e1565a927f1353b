"""The two Langevin bounds."""

import math

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import images, run, settings, training_setup, value

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble

LANGEVIN = {
    "model.depth": 0,
    "model.parameterization": "standard",
    "finite.objective": "cross_entropy",
    "finite.optimizer": "langevin",
    "finite.learning_rate": 0.002,
    "finite.widths": 1,
    "finite.members": 3,
    "finite.steps": tuple(range(0, 61, 60)),
}


def test_the_langevin_bounds_from_the_densities_of_the_steps(tmp_path):
    """Only the weights along the way are taken from the trainer, here of logistic regression.

    Each step is a Gaussian about a gradient step. Both bounds come from its divergence from the
    step that would be taken without one point: for Negrea et al. with that point left out, and for
    Haghifam et al. with its held-out partner in its place, as far as the path has not told which.
    """
    data = {"train": images(6, side=2), "test": images(4, side=2, seed=1)}
    table = run(LANGEVIN, tmp_path, **data).results

    given, rate = training_setup(LANGEVIN), 0.002
    data = data_lib.load(settings(LANGEVIN).data, **data).canonical()
    ensemble = Ensemble.build(given, data, 1.0, 1, Devices.from_devices(jax.devices()))
    state, steps, path = ensemble.init(), given.eval_times.schedule(rate), []
    for step in range(61):
        start, shift = (jax.device_get(p["read_out"]) for p in (state.init_params, state.delta))
        kernel, bias = (np.float64(start[name]) + shift[name] for name in ("kernel", "bias"))
        path.append(np.concatenate([kernel, bias[:, None]], axis=1))
        if step < 60:
            state = ensemble.advance(state, steps.block(step, step + 1))

    def next_weights(w, step, x, labels):
        x = np.column_stack([x.reshape(-1, 4), np.ones(len(x))])
        mean = w - rate * x.T @ (special.softmax(x @ w, 1) - np.eye(2)[labels]) / len(x)
        return stats.norm(mean, math.sqrt(1e-8 + 2.99e-6 * math.exp(-0.5 * (step // 50))))

    def divergence(p, q):
        nodes, weights = np.polynomial.hermite_e.hermegauss(4)
        at = p.mean() + p.std() * nodes[:, None, None]
        return np.average((p.logpdf(at) - q.logpdf(at)).sum((1, 2)), weights=weights)

    left_out, swapped, noises = np.zeros(3), np.zeros(3), []
    for member, (i, j) in enumerate(np.asarray(state.optimizer["bounds"]["points"])):
        others = data.train.take(np.delete(np.arange(6), i))
        partner = np.r_[others.x, data.test.x[[j]]], np.r_[others.labels, data.test.labels[j]]
        log_odds = 0.0
        for step in range(60):
            w, reached = path[step][member], path[step + 1][member]
            real = next_weights(w, step, data.train.x, data.train.labels)
            other = next_weights(w, step, *partner)
            guess = stats.norm.cdf(log_odds, scale=0.5**0.5)  # Their θ(Λ).
            hedged = stats.norm(guess * real.mean() + (1 - guess) * other.mean(), real.std())
            left_out[member] += divergence(real, next_weights(w, step, others.x, others.labels))
            swapped[member] += divergence(real, hedged)
            log_odds += (real.logpdf(reached) - other.logpdf(reached)).sum()
            noises.append((reached - real.mean()) / real.std())
    assert np.std(noises) == pytest.approx(1, abs=0.05)
    found = [value(table, "trained", f"gen_bound_{by}", step=60) for by in ("negrea", "haghifam")]
    expected = [math.sqrt(left_out.mean() / 2), math.sqrt(2 * swapped.mean())]
    assert found == pytest.approx(expected, rel=1e-3)


def test_the_estimate_and_both_bounds_on_a_langevin_run(tmp_path):
    keys = LANGEVIN | {"model.depth": 1, "finite.widths": 8, "finite.members": 16}
    keys |= {"finite.learning_rate": 0.01, "finite.steps": 200}
    table = run(keys, tmp_path, train=images(200, side=2), test=images(400, 2, seed=1)).results
    found = table[table.split == "test"].set_index("quantity").value
    assert min(found.gen_bound_negrea, found.gen_bound_haghifam) > abs(found.gen_gap)
    assert found.gen_gap == pytest.approx(
        value(table, "trained", "accuracy", "train") - found.accuracy
    )
    i_sw = value(table, "trained", "gibbs_i_xbar_t") + value(table, "trained", "i_y_yhat")
    assert value(table, "trained", "i_sw_estimate") == pytest.approx(i_sw)
    assert found.gen_estimate == pytest.approx(math.sqrt(i_sw / 400))

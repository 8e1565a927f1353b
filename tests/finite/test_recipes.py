"""Batches, penalties, centring, other parameterisations and unstable rates, as users meet them."""

import jax
import numpy as np
import optax
import pytest
from support import SMALL, rows, run

from ntk_vs_finite import UserError

pytestmark = pytest.mark.usefixtures("without_effects")

KEYS = SMALL | {"finite.steps": (4, 9), "finite.measure": (), "model.depth": 1}


@pytest.mark.parametrize(
    ("name", "rule"), [("sgd", optax.sgd(0.0025)), ("adam", optax.adamw(0.0025, weight_decay=0.2))]
)
def test_a_member_is_what_a_plain_optax_loop_trains(tmp_path, name, rule):
    keys = {"finite.optimizer": name, "finite.learning_rate": 0.0025, "finite.batch_size": 5}
    keys |= {"finite.ridge": 0.4, "finite.weight_decay": 0.2, "model.center": True}
    found = run(KEYS | keys | {"model.parameterization": "lecun"}, tmp_path)
    (module, variables), (x, y) = (
        found.member(16, 2, step=0),
        (found.data.train.x, found.data.train.y),
    )
    start = params = variables["params"]

    @jax.jit
    def step(params, state, x, y):
        def objective(params):
            z = module.apply({"params": params, "start": start}, x)
            moved = optax.tree.norm(optax.tree.sub(params, start), squared=True)
            decayed = optax.tree.norm(params, squared=True) if name == "sgd" else 0
            return 12 / 5 * optax.l2_loss(z, y).sum() + 0.2 * moved + 0.1 * decayed

        moves, state = rule.update(jax.grad(objective)(params), state, params)
        return optax.apply_updates(params, moves), state

    state = rule.init(params)
    assert found.batches().shape == (9, 5)
    for batch in found.batches():
        params, state = step(params, state, x[batch], y[batch])
    expected = module.apply({"params": params, "start": start}, found.data.test.x)
    np.testing.assert_allclose(found.predictions(16).members[2], expected, atol=1e-5)
    assert set(found.results.ensemble) == {"trained"}
    assert "no kernel limit" in " ".join(found.notes)


@pytest.mark.parametrize("rule", ["lecun", "pytorch"])
def test_each_width_has_the_kernels_that_its_networks_average_to(tmp_path, rule):
    keys = {"model.parameterization": rule, "model.bias_variance": 1.0, "model.depth": 2}
    keys |= {"finite.widths": (8, 128), "finite.members": 24, "finite.steps": 1}
    x = np.random.default_rng(0).normal(size=(10, 3))
    keys |= {"data.train_size": None, "data.test_size": None, "infinite.nngp": True}
    keys |= {"infinite.draws": 32}  # With three inputs, the kernel of `pytorch` is sampled.
    found = run(KEYS | keys | {"finite.measure": "ntk"}, tmp_path, train=(x, x[:, 0]))
    narrow, wide = (found.kernels("test", width=width) for width in (8, 128))
    assert np.linalg.norm(wide.ntk) > 5 * np.linalg.norm(narrow.ntk)
    own = [found.kernels("test", width=128, index=i, step=0) for i in range(12)]
    for ours, mean in zip(wide, np.mean(own, axis=0), strict=True):
        assert np.linalg.norm(ours - mean) < 0.1 * np.linalg.norm(ours)
    errors = rows(found.results, "trained", "ntk_error").value
    assert errors.iloc[1] < 0.4 * errors.iloc[0]
    assert set(rows(found.results, "matched", "loss").width) == {8, 128}
    assert rows(found.results, "nngp", "log_evidence").width.isna().all() == (rule == "lecun")
    with pytest.raises(UserError, match="width must be one of"):
        found.kernels()


def test_a_relu_network_goes_through_the_catapult(tmp_path):
    keys = SMALL | {"model.activation": "relu", "model.depth": 1, "model.weight_variances": 2}
    keys |= {"finite.widths": 256, "finite.measure": ()}
    rate = 3 / run(keys | {"finite.widths": ()}, tmp_path / "limit").spectrum().eigenvalue[0]
    keys |= {"finite.learning_rate": rate, "finite.max_tau": 1e3}
    keys["taus"] = tuple(rate * steps for steps in (0, 4, 200))
    with pytest.raises(UserError, match="allow_unstable"):
        run(keys, tmp_path / "run")
    found = run(keys | {"finite.allow_unstable": True}, tmp_path / "run")

    start, peak, end = rows(found.results, "trained", "loss", "train").value
    assert end < start < peak
    sharpness = rows(found.results, "trained", "sharpness").value
    assert sharpness.iloc[-1] < 2 / rate < sharpness.iloc[0]
    assert set(found.results.ensemble) == {"infinite", "trained"}
    assert "infinite network diverges" in " ".join(found.notes)
    lines = {line.get_label(): line for line in found.plot("sharpness").axes[0].lines}
    assert lines["stable limit"].get_ydata()[0] == pytest.approx(2 / rate)


def test_centring_leaves_out_what_needs_a_variance(tmp_path):
    found = run(KEYS | {"model.center": True}, tmp_path)
    assert set(found.results.ensemble[found.results.quantity == "i_zx_lower"]) == {"trained"}
    assert not found.predictions(tau=0.3).variance.any()
    assert [note[:18] for note in found.notes] == ["Under model.center", "I(θ;D), the inform"]

"""Real networks against their twins, under every optimiser, and the checks that stop them."""

import math
import pathlib
import re

import jax
import numpy as np
import optax
import pytest
from support import DATA, SMALL, assert_same_table, closed_form, images, rows, run, slope, value

from ntk_vs_finite import UserError, estimators
from ntk_vs_finite.finite import memory, trainer
from ntk_vs_finite.store.widths import Stop
from ntk_vs_finite.training.optimizers import flow as flow_lib

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")


def test_at_depth_0_a_member_is_its_twin_and_its_linearisation(tmp_path):
    keys = {"model.depth": 0, "finite.optimizer": "momentum", "finite.linearized": True}
    data = {"train": images(12, classes=3), "test": images(9, classes=3, seed=1)}
    table = run(SMALL | keys, tmp_path, **data).results
    size = table.value.abs().groupby(table.quantity).transform("max")
    gaps = table[table.ensemble == "gap"]
    distance = gaps.quantity.str.startswith("output_rms")
    assert set(gaps.quantity) > {"path_length", "i_zx_lower", "accuracy", "fisher_trace"}
    assert (gaps.value[distance] < 5e-6).all()
    assert (gaps.value[~distance].abs() < 1e-3 * size[gaps.index[~distance]]).all()
    assert rows(table, "trained", "ntk_error").value.max() < 1e-6
    assert rows(table, "trained", "ntk_drift").value.max() == 0


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "flow"])
def test_matched_steps_follow_gradient_flow(tmp_path, optimizer):
    keys = {"model.depth": 0, "finite.optimizer": optimizer, "finite.momentum": 0.5}
    table = run(SMALL | keys | {"finite.headroom": 400}, tmp_path).results
    for quantity, split in (("loss", "test"), ("path_length", None), ("param_distance_sq", None)):
        matched, flow = (value(table, e, quantity, split, tau=1) for e in ("matched", "infinite"))
        assert matched == pytest.approx(flow, rel=0.04 if optimizer == "flow" else 0.01)
        assert matched != flow


@pytest.fixture(scope="module")
def widening(tmp_path_factory):
    keys = {"finite.widths": (16, 64, 256), "finite.members": 24, "finite.linearized": True}
    return run(SMALL | keys | {"taus": (0, 1.0)}, tmp_path_factory.mktemp("widening"))


def test_networks_approach_their_twins(widening):
    def falls(ensemble, quantity, split, tau=1.0):
        found = rows(widening.results, ensemble, quantity, split, tau=tau)
        return slope(found.width, found.value)

    assert -0.7 < falls("gap", "output_rms", "test") < -0.35
    assert -0.7 < falls("gap", "output_rms_init", "test") < -0.35
    assert falls("gap", "output_rms_drift", "test") < -0.35
    assert falls("trained", "ntk_error", "train", tau=0) == pytest.approx(-0.5, abs=0.08)
    assert falls("trained", "ntk_drift", "train") < -0.5
    found = rows(widening.results, "gap", "path_length", tau=1.0).value.abs().to_numpy()
    assert found[-1] < found[0]


def test_ntk_networks_are_in_the_kernel_regime(widening):
    assert list(widening.regimes.regime) == ["kernel"]
    page = pathlib.Path(widening.workdir, "report.html").read_text()
    assert re.search(r"from a width of about [\d,]+ \(95% interval", page)


def test_the_ensembles_add_up(widening):
    table = widening.results
    assert len(rows(table, "gap", "loss", "test", tau=1.0)) == 3
    assert table[table.ensemble.isin(["infinite", "matched"])].width.isna().all()
    assert table.step.isna().equals(table.ensemble == "infinite")

    def at(ensemble, quantity, **place):
        width = {} if ensemble in ("infinite", "matched") else {"width": 64}
        return value(table, ensemble, quantity, tau=1.0, **width, **place)

    for name in ("i_zx_lower", "path_length"):
        assert at("gap", name) == pytest.approx(at("trained", name) - at("twin", name))
        assert at("corrected", name) == pytest.approx(at("matched", name) + at("gap", name))
    assert rows(table, "twin", "gibbs_i_xt").empty
    gap, trained, limit = (at(e, "gibbs_i_xt", layer=2) for e in ("gap", "trained", "infinite"))
    assert gap == pytest.approx(trained - limit)


def test_twins_cancel_the_noise_of_the_members(widening):
    gap, trained = (
        rows(widening.results, e, "loss", "test", tau=1.0, width=256).stderr.item()
        for e in ("gap", "trained")
    )
    assert gap < trained / 3


@pytest.mark.parametrize("objective", ["squared", "cross_entropy"])
def test_the_table_is_that_of_a_plain_optax_loop(tmp_path, objective):
    keys = {"finite.widths": ((7, 5),), "finite.members": 3, "finite.steps": (0, 25)}
    keys |= {"finite.optimizer": "adam", "finite.learning_rate": 0.02, "finite.keep": "all"}
    keys |= {"finite.objective": objective, "model.parameterization": "standard"}
    found = run(keys, tmp_path, train=images(12, classes=3), test=images(9, classes=3, seed=1))
    train, optimizer, entropic = found.data.train, optax.adam(0.02), objective == "cross_entropy"
    module, _ = found.member(7, step=0)

    def loss(variables):
        z = module.apply(variables, train.x)
        if entropic:
            return optax.softmax_cross_entropy_with_integer_labels(z, train.labels).mean()
        return optax.l2_loss(z, train.y).sum()

    @jax.jit
    def solve(variables):
        def step(carry, _):
            updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), state), carry[0]

        path = jax.lax.scan(step, (variables, optimizer.init(variables)), length=26)[1]
        last = jax.tree.map(lambda leaf: leaf[-1], path)
        z = jax.vmap(lambda v: module.apply(v, train.x))(path)
        hidden = module.apply(last, train.x, mutable="intermediates")[1]["intermediates"]["hidden"]
        distance = optax.tree.norm(optax.tree.sub(last, variables)) ** 2
        return jax.nn.softmax(z) if entropic else z, hidden[0], loss(last), distance

    expected = []
    for i in range(3):
        z, hidden, last, distance = solve(found.member(7, i, step=0)[1])
        length = estimators.path_length(z, probabilities=entropic)[-1]
        i_yt = estimators.gibbs_information(hidden, train.labels).i_yt
        expected.append((length, last / (1 if entropic else 12), distance, i_yt))
    names = ("path_length", "loss", "param_distance_sq", "gibbs_i_yt")
    ours = [rows(found.results, "trained", name, "train", step=25).iloc[0] for name in names]
    np.testing.assert_allclose([row.value for row in ours], np.mean(expected, 0), rtol=1e-3)
    errors = np.std(expected, 0, ddof=1) / 3**0.5
    np.testing.assert_allclose([row.stderr for row in ours], errors, rtol=1e-2)
    assert set(found.results.ensemble) == {"trained"}
    assert found.results.tau.isna().all()
    assert not found.results.quantity.str.contains("bound").any()
    assert ("i_zd_upper" in set(found.results.quantity)) != entropic


def test_little_memory_makes_groups_and_too_little_is_refused(tmp_path):
    keys = SMALL | {"finite.widths": 256, "taus": 0.01, "finite.measure": ()}
    with pytest.raises(UserError, match=r"width 256 \(73,985 parameters\) needs 0.00\d+ GB"):
        run(keys | {"finite.memory_gb": 0.001}, tmp_path)
    assert not list(tmp_path.iterdir())
    run(keys | {"finite.memory_gb": 0.0065}, tmp_path, mode="train")
    assert len(list(tmp_path.glob("checkpoints/*/*/trained_*"))) > 1


def test_a_diverging_rate_is_refused_with_the_largest_stable_one(tmp_path):
    keys = {"finite.widths": 16, "finite.learning_rate": 10}
    with pytest.raises(
        UserError, match=r"unstable from the start: the largest stable rate is 0\.1271 "
    ):
        closed_form(DATA / "reference" / "train.csv", tmp_path, keys)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("optimizer", ["sgd", "flow"])
def test_an_oscillating_run_stops_before_it_reaches_the_table(tmp_path, optimizer):
    keys = {"data.train_size": 256, "data.test_size": 8, "model.weight_variances": 0.25}
    keys |= {"finite.widths": 64, "finite.headroom": 2, "finite.max_tau": 100}
    keys |= {"taus": (0.01, 0.1, 1, 10, 100), "finite.optimizer": optimizer, "finite.measure": ()}
    found = run(SMALL | keys, tmp_path)
    [note] = [note for note in found.notes if "stopped" in note]
    assert "Width 64" in note
    assert "finite.headroom=8 in a new folder" in note
    lengths = rows(found.results, "trained", "path_length")
    assert 0 < lengths.tau.max() < 100
    assert lengths.value.max() < 1.2 * value(found.results, "infinite", "path_length", tau=100)
    assert_same_table(run(SMALL | keys, tmp_path).results, found.results)  # It stays stopped.


def test_a_stop_in_a_later_group_leaves_all_members_at_one_step(tmp_path, monkeypatch):
    def judge(self, step, *_):
        late = self.group.members.start and step == max(self.schedule.eval_steps)
        return Stop(step, "curvature", 0.95) if late else None

    monkeypatch.setattr(memory, "choose_layout", lambda *_: memory.MemoryLayout(4, 12, True))
    monkeypatch.setattr(trainer.Trainer, "_judge", judge)
    found = run(SMALL | {"finite.members": 8}, tmp_path)
    assert rows(found.results, "trained", "loss").tau.max() == 0.3
    module, variables = found.member(16, 0)
    outputs = found.predictions(16, tau=0.3).members[0]
    np.testing.assert_allclose(module.apply(variables, found.data.test.x), outputs, atol=1e-5)


def test_a_run_with_no_closed_form_stops_when_it_diverges(tmp_path):
    keys = {"model.parameterization": "standard", "finite.learning_rate": 50}
    found = run(SMALL | keys | {"finite.steps": (0, 30)}, tmp_path)
    assert set(found.results.step) == {0}
    assert any("stopped" in note and "finite.learning_rate=" in note for note in found.notes)


def test_large_targets_are_told_to_be_standardised(tmp_path):
    x = np.random.default_rng(0).normal(size=(21, 30))
    data = {"train": (x[:12], 1e6 * x[:12, 0]), "test": (x[12:], 1e6 * x[12:, 0])}
    found = run(SMALL | {"data.standardize": False}, tmp_path, **data)
    [note] = [note for note in found.notes if "stopped" in note]
    assert "data.standardize=True" in note
    assert "headroom" not in note


def test_a_corrected_value_out_of_its_range_is_kept_and_marked(tmp_path):
    data = {"train": images(12, side=2), "test": images(9, side=2, seed=1)}
    found = run(
        SMALL | {"finite.members": 3, "finite.widths": (4,), "finite.measure": ()}, tmp_path, **data
    )
    corrected = found.results[found.results.ensemble == "corrected"]
    wrong = corrected[corrected.quantity.isin(["accuracy", "i_zx_lower", "i_xbar_yhat", "loss"])]
    wrong = wrong[(wrong.value < 0) | ((wrong.value > 1) & (wrong.quantity == "accuracy"))]
    [note] = [note for note in found.notes if "outside their quantity's range" in note]
    assert len(wrong)
    assert all(name in note for name in [*wrong.quantity, "finite.members"])
    name = wrong.quantity.iloc[0]
    crosses = [
        c for ax in found.plot(name).axes for c in ax.collections if "range" in c.get_label()
    ]
    crossed = np.concatenate([c.get_offsets()[:, 1] for c in crosses])
    assert set(crossed) >= set(wrong.value[wrong.quantity == name])


@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_flow_follows_gradient_descent_in_far_fewer_steps(tmp_path, activation):
    keys = SMALL | {"model.activation": activation, "model.weight_variances": 0.25}
    keys |= {"taus": 500, "finite.max_tau": 500, "finite.headroom": 64, "finite.measure": ()}
    flow, sgd = (run(keys | {"finite.optimizer": o}, tmp_path / o).results for o in ("flow", "sgd"))
    assert flow.step.max() < sgd.step.max() / 5
    for place in (("gap", "output_rms", "test"), ("trained", "path_length")):
        assert value(flow, *place) == pytest.approx(value(sgd, *place), rel=0.05)
    place = ("trained", "loss", "test")
    assert value(flow, *place) == pytest.approx(value(sgd, *place), rel=0.02)


@pytest.mark.parametrize("length", [0.01, 1.0, 300.0])
def test_a_chebyshev_step_is_stable_and_first_order(length):
    curvatures, u, v = np.r_[1e-9, np.linspace(0.001, 50, 2000)], 1.0, 0.0
    rates, decays = flow_lib.chebyshev(length, 50.0)
    for rate, decay in zip(rates, decays, strict=True):
        v = decay * v - rate * curvatures * u
        u = u + v
    assert np.abs(u).max() <= 1
    assert (1 - u[0]) / 1e-9 == pytest.approx(length, rel=1e-4)
    assert len(rates) <= 1 + 1.1 * math.sqrt(length * 50)


def test_too_many_steps_are_refused_before_any_work(tmp_path):
    with pytest.raises(UserError, match=r"more than the limit .*finite.optimizer=flow"):
        run(SMALL | {"taus": 1e10, "finite.max_tau": math.inf}, tmp_path)
    assert not list(tmp_path.iterdir())

"""Networks that are trained elsewhere."""

import itertools

import numpy as np
import pytest
from support import PLACE, SMALL, rows, run, saved, settings, without_figures

import ntk_vs_finite
from ntk_vs_finite import Recorder, UserError, config
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder

KEYS = SMALL | {"finite.learning_rate": 0.025, "taus": (0, 0.025, 0.05, 0.075, np.inf)}
KEYS |= {"finite.keep": "all", "finite.members": 4}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return run(KEYS, tmp_path_factory.mktemp("ours"))


def recorder(ours, workdir, keys=(), **more):
    train, test = ((split.x, split.y) for split in (ours.data.train, ours.data.test))
    return Recorder(config.to_dict(settings(KEYS | dict(keys))), workdir, train, test, **more)


def feed(into, ours, members, steps=(0, 1, 2, 3), layers=False):
    for step in steps:
        z = {
            split: ours.predictions(16, step=step, split=split).members
            for split in ("train", "test")
        }
        for member in members:
            hidden = None
            if layers:
                module, variables = ours.member(16, member, step=step)
                sown = module.apply(variables, ours.data.train.x, mutable="intermediates")[1]
                hidden = sown["intermediates"]["hidden"]
            into.add(16, member, step, z["train"][member].tolist(), z["test"][member, :, 0], hidden)
    return into


def finish(into):
    with without_figures():
        return into.finish()


def test_our_own_outputs_give_our_own_rows_across_a_restart(ours, tmp_path):
    feed(recorder(ours, tmp_path), ours, (0, 1), layers=True)
    again = recorder(ours, tmp_path)
    assert again.steps(16, 1) == (0, 1, 2, 3) and again.steps(16, 2) == ()
    found = finish(feed(again, ours, (2, 3), layers=True))

    both = ours.results.merge(found.results, on=PLACE, how="outer", indicator=True)
    assert set(both.quantity[both._merge != "both"]) == {
        *("fisher_trace", "sharpness", "param_distance_sq"),  # They need the parameters,
        *("i_zy_lower", "i_theta_d_lower"),  # and these the data's true variances.
    }
    both = both[both._merge == "both"]
    np.testing.assert_allclose(both.value_x, both.value_y, rtol=1e-4, atol=1e-5)
    assert not [note for note in found.notes if "fit" in note or "lower bound" in note]
    assert len(ntk_vs_finite.load(tmp_path).results) == len(found.results)
    with pytest.raises(UserError, match="trained elsewhere"):
        ntk_vs_finite.run(found.config, tmp_path)
    with pytest.raises(UserError, match=r"learning_rate was 0\.025"):
        recorder(ours, tmp_path, {"finite.learning_rate": 0.1})


@pytest.mark.parametrize(
    ("claim", "doubt"),
    [
        ({"model.weight_variances": 8}, "NNGP kernel"),
        ({"finite.learning_rate": 0.005}, "do not fit finite.learning_rate=0.005"),
    ],
)
def test_a_wrong_claim_and_a_sparse_path_are_pointed_out(ours, tmp_path, claim, doubt):
    found = finish(feed(recorder(ours, tmp_path, claim), ours, range(4), steps=(0, 1, 3)))
    assert doubt in " ".join(found.notes) and "lower bound" in " ".join(found.notes)
    assert len(rows(found.results, "gap", "path_length")) == 3
    summary = ntk_vs_finite.load(tmp_path).summary()
    assert summary[["limit", "gap", "width_needed"]].isna().all(axis=None)
    assert summary.verdict.str.contains("does not describe these networks").all()
    assert found.convergence.verdict.str.contains("does not describe these networks").all()


def test_twins_take_the_users_batches(ours, tmp_path):
    rng, (x, y) = np.random.default_rng(0), (ours.data.train.x, ours.data.train.y)
    batches, keys = rng.integers(12, size=(6, 4)), {"model.depth": 0, "model.bias_variance": 0}
    into = recorder(ours, tmp_path, keys, batches=batches)
    for width, member in [(1, 0), (1, 5), (1, 7), *((2, member) for member in range(4))]:
        w = rng.normal(size=(30, 1))
        for step in range(7):
            if step in (0, 6):
                into.add(width, member, step, x @ w / 30**0.5, ours.data.test.x @ w / 30**0.5)
            xs, ys = x[batches[step % 6]] / 30**0.5, y[batches[step % 6]]
            w = w - 0.025 * 12 / 4 * xs.T @ (xs @ w - ys)
    found = finish(into)
    assert rows(found.results, "gap", "output_rms", step=6).value.max() < 1e-9
    np.testing.assert_array_equal(ntk_vs_finite.load(tmp_path).batches(), batches)


@pytest.mark.parametrize("scheme", ["lecun", "ntk"])  # Under ntk all widths share one kernel.
def test_each_width_may_have_its_own_rate(ours, tmp_path, scheme):
    rng, (x, y) = np.random.default_rng(0), (ours.data.train.x, ours.data.train.y)
    keys = {"model.depth": 0, "model.bias_variance": 0, "model.parameterization": scheme}
    keys["finite.count_steps"] = True
    into = recorder(ours, tmp_path, keys, rate_factor=lambda width: 0.2 / width)
    for width, member in itertools.product((1, 2), range(3)):
        w, b = rng.normal(size=(30, 1)) / 30**0.5, 0.0
        for step in range(3):
            into.add(width, member, step, x @ w + b, ours.data.test.x @ w + b)
            pull = 0.025 * 0.2 / width * (x @ w + b - y)
            w, b = (
                (w - x.T @ pull, b - pull.sum()) if scheme == "lecun" else (w - x.T @ pull / 30, 0)
            )
    assert rows(finish(into).results, "gap", "output_rms", step=2).value.max() < 1e-9
    with pytest.raises(UserError, match="were described with a rate_factor"):
        recorder(ours, tmp_path, keys)
    with pytest.raises(UserError, match="its own τ"):
        recorder(ours, tmp_path / "timed", rate_factor=lambda width: 1 / width)
    with pytest.raises(UserError, match=r"rate_factor\(1\) is 0"):
        recorder(ours, tmp_path, keys, rate_factor=lambda width: 0).finish()


def test_mistakes_name_the_call(ours, tmp_path):
    into, train, test = recorder(ours, tmp_path), np.zeros(12), np.zeros(9)
    for arguments, cause in (
        ((0, test, test), r"step=0\): train has the shape \(9,\)"),
        ((0, np.zeros((12, 2)), test), r"the data needs \(12, 1\)"),
        ((0, train, test + np.nan), r"add\(width=16, member=0, step=0\): test has NaN"),
        ((0, train, test, [test]), r"hidden\[0\] has the shape"),
    ):
        with pytest.raises(UserError, match=cause):
            into.add(16, 0, *arguments)
    feed(into, ours, range(3), steps=(0, 1))
    into.add(16, 1, 0, train, test)  # The script starts this member anew, from other weights.
    assert into.steps(16, 1) == (0,) and into.steps(16, 2) == (0, 1)
    with pytest.raises(UserError, match=r"needs finite\.learning_rate"):
        recorder(ours, tmp_path / "other", {"finite.learning_rate": None})


def test_a_record_without_twins_keeps_a_sample_of_its_neurons_to_pool(ours, tmp_path):
    into = recorder(ours, tmp_path, {"finite.weight_decay": 1e-6})
    finish(feed(into, ours, range(3), steps=(0, 1), layers=True))
    measured = checkpoints.read(Folder.at(saved(tmp_path, "measurement")[-1]).path)
    assert measured["neuron_sample"].shape == (3, 2, 32, 12)

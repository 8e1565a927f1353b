"""A Recorder refuses rows out of order and repeated members, and keeps what it was given."""

import numpy as np
import pytest
from support import contents, settings, without_figures

from benchmarks.numpy_networks import SETUPS, shuffled, train
from ntk_vs_finite import Recorder, UserError, config

KEYS = {"finite.learning_rate": 0.01, "model.weight_variances": 1.0, "taus": (0, 1)}
NO_KERNEL = KEYS | {"model.module": "mine", "finite.optimizer": "adam"}


def open_recorder(workdir, data, keys=NO_KERNEL):
    splits = ((split.x, split.y) for split in (data.train, data.test))
    return Recorder(config.to_dict(settings(keys)), workdir, *splits)


def add(recorder, record):
    for member, history in enumerate(record):
        for step, arrays in history.items():
            hidden = [arrays["hidden"]] if "hidden" in arrays else None
            recorder.add(48, member, step, arrays["train"], arrays["test"], hidden)
    return recorder


@pytest.mark.parametrize(
    ("name", "when", "cause"),
    [
        ("test", "call", r"the test outputs of add\(width=48, member=0, step=\d+\)"),
        ("test", "member", "the test outputs"),
        ("test", "once", "the test outputs"),
        ("train", "once", "the train outputs"),
        ("hidden", "member", r"the hidden activations of add\(width=48, member=0, step=0\)"),
    ],
)
def test_shuffled_rows_are_refused_and_nothing_is_lost(tmp_path, name, when, cause):
    data, record = train(SETUPS["adam"], seed=0)
    recorder = add(open_recorder(tmp_path, data), shuffled(record, [name], when))
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{cause}.*another order"):
        recorder.finish()
    assert contents(tmp_path) == before


def test_one_shuffled_call_is_named_and_can_be_added_again(tmp_path):
    data, record = train(SETUPS["adam"], seed=0)
    recorder, right = add(open_recorder(tmp_path, data), record), record[2][1]
    wrong = shuffled(record, ["test", "hidden"], "call")[2][1]
    with pytest.raises(UserError, match=r"member=2, step=1\): hidden has its rows in another"):
        recorder.add(48, 2, 1, right["train"], right["test"], [wrong["hidden"]])
    recorder.add(48, 2, 1, right["train"], wrong["test"], [right["hidden"]])
    with pytest.raises(UserError, match=r"test outputs of add\(width=48, member=2, step=1\) do"):
        recorder.finish()
    recorder.add(48, 2, 1, right["train"], right["test"], [right["hidden"]])
    with without_figures():
        assert len(recorder.finish().results)


def test_a_step_0_with_other_hidden_rows_sets_the_later_steps_aside(tmp_path):
    data, record = train(SETUPS["adam"], seed=0)
    recorder = add(open_recorder(tmp_path, data), shuffled(record[:1], ["hidden"], "once"))
    assert add(recorder, [{0: record[0][0]}]).steps(48, 0) == (0,)


@pytest.mark.parametrize(("name", "step"), [("plain", 0), ("centred", 1)])
@pytest.mark.parametrize(("members", "second"), [((0, 0, 0), 1), ((0, 1, 2, 0), 3)])
def test_repeated_members_are_refused(tmp_path, name, step, members, second):
    data, record = train(SETUPS[name], seed=0)
    recorder = add(open_recorder(tmp_path, data), [record[member] for member in members])
    calls = rf"member=0, step={step}\) and add\(width=48, member={second}, step={step}\)"
    with pytest.raises(UserError, match=f"{calls} were given identical outputs"):
        recorder.finish()


def test_twins_reveal_a_fixed_wrong_order_where_the_data_alone_cannot(tmp_path):
    """With far more features than points, no regression can predict the test outputs."""
    rng = np.random.default_rng(0)
    (x, x_test), y = rng.normal(size=(2, 24, 400)), rng.normal(size=(24, 1))
    keys = KEYS | {"model.depth": 0, "model.bias_variance": 0}
    recorder = Recorder(config.to_dict(settings(keys)), tmp_path, (x, y), (x_test, y))
    for member in range(4):
        w = rng.normal(size=(400, 1))
        for step in range(2):
            recorder.add(1, member, step, x @ w / 20, x_test[::-1] @ w / 20)
            w = w - 0.01 * x.T @ (x @ w / 20 - y) / 20
    with pytest.raises(UserError, match="not moved row by row as their twins"), without_figures():
        recorder.finish()

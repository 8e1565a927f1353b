"""Widths that train at once."""

import contextlib
import functools
import signal
import threading
from unittest import mock

import jax
import numpy as np
import optax
import pytest
from etils import epath
from support import SMALL, run, settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.errors import Terminated, UserError
from ntk_vs_finite.finite import threads
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.trainer import Trainer
from ntk_vs_finite.store import checkpoints

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

TWO = SMALL | {"finite.widths": (8, 16), "model.depth": 1}


def count(keys):
    given = training_setup(keys)
    return threads.count(
        given, data_lib.load(settings(keys).data), Devices.from_devices(jax.devices())
    )


def train(workdir):
    """Trains both widths, and returns all their saved measurements, by path."""
    run(TWO, workdir, mode="train")
    paths = workdir.glob("checkpoints/*/*/trained_0/measure*")
    return {path.relative_to(workdir): checkpoints.read(epath.Path(path)) for path in paths}


@pytest.fixture(scope="module")
def in_turn(tmp_path_factory, without_sharpness, without_effects):
    with mock.patch.object(threads, "count", return_value=1):
        measurements = train(tmp_path_factory.mktemp("in_turn"))
    assert len(measurements) == 8
    return measurements


@contextlib.contextmanager
def at_the_first_eval_step(event):
    """Both widths must be there at once. Then `event` happens to the narrower."""
    record, both, happened = Trainer._record, threading.Barrier(2, timeout=120), threading.Event()

    def meeting(self, state, step):
        if step == min(self.schedule.eval_steps):
            both.wait()
            if self.ensemble.spec.width == 8:
                event()
            while not (self.monitor.terminated or happened.wait(0.01)):
                pass
        return record(self, state, step)

    with mock.patch.object(Trainer, "_record", meeting):
        yield happened


def test_widths_at_once_give_the_measurements_of_widths_in_turn(in_turn, tmp_path):
    with at_the_first_eval_step(lambda: happened.set()) as happened:
        np.testing.assert_equal(train(tmp_path), in_turn)


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and the test of Ctrl-C would then wait for ever."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def send(number):
    return functools.partial(signal.pthread_kill, threading.main_thread().ident, number)


@pytest.mark.parametrize(
    ("event", "ending"),
    [
        (send(signal.SIGTERM), Terminated),
        (send(signal.SIGINT), KeyboardInterrupt),
        (mock.Mock(side_effect=UserError("Full.")), UserError),
    ],
    ids=["sigterm", "ctrl-c", "error"],
)
def test_whatever_ends_one_width_saves_the_other(in_turn, tmp_path, caplog, event, ending):
    caplog.set_level("INFO", "ntk_vs_finite")
    with at_the_first_eval_step(event), pytest.raises(ending):
        train(tmp_path)
    assert "Width 16 at σw² = 1: saved at step" in caplog.text
    np.testing.assert_equal(train(tmp_path), in_turn)
    assert "Width 16 at σw² = 1: resuming" in caplog.text


def test_a_failure_to_save_does_not_pass_for_an_orderly_end():
    halted = threading.Event()

    def fails_to_save():
        halted.wait(60)
        raise UserError("Full.")

    never = mock.Mock()
    with pytest.raises(UserError, match="Full"):
        threads.run([fails_to_save, mock.Mock(side_effect=Terminated(143)), never], 2, halted.set)
    never.assert_not_called()


def test_widths_go_in_turn_where_threads_could_change_a_number_or_fill_the_memory():
    assert count(TWO) == 2
    assert count(TWO | {"finite.memory_gb": 1e-4}) == 1
    own = {"finite.optimizer": lambda learning_rate: optax.sgd(learning_rate), "finite.steps": 3}
    assert count(TWO | own) == 1
    with jax.default_matmul_precision("highest"):
        assert count(TWO) == 1

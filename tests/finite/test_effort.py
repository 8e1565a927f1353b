"""How hard each program is optimised."""

import time
from concurrent import futures
from unittest import mock

import jax
import pytest
from support import SMALL, settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite import effort, ensemble
from ntk_vs_finite.finite.devices import Devices


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Elsewhere all are optimised.")
@pytest.mark.parametrize(
    ("width", "tau", "suited"),
    [
        (16, 1, effort.PLAIN),
        (256, 30, effort.LIGHT),
        (16, 1e4, effort.FULL),
        (4096, 1, effort.FULL),
    ],
)
def test_effort_grows_with_the_width_and_the_steps(monkeypatch, width, tau, suited):
    given = training_setup(SMALL | {"taus": tau, "finite.max_tau": tau})
    data = data_lib.load(settings(SMALL).data)
    members = ensemble.Ensemble.build(given, data, 1.0, width, Devices.from_devices(jax.devices()))
    monkeypatch.setattr(ensemble, "over_members", lambda *_, donate, effort: effort)
    assert members.following(given.schedule(0.05, 12)).stepper == suited


def test_options_that_xla_lacks_are_dropped():
    assert effort.options(effort.PLAIN)
    assert effort.options(effort.LIGHT)
    known = ("xla_backend_optimization_level", 0)
    assert effort.options(effort.Effort(1, (("xla_no_such_option", 0), known))) == dict([known])


def test_threads_try_each_option_once(monkeypatch):
    def slow_jit(*_, **__):
        time.sleep(0.1)
        return mock.Mock()

    monkeypatch.setattr(jax, "jit", jit := mock.Mock(side_effect=slow_jit))
    with futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(effort.options, [effort.Effort(1, (("xla_untried", 0),))] * 3))
    jit.assert_called_once()

"""Which programs are compiled without optimisation."""

import jax
import pytest
from support import SMALL, study

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite import effort, ensemble
from ntk_vs_finite.finite.devices import Devices


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Elsewhere all are optimised.")
@pytest.mark.parametrize(
    ("width", "tau", "plain"), [(16, 1, True), (16, 1e4, False), (2048, 1, False)]
)
def test_only_short_training_of_small_networks_is_plain(monkeypatch, width, tau, plain):
    given = study(SMALL | {"taus": tau, "finite.max_tau": tau})
    data = data_lib.load(given.settings.data)
    members = ensemble.Ensemble.of(given, data, 1.0, width, Devices.of(jax.devices()))
    monkeypatch.setattr(ensemble, "over_members", lambda *_, donate, plain: plain)
    assert members.following(given.schedule(0.05, 12)).stepper is plain


def test_options_that_xla_lacks_are_dropped(monkeypatch):
    assert effort.plain_options()
    monkeypatch.setattr(effort, "_PLAIN", {"xla_no_such_option": 0})
    assert effort.plain_options.__wrapped__() == {}

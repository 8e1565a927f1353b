"""The options with which programs are compiled."""

from ntk_vs_finite.finite import devices


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    known = {"xla_backend_optimization_level": 1}
    monkeypatch.setattr(devices, "_QUICK_COMPILE", {"xla_no_such_option": 0} | known)
    assert devices._quick_options.__wrapped__() == known

"""The options with which programs are compiled."""

from ntk_vs_finite.finite import devices

KNOWN = {"xla_cpu_enable_fast_math": False}


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setattr(devices, "_QUICK_COMPILE", {"xla_no_such_option": 0} | KNOWN)
    assert devices._quick_options.__wrapped__() == KNOWN


def test_an_option_in_xla_flags_is_not_overridden(monkeypatch):
    """`conftest.py` puts the optimisation level there."""
    monkeypatch.setattr(devices, "_QUICK_COMPILE", {"xla_backend_optimization_level": 1} | KNOWN)
    assert devices._quick_options.__wrapped__() == KNOWN

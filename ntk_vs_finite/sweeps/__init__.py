"""Many runs over any keys, each in an ordinary run folder, with tables and a page over them all."""

from ntk_vs_finite.sweeps.api import Sweep, SweepFailed, sweep

__all__ = ["Sweep", "SweepFailed", "sweep"]

"""Runs every combination of some config keys' values, each in an ordinary run folder.

This package plans the runs and carries them out. `analysis/sweeps/` joins their tables, and
`report/sweeps/` draws them.
"""

from ntk_vs_finite.sweeps.api import Sweep, SweepFailed, sweep

__all__ = ["Sweep", "SweepFailed", "sweep"]

"""Stores networks that the user trains, in any framework, in the same form as our own.

There are two ways in. `from_checkpoints` reads what a training loop has saved, and a `Recorder`
takes outputs from a loop while it runs. Both measure one network at a time with a `measurer`, and
write to its `log`. `coverage` then picks what can be analysed together, and `assembly` joins that
into ensembles.
"""

from ntk_vs_finite.importing.checkpoints.api import from_checkpoints
from ntk_vs_finite.importing.recorder import Recorder

__all__ = ["Recorder", "from_checkpoints"]

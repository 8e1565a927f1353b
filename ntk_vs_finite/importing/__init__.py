"""Networks that the user trains, in any framework, into the same record as ours."""

from ntk_vs_finite.importing.recorder import Recorder

__all__ = ["Recorder"]

"""Stores networks that the user trains, in any framework, in the same form as our own."""

from ntk_vs_finite.importing.recorder import Recorder

__all__ = ["Recorder"]

"""Reads verdicts from a run's tables: its regime, and how wide its networks need to be."""

"""Reads verdicts from the tables."""

"""Fits of a quantity against width."""

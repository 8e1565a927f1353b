"""Turns any ensemble, finite or infinite, into the same quantities with their errors."""

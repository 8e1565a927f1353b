"""Turns any ensemble, finite or infinite, into the same quantities with their errors.

`quantities` lists the quantities, and `scorer.Scorer` computes them for one ensemble. `distances`
compares two ensembles network by network.
"""

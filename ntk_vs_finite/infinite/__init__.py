"""Infinitely wide networks in the kernel regime, where a network is a linear model.

`kernels` gives the NNGP kernel and the NTK of a model. `solvers` trains the infinite ensemble and
each member's twin on any such kernel, and returns the types of `solution`.
"""

"""Infinitely wide networks in the kernel regime, where a network is a linear model.

`kernels` gives the NNGP kernel and the NTK of a model. `solvers` trains the infinite ensemble and
the twins on any such kernel, and returns the types of `solution`. A twin is the infinitely wide
network that starts from the same outputs as one finite network and takes the same steps.
"""

"""Sampled features: the kernel-regime limit of an optimiser that treats each entry by itself.

In the kernel regime a network is a linear model, `z(x) = z₀(x) + Σⱼ φⱼ(x) θⱼ`, with one feature
`φⱼ = ∂z/∂θⱼ` for each parameter. Under an optimiser such as Adam no kernel describes how that model
trains, but the sum over `j` still tends to an expectation (Yang and Littwin 2023, Tensor Programs
IVb). We estimate it from random parameters of wide untrained networks.

`sizes` says how many features a run takes, `draws` computes them, and `simulation` trains on them.
"""

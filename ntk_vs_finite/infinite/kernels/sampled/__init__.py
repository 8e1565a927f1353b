"""The kernel of any network, estimated as the mean over many untrained ones.

`survey` finds out whether a model has such a kernel, `draws` computes it, and `kernel` offers it to
the solvers. `uniform_weights` says when built-in layers need it in place of their analytic kernel.
"""

"""Estimators of information and path length, as pure functions of arrays that import no JAX.

The functions exported here check their arguments, and take arrays from any framework. They use the
same formulas as a run does for finite and infinite networks. Information is in nats.

A member is one network of an ensemble. In the names of informations, X is the input, Y the target,
Z a network's output, T a hidden layer and D the training set. In shapes, `k` counts the outputs.
"""

from ntk_vs_finite.estimators.public import (
    GibbsInformation,
    Information,
    InformationBounds,
    PooledGibbsInformation,
    fisher_trace,
    gibbs_information,
    growth_per_doubling,
    i_zx,
    i_zx_observed,
    path_length,
    pooled_gibbs_information,
)

__all__ = [
    "GibbsInformation",
    "Information",
    "InformationBounds",
    "PooledGibbsInformation",
    "fisher_trace",
    "gibbs_information",
    "growth_per_doubling",
    "i_zx",
    "i_zx_observed",
    "path_length",
    "pooled_gibbs_information",
]

"""Estimators of information and path length, as pure functions of arrays that import no JAX.

The functions exported here check their arguments, and take arrays from any framework. The other
modules hold the formulas that finite and infinite networks share. Information is in nats.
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

"""Estimators of information and path length, as pure functions of arrays that import no JAX.

The functions exported here check their arguments, and take arrays from any framework. The other
modules hold the formulas that finite and infinite networks share. Information is in nats.
"""

from ntk_vs_finite.estimators.public import (
    GibbsInformation,
    InformationBounds,
    gibbs_information,
    i_zx,
    path_length,
)

__all__ = ["GibbsInformation", "InformationBounds", "gibbs_information", "i_zx", "path_length"]

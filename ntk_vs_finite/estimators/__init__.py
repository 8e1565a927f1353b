"""Pure functions of arrays. They know neither side, and import no JAX.

The three below take arrays from any framework. Information is in nats.
"""

from ntk_vs_finite.estimators.public import (
    GibbsInformation,
    InformationBounds,
    gibbs_information,
    i_zx,
    path_length,
)

__all__ = ["GibbsInformation", "InformationBounds", "gibbs_information", "i_zx", "path_length"]

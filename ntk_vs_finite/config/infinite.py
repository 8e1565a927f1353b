"""The config keys under `infinite`."""

import dataclasses

from ntk_vs_finite.config import values
from ntk_vs_finite.config.values import key


@dataclasses.dataclass(frozen=True)
class InfiniteSettings:
    """How the infinite-width limit is solved."""

    solver: str = key(
        "auto",
        values.choice("auto", "exact", "iterative"),
        "`exact`, `iterative` for whole data sets, or `auto`: exact if that needs at most 12 GB.",
    )
    nngp: bool = key(
        False,
        values.boolean,
        "Also report the Bayesian network's posterior, with `finite.ridge` as the noise variance.",
    )

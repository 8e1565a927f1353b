"""The config keys under `infinite`."""

import dataclasses

from ntk_vs_finite.config import values
from ntk_vs_finite.config.values import key


@dataclasses.dataclass(frozen=True)
class InfiniteSettings:
    """How the infinite-width limit is solved."""

    kernel: str = key(
        "auto",
        values.choice("auto", "analytic", "sampled"),
        "`analytic`, `sampled` from untrained networks, or `auto`: analytic wherever that is the "
        "networks' own kernel.",
    )
    draws: int | None = key(
        None,
        values.optional(values.integer(8)),
        "Untrained networks behind a sampled limit. Unset, enough that its error is small beside "
        "the widest gap.",
    )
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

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
        "Where the limit's kernel comes from: `analytic` uses a formula, and `sampled` averages "
        "wide untrained networks. `auto` uses the formula wherever it is right for the networks.",
    )
    draws: int | None = key(
        None,
        values.optional(values.integer(8)),
        "How many untrained networks a sampled limit uses, from 8 up. Unset, enough that its error "
        "is small beside the gap of the widest networks.",
    )
    solver: str = key(
        "auto",
        values.choice("auto", "exact", "iterative"),
        "How the limit is solved: `exact` decomposes the whole kernel, and `iterative` reaches "
        "far larger training sets. `auto` is `exact` if that needs at most 12 GB.",
    )
    nngp: bool = key(
        False,
        values.boolean,
        "Whether to also report the posterior of the infinitely wide Bayesian network, with "
        "`finite.ridge` as the variance of the noise.",
    )

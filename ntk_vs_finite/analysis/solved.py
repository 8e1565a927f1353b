"""The rows that need no finite network: the limit under gradient flow, and the posterior."""

import logging
import math
from collections.abc import Iterator

from ntk_vs_finite import values
from ntk_vs_finite.analysis.findings import Findings
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.analysis.modes import Modes
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.analysis.scoring import Scorer

log = logging.getLogger(__name__)


def under_flow(limits: Limits, scorer: Scorer, findings: Findings) -> Iterator[Rows]:
    variance, taus, limit = limits.weight_variance, limits.study.settings.taus, limits.closed_form
    log.info("Solving the closed form at σw² = %g.", variance)
    constants = limits.constants(limit)
    if lost := limit.lost_modes:
        findings.notes.append(
            f"At σw² = {variance:g}, {lost} of the NTK's eigenvalues are zero to within "
            "rounding. Those modes never train, even at τ = ∞."
        )
    flowed = list(limit.flow(taus))
    for tau, found in zip(taus, scorer.of_limit(flowed, constants), strict=False):
        yield Rows("infinite", variance, None, None, tau, found)
    if not limits.study.settings.finite.widths and (modes := Modes.of(limit, scorer)):
        for tau, moments in zip(taus, flowed, strict=True):
            place = Rows("infinite", variance, None, None, tau, {}).place
            findings.add("modes", modes.of_limit(moments), **place)


def bayesian(limits: Limits, scorer: Scorer) -> Iterator[Rows]:
    by_width = limits.model.parameterization.nngp_by_width
    for width in limits.study.settings.finite.widths if by_width else (1,):
        if (posterior := limits.posterior(width)) is None:
            continue
        [found] = scorer.of_limit([posterior], {})
        named = values.first_width(width) if by_width else None
        yield Rows("nngp", limits.weight_variance, named, None, math.inf, found)

"""The limits that finite networks are compared with, and the one function that chooses them.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. A gap is a quantity's value at a finite width minus its
value in the limit, or the distance between their outputs.
"""

import dataclasses

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.limits.base import (
    Limit,
    LimitInputs,
    LimitProblem,
    LimitSnapshot,
    LimitSolution,
    Role,
    Wording,
)
from ntk_vs_finite.limits.closed_form import GradientFlow, Posterior
from ntk_vs_finite.limits.extrapolated import Extrapolated
from ntk_vs_finite.limits.kernel_regime import Lazy, Matched
from ntk_vs_finite.limits.linearized import Linearized
from ntk_vs_finite.training.setup import TrainingSetup

# Every limit that a run may get. A gap is taken from the first one that can give it.
LIMITS: list[type[Limit]] = [GradientFlow, Posterior, Matched, Linearized, Extrapolated, Lazy]


@dataclasses.dataclass(frozen=True)
class LimitChoice:
    """The limits of one run.

    Attributes:
      problem: What they were chosen for.
      chosen: Those that apply and are wanted, in the order of `LIMITS`.
      by_name: Every limit, chosen or not, by the name of its rows.
    """

    problem: LimitProblem
    chosen: tuple[Limit, ...]
    by_name: dict[str, Limit]

    def includes(self, kind: type[Limit]) -> bool:
        """Whether a limit of that class was chosen."""
        return any(isinstance(limit, kind) for limit in self.chosen)

    @property
    def why_no_twins(self) -> str | None:
        """Why wide networks follow no fixed kernel, or None if they do."""
        return self.by_name[Matched.name].why_not()


def choose(settings: config.Settings, rules: config.Rules, setup: TrainingSetup) -> LimitChoice:
    """Chooses a run's limits. No other code decides which of them apply.

    Raises:
      UserError: If the config asks for a limit that does not apply.
    """
    problem = LimitProblem.from_config(settings, rules, setup)
    candidates = [kind(problem) for kind in LIMITS]
    for limit in candidates:
        if limit.requested_by and (reason := limit.why_not()):
            raise UserError(f"{limit.requested_by} cannot be used here: {reason}.")
    chosen = tuple(limit for limit in candidates if limit.wanted and not limit.why_not())
    return LimitChoice(problem, chosen, {limit.name: limit for limit in candidates})


__all__ = [
    "LIMITS",
    "Extrapolated",
    "GradientFlow",
    "Lazy",
    "Limit",
    "LimitChoice",
    "LimitInputs",
    "LimitProblem",
    "LimitSnapshot",
    "LimitSolution",
    "Linearized",
    "Matched",
    "Posterior",
    "Role",
    "Wording",
    "choose",
]

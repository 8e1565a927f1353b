"""The limit of networks that follow no known kernel, extrapolated from the trained widths.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Self

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.limits import extrapolation
from ntk_vs_finite.limits.base import (
    FittedOutputs,
    Limit,
    LimitInputs,
    LimitSnapshot,
    LimitSolution,
    Role,
    Wording,
)
from ntk_vs_finite.limits.extrapolation import Extrapolator
from ntk_vs_finite.limits.kernel_regime import Matched
from ntk_vs_finite.store.record import TrainedEnsemble
from ntk_vs_finite.training.advice import Advice

_FEATURE_LEARNING = Wording(
    title="Finite networks against the feature-learning limit",
    phrase="the feature-learning limit",
    meaning="The feature-learning limit is what these networks become at infinite width. It has no "
    "formula, so it is extrapolated from the trained widths as a + b/width.",
    distance="RMS of member − limit",
)
_KERNEL_REGIME = Wording(
    title="Finite networks against their extrapolated limit",
    phrase="the extrapolated limit",
    meaning="The extrapolated limit is what the ensemble becomes at infinite width. No fixed "
    "kernel describes this training, so its averages are extrapolated from the trained widths as "
    "a + b/width.",
    distance="RMS of member − limit",
)
_ENDLESS_GIBBS = (
    "The Gibbs information of layer {} is, at some times, still rising steadily with the number "
    "of neurons. It is given no limit at those times, and gibbs_growth has its rate. A gated layer "
    "has no limit at all, while large activations may reach one in far wider networks."
)
_NO_COMMON_TIME = (
    f"An extrapolated limit needs {extrapolation.MIN_WIDTHS} widths measured at one time, and too "
    "few got that far. Resume any that are unfinished. If they turned unstable, lower "
    "finite.learning_rate in a new folder."
)
_OWN_RATES = (
    "Each width has its own learning rate, which adds scatter to the fit that extrapolates the "
    "limit. Under model.parameterization=ntk or mup, in a new folder, one finite.learning_rate "
    "suits all widths."
)


@dataclasses.dataclass(frozen=True)
class Extrapolated(Limit):
    """The `a` of `a + b/width`, fitted to the trained networks.

    It applies to any run whose networks have no twins, once they are measured to be in the kernel
    regime or to learn features. `extrapolation` does the fitting.

    Attributes:
      regime: The regime that was measured, or None until it is known.
    """

    name = label = "extrapolated"
    caption = "Black is the limit, extrapolated wherever a + b/width describes the widths."
    fitted = True

    regime: str | None = None

    def why_not(self) -> str | None:
        """Returns why the run needs no extrapolation in width, or None if it does need one."""
        has_twins = Matched(self.problem).why_not() is None
        return (
            (
                "its limit is solved from a kernel, so it need not be extrapolated from the "
                "trained widths"
            )
            if has_twins
            else None
        )

    def in_regime(self, regime: str | None) -> Self:
        return dataclasses.replace(self, regime=regime)

    def why_not_quantity(self, quantity: str) -> str | None:
        """Returns why this limit may lack a quantity that the networks have, as a clause."""
        return self._extrapolator().why_not(quantity) or extrapolation.NOT_APPROACHED

    @property
    def role(self) -> Role:
        return Role.APPROACHED

    @property
    def wording(self) -> Wording:
        """The words with which the report describes this limit in the measured regime."""
        return _KERNEL_REGIME if self.regime == "kernel" else _FEATURE_LEARNING

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        if not inputs.ensembles:
            return
        obstacle = self._obstacle(inputs.ensembles)
        if not (snapshots := [] if obstacle else list(self._snapshots(inputs))):
            cause = f"This run has no kernel limit: {Matched(self.problem).why_not()}."
            if self.problem.setup.model.rich:  # Nobody expects a kernel limit of such a run.
                cause = "The feature-learning limit is extrapolated from the trained widths."
            yield LimitSolution(notes=[f"{cause} {obstacle or _NO_COMMON_TIME}"])
            return
        notes = [self._extrapolator(inputs.ensembles).note]
        rates = [e.record.header.learning_rate * e.record.header.clock for e in inputs.ensembles]
        one_rate = math.isclose(min(rates), max(rates), rel_tol=1e-5)
        if not (one_rate or self.problem.setup.eval_times.timed):
            notes.append(_OWN_RATES)
        fits = (s.ensemble for s in snapshots if isinstance(s.ensemble, FittedOutputs))
        endless = {k.layer for fit in fits for k in fit.estimates if k.quantity == "gibbs_growth"}
        notes += (_ENDLESS_GIBBS.format(layer) for layer in sorted(endless))
        yield LimitSolution(snapshots, notes=notes)

    def _extrapolator(self, ensembles: Sequence[TrainedEnsemble] = ()) -> Extrapolator:
        recipe, kernel_regime = self.problem.setup.recipe, self.regime == "kernel"
        # Members also start equal without centring, if their read-out starts at zero.
        starts = (ensemble.start["test"] for ensemble in ensembles if ensemble.start)
        start_equal = recipe.center or any(
            not (z.var(0) if len(z) > 1 else z).any() for z in starts
        )
        return Extrapolator(
            kernel_regime,
            members_agree=not kernel_regime or (start_equal and not recipe.optimizer.noisy),
            weight_decay=bool(recipe.weight_decay),
        )

    def _obstacle(self, ensembles: Sequence[TrainedEnsemble]) -> str | None:
        """Returns a sentence on why nothing can be extrapolated and what would help, or None."""
        advice = Advice.from_setup(self.problem.setup)
        if self.regime in ("diverging", "frozen"):
            return (
                f"Its networks are {self.regime}, so they approach no other limit either. "
                f"{advice.rescale}"
            )
        needs = "An extrapolated limit needs"
        if len(ensembles) < extrapolation.MIN_WIDTHS:
            return f"{needs} {extrapolation.MIN_WIDTHS} widths. {advice.more_widths}"
        if self.regime not in ("kernel", "features") and not self.problem.setup.model.rich:
            return f"{needs} a clear regime. {advice.more_members} {advice.wider}"
        return None

    def _snapshots(self, inputs: LimitInputs) -> Iterator[LimitSnapshot]:
        """Yields the fit at each time that enough widths have reached.

        Widths with different rates reach one τ at different steps. The limit is labelled with the
        step of the widest.
        """
        eval_times = self.problem.setup.eval_times
        steps_by_time = [
            {eval_times.time(*item): item[0] for item in e.record.schedule.eval_steps.items()}
            for e in inputs.ensembles
        ]
        for step, tau in inputs.ensembles[-1].record.schedule.eval_steps.items():
            if inputs.only_step not in (None, step):
                continue
            time = eval_times.time(step, tau)
            reached = {
                ensemble: steps[time]
                for ensemble, steps in zip(inputs.ensembles, steps_by_time, strict=True)
                if time in steps and ensemble.measurement(steps[time]) is not None
            }
            if len(reached) >= extrapolation.MIN_WIDTHS:
                yield LimitSnapshot(step, tau, self._fit(inputs, reached))
        if inputs.only_step == 0:
            yield LimitSnapshot(0, 0.0, self._fit(inputs, dict.fromkeys(inputs.ensembles, 0)))

    def _fit(self, inputs: LimitInputs, reached: dict[TrainedEnsemble, int]) -> FittedOutputs:
        """Extrapolates the ensembles, each at the step at which it reached one common time."""
        setup, extrapolator = self.problem.setup, self._extrapolator(inputs.ensembles)
        steps = {ensemble.width: step for ensemble, step in reached.items()}
        measured = {e.width: now for e, step in reached.items() if (now := e.measurement(step))}
        trained = {w: inputs.trained.get(step, {}).get(w, {}) for w, step in steps.items()}
        estimates = extrapolator.averages(trained, setup.finite.members)
        estimates |= extrapolation.limit_gibbs(measured, inputs.data)
        outputs = {
            split: extrapolator.moments({width: now[split] for width, now in measured.items()})
            for split in SPLITS
        }
        distances = {}
        if not extrapolator.kernel_regime:
            estimates |= extrapolation.limit_accuracies(measured, inputs.data)
            distances = extrapolation.distances_from_limit(setup.recipe.objective, measured)
        if len({len(now["train"]) for now in measured.values()}) > 1:
            # Errors can cancel in a gap only between ensembles of one size.
            estimates = {key: value.unpaired() for key, value in estimates.items()}
        return FittedOutputs(outputs, estimates, steps, distances)

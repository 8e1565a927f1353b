"""The limit of networks that learn features, extrapolated from the widths that were trained."""

import math
from collections.abc import Iterator, Sequence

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
from ntk_vs_finite.limits.kernel_regime import Matched
from ntk_vs_finite.store.record import TrainedEnsemble


class Extrapolated(Limit):
    """The feature-learning limit: the `a` of `a + b/width`, fitted to the trained networks.

    It applies to runs whose networks have no twins, if they are built to learn features or are
    measured to do so. `extrapolation` does the fitting.
    """

    name = label = "extrapolated"
    caption = "Black is the feature-learning limit, wherever its law gives a possible value."
    fitted = True

    def why_not(self) -> str | None:
        has_twins = Matched(self.problem).why_not() is None
        return "its networks have twins, which are exact" if has_twins else None

    @property
    def role(self) -> Role:
        return Role.APPROACHED

    @property
    def wording(self) -> Wording:
        return Wording(
            title="Finite networks against the feature-learning limit",
            phrase="the feature-learning limit",
            meaning="The feature-learning limit is what these networks become at infinite width. "
            "It has no formula, so it is extrapolated from the trained widths as a + b/width.",
            distance="RMS of member − limit",
        )

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        if not inputs.ensembles:
            return
        if not (self.problem.setup.model.rich or inputs.regime == "features"):
            reason = Matched(self.problem).why_not()
            yield LimitSolution(notes=[f"This run has no kernel limit: {reason}."])
        elif lacking := _what_the_fit_lacks(inputs.ensembles):
            note = "This run has no limit. Its networks learn features, and the limit of that needs"
            yield LimitSolution(notes=[f"{note} {lacking}."])
        else:
            yield LimitSolution(list(self._snapshots(inputs)), notes=[extrapolation.NOTE])

    def _snapshots(self, inputs: LimitInputs) -> Iterator[LimitSnapshot]:
        """Yields the fit at each step that enough widths have reached."""
        setup, members = self.problem.setup, inputs.ensembles[0].members
        taus = {s: tau for e in inputs.ensembles for s, tau in e.record.schedule.eval_steps.items()}
        for step in sorted(taus) if inputs.only_step is None else [inputs.only_step]:
            measured = {
                ensemble.width: now
                for ensemble in inputs.ensembles
                if (now := ensemble.measurement(step)) is not None
            }
            if len(measured) < extrapolation.MIN_WIDTHS:
                continue
            estimates = extrapolation.limit_averages(inputs.trained.get(step, {}), members)
            if setup.sparse_path:  # The recorded path lengths are then only lower bounds.
                estimates = {k: v for k, v in estimates.items() if k.quantity != "path_length"}
            outputs = {
                split: extrapolation.limit_outputs({w: now[split] for w, now in measured.items()})
                for split in SPLITS
            }
            fit = FittedOutputs(
                outputs,
                estimates | extrapolation.limit_accuracies(measured, inputs.data),
                extrapolation.distances_from_limit(setup.recipe.objective, measured),
            )
            yield LimitSnapshot(step, taus.get(step, 0.0), fit)


def _what_the_fit_lacks(ensembles: Sequence[TrainedEnsemble]) -> str | None:
    """Returns what the ensembles lack for an extrapolation, as the end of a sentence, or None."""
    rates = [e.record.header.learning_rate * e.record.header.clock for e in ensembles]
    if not math.isclose(min(rates), max(rates), rel_tol=1e-5):
        return "one rate at all widths: set finite.learning_rate"
    if len(ensembles) < extrapolation.MIN_WIDTHS:
        return f"{extrapolation.MIN_WIDTHS} widths: add to finite.widths"
    if len({ensemble.members for ensemble in ensembles}) > 1:
        return "as many members at each width as at any other"
    return None

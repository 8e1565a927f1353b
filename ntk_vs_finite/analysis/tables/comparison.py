"""Scores the real networks and their limits at one weight variance, and takes the gaps.

A gap is a quantity of the real networks minus the same quantity of a limit. A member is one real
network. Some limits give each member a counterpart that shares its random start: its linearisation,
or its twin, the infinitely wide network that begins at the same outputs. A sampled limit is one
that is estimated from random draws, and so has errors of its own.
"""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.tables.modes import ModeBands
from ntk_vs_finite.analysis.tables.rows import RowBlock
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.limits.base import FittedOutputs, Limit, LimitInputs, LimitSolution, Role
from ntk_vs_finite.runtime import progress
from ntk_vs_finite.scoring import distances, sampled
from ntk_vs_finite.scoring.quantities import FREE_OF_ENSEMBLE_SIZE, Estimates, Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import TrainedEnsemble


class WidthAtStep(NamedTuple):
    """Identifies one ensemble of real networks at one measured time."""

    width: int
    step: int
    tau: float


class Pairing(NamedTuple):
    """What a limit offers for the gap of one width at one time.

    Attributes:
      reference: The quantities to subtract from those of the real networks.
      distances: How far the members' outputs lie from the limit's.
      counterparts: One network for each member, if the limit has them.
      ensemble: The quantities of the infinite ensemble, if `reference` is that of the counterparts.
      replicates: The counterparts from each set of draws, if the limit is sampled.
    """

    reference: Estimates
    distances: Estimates
    counterparts: Measurement | None = None
    ensemble: Estimates | None = None
    replicates: sampled.Replicates[Measurement] | None = None


@dataclasses.dataclass
class ScoredLimit:
    """One limit's share of the tables.

    Attributes:
      limit: The limit.
      rows: Its own rows, and those of its counterparts.
      pairings: What it offers for the gap at each width and time.
      ntk_errors: The distance of the members' own NTKs from its NTK.
      modes: Its rows of `modes.csv`.
      notes: What the reader should know of it.
      draws, has_floor: Those of its solutions, if it is sampled.
    """

    limit: Limit
    rows: list[RowBlock] = dataclasses.field(default_factory=list)
    pairings: dict[WidthAtStep, Pairing] = dataclasses.field(default_factory=dict)
    ntk_errors: dict[WidthAtStep, Estimates] = dataclasses.field(default_factory=dict)
    modes: list[pd.DataFrame] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    draws: int = 0
    has_floor: bool = False


class Comparison:
    """Puts the real networks and any limit through the same estimators.

    Args:
      scorer: Scores an ensemble on the run's data.
      weight_variance: σw², which labels the rows.
      ensembles: The real networks of each width, narrowest first.

    Attributes:
      trained: The real networks' quantities at each width and time.
    """

    def __init__(
        self, scorer: Scorer, weight_variance: float, ensembles: Sequence[TrainedEnsemble]
    ) -> None:
        self._scorer, self._weight_variance = scorer, weight_variance
        self._objective = scorer.recipe.objective
        self._ensembles = {ensemble.width: ensemble for ensemble in ensembles}
        self.trained = {
            WidthAtStep(ensemble.width, step, tau): self._score_trained(
                now, ensemble.start_of(step)
            )
            for ensemble in ensembles
            for step, tau in ensemble.record.schedule.eval_steps.items()
            if step in ensemble.record.eval_steps
            and (now := ensemble.measurement(step)) is not None
        }

    def trained_by_step(self) -> Mapping[int, Mapping[int, Estimates]]:
        """Returns `trained` by step, and then by width."""
        by_step: dict[int, dict[int, Estimates]] = collections.defaultdict(dict)
        for at, estimates in self.trained.items():
            by_step[at.step][at.width] = estimates
        return by_step

    def score(self, limit: Limit, inputs: LimitInputs) -> ScoredLimit:
        """Solves a limit from `inputs`, scores it, and pairs it with the real networks."""
        scored = ScoredLimit(limit)
        for solution in limit.solve(inputs):
            solution = _as_far_as_all_groups(solution)
            scored.notes += solution.notes
            scored.draws = max(scored.draws, solution.draws)
            scored.has_floor |= solution.has_floor
            scored.modes += self._modes(limit, solution)
            ensembles = (snapshot.ensemble for snapshot in solution.snapshots)
            solved = self._scorer.score_limit(
                (e for e in ensembles if e is not None and not isinstance(e, FittedOutputs)),
                solution.constants,
            )
            title = f"Estimating the quantities of {limit.name}"
            for index, snapshot in enumerate(progress.counted(title, solution.snapshots)):
                fit = snapshot.ensemble if isinstance(snapshot.ensemble, FittedOutputs) else None
                estimates = fit.estimates if fit else snapshot.ensemble and next(solved)
                if estimates is not None:
                    estimates = self._with_limit_errors(estimates, solution, index)
                    labels = (solution.width, snapshot.step, snapshot.tau)
                    scored.rows.append(
                        RowBlock(limit.name, self._weight_variance, *labels, estimates)
                    )
                for at in self.trained:
                    if at.step != (fit.steps.get(at.width) if fit else snapshot.step):
                        continue
                    if fit:
                        from_limit = fit.distances.get(at.width, {})
                        scored.pairings[at] = Pairing(fit.estimates, from_limit)
                    elif at.width in snapshot.counterparts:
                        self._pair(scored, solution, index, at, estimates)
                    elif estimates is not None and self._lacks_counterparts(limit, solution, at):
                        comparable = (k for k in estimates if k.quantity in FREE_OF_ENSEMBLE_SIZE)
                        scored.pairings[at] = Pairing({k: estimates[k] for k in comparable}, {})
        return scored

    @staticmethod
    def reference(limits: Sequence[ScoredLimit]) -> ScoredLimit | None:
        """Returns the limit that the gaps are taken from: the first that can give a gap."""
        return next((s for s in limits if s.pairings and s.limit.wording), None)

    def rows(self, limits: Sequence[ScoredLimit]) -> Iterator[RowBlock]:
        """Yields the blocks of `results.csv`: first the limits', and then the real networks'.

        Each `trained` block is followed by its `gap` from the first limit that offers one. If that
        gap is from counterparts, `corrected` follows: the infinite ensemble's value plus the gap.
        """
        for scored in limits:
            yield from sorted(scored.rows, key=lambda rows: (rows.ensemble, rows.width or 0))
        reference = self.reference(limits)
        for at, trained in self.trained.items():
            ntk_errors = collections.ChainMap(*(s.ntk_errors.get(at, {}) for s in limits))
            yield self._block("trained", at, trained | dict(ntk_errors))
            if reference is None or (pairing := reference.pairings.get(at)) is None:
                continue
            gap = {
                k: v - pairing.reference[k] for k, v in trained.items() if k in pairing.reference
            }
            yield self._block(
                "gap", at, pairing.distances | self._split_distance(at, pairing, limits) | gap
            )
            if pairing.ensemble is not None:
                yield self._block("corrected", at, {k: pairing.ensemble[k] + gap[k] for k in gap})

    def _lacks_counterparts(self, limit: Limit, solution: LimitSolution, at: WidthAtStep) -> bool:
        """Whether these networks would have counterparts in the solution, had they a step 0."""
        is_theirs = limit.counterpart is not None and solution.width in (None, at.width)
        return is_theirs and not self._ensembles[at.width].start

    def _score_trained(self, now: Measurement, start: Measurement) -> Estimates:
        return (
            self._scorer.score_members(now, start)
            | distances.ntk_distance("ntk_drift", now, start.get("ntk"))
            | distances.movement(self._objective, now, start)
        )

    def _with_limit_errors(
        self, estimates: Estimates, solution: LimitSolution, index: int
    ) -> Estimates:
        """Adds a sampled limit's errors to the estimates of its snapshot number `index`."""

        def score(replicate: LimitSolution) -> Estimates:
            ensemble = replicate.snapshots[index].ensemble
            assert isinstance(ensemble, Moments | NetworkSample)
            networks = ensemble if isinstance(ensemble, Moments) else ensemble._asdict()
            return self._scorer.score_values(networks, replicate.constants)

        replicates = solution.replicates
        return sampled.with_errors(estimates, replicates.map(score)) if replicates else estimates

    def _pair(
        self,
        scored: ScoredLimit,
        solution: LimitSolution,
        index: int,
        at: WidthAtStep,
        ensemble: Estimates | None,
    ) -> None:
        """Scores one width's counterparts in snapshot number `index`, and adds them to `scored`."""

        def counterparts_in(replicate: LimitSolution) -> Measurement:
            return replicate.snapshots[index].counterparts[at.width]

        def score(replicate: LimitSolution) -> Estimates:
            networks = {**counterparts_in(replicate), "untrained": start["test"]}
            return self._scorer.score_values(networks, replicate.constants)

        counterparts, twins = counterparts_in(solution), None
        now, start = self._measurement(at), self._ensembles[at.width].start_of(at.step)
        reference = self._scorer.score_members(counterparts, start, solution.constants)
        output_distances = distances.between_outputs(self._objective, now, counterparts)
        ntk_error = distances.ntk_distance("ntk_error", now, solution.ntk)
        if replicates := solution.replicates:
            twins = replicates.map(counterparts_in)
            reference = sampled.with_errors(reference, replicates.map(score))
            output_distances = sampled.between_outputs(self._objective, now, twins)
            if solution.ntk is not None:
                ntk_error = sampled.ntk_error(now, replicates.map(lambda r: np.asarray(r.ntk)))
        # What never changes in the limit has no twin: its gap is taken from the limit itself.
        twinned = {k: v for k, v in reference.items() if k not in solution.constants}
        scored.rows.append(self._block(scored.limit.counterpart or scored.limit.name, at, twinned))
        scored.pairings[at] = Pairing(reference, output_distances, counterparts, ensemble, twins)
        scored.ntk_errors[at] = ntk_error

    def _split_distance(
        self, at: WidthAtStep, pairing: Pairing, limits: Sequence[ScoredLimit]
    ) -> Estimates:
        """Splits the members' distance from their twins at their linearisations, if any.

        `output_rms_drift` is from the member to its linearisation, and `output_rms_init` is from
        there to the twin.
        """
        between = (s.pairings.get(at) for s in limits if s.limit.role == Role.SAME_WIDTH)
        linear = next(between, None)
        if linear is None or linear.counterparts is None or pairing.counterparts is None:
            return {}
        objective, linearized = self._objective, linear.counterparts
        parts = distances.output_rms(
            "output_rms_drift", objective, self._measurement(at), linearized
        )
        if pairing.replicates:
            between_outputs = sampled.between_outputs(objective, linearized, pairing.replicates)
            parts |= {
                Key("output_rms_init", s): between_outputs[Key("output_rms", s)] for s in SPLITS
            }
        elif linear is not pairing:
            parts |= distances.output_rms(
                "output_rms_init", objective, linearized, pairing.counterparts
            )
        return parts

    def _modes(self, limit: Limit, solution: LimitSolution) -> Iterator[pd.DataFrame]:
        """Yields the rows of `modes.csv`, for the limit and for the widest real networks."""
        if solution.modes is None:
            return
        modes = ModeBands.from_spectrum(*solution.modes, self._scorer)
        for snapshot in solution.snapshots:
            assert snapshot.ensemble is not None
            assert not isinstance(snapshot.ensemble, FittedOutputs)
            learned = {limit.name: modes.learned_by_limit(snapshot.ensemble)}
            width, step = max(snapshot.counterparts, default=None), snapshot.step
            at = next((at for at in self.trained if at[:2] == (width, step)), None)
            if at is not None:
                learned["trained"] = modes.learned(self._measurement(at)["train"])
            for name, bands in learned.items():
                labels = RowBlock(name, self._weight_variance, width, step, snapshot.tau, {}).labels
                yield bands.assign(**labels)[[*labels, *bands.columns]]

    def _measurement(self, at: WidthAtStep) -> Measurement:
        now = self._ensembles[at.width].measurement(at.step)
        assert now is not None
        return now

    def _block(self, ensemble: str, at: WidthAtStep, estimates: Estimates) -> RowBlock:
        return RowBlock(ensemble, self._weight_variance, *at, estimates)


def _as_far_as_all_groups(solution: LimitSolution) -> LimitSolution:
    """Ends a sampled limit where a group of its draws does, since it has no error beyond that."""
    if (replicates := solution.replicates) is None:
        return solution
    reached = min(len(replicate.snapshots) for replicate in replicates.flat())
    if reached == len(solution.snapshots):
        return solution
    note = (
        "The limit is estimated from untrained networks, and its standard error from groups of "
        "them. In some group it diverges or cannot be solved, so its rows are left out from that "
        "time on. Raise infinite.draws, or lower the learning rate in a new folder."
    )
    return dataclasses.replace(
        solution, snapshots=solution.snapshots[:reached], notes=[*solution.notes, note]
    )

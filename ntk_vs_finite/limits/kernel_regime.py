"""The limits in which a linear model on fixed features takes the networks' own steps.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. The time τ is the sum of the learning rates so far.
"""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.solution import Diverges, NetworkSample, SolverSnapshot
from ntk_vs_finite.limits import config_agreement
from ntk_vs_finite.limits.base import (
    Limit,
    LimitInputs,
    LimitSnapshot,
    LimitSolution,
    Role,
    Wording,
)
from ntk_vs_finite.limits.problem import LimitProblem
from ntk_vs_finite.limits.sampled_features import SampledFeatures
from ntk_vs_finite.limits.steps import KernelSteps, StepMethod, StepRequest
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import TrainedEnsemble
from ntk_vs_finite.training.batches import ByPrediction
from ntk_vs_finite.training.schedule import Schedule

log = logging.getLogger(__name__)

TWINS = Wording(
    title="Finite networks against the infinite ensemble",
    phrase="its infinite twin",
    meaning="The limit is the ensemble at infinite width. In it each member has a twin: the "
    "infinitely wide network that starts from the same outputs and takes the same steps.",
    distance="RMS of member − twin",
)
_WHOLE_ENSEMBLE = TWINS._replace(
    phrase="the infinite ensemble",
    meaning="The limit is the ensemble of all infinitely wide networks that take the same steps.",
)
_RECORD_DIVERGES = (
    "At the config's learning rate the infinite network diverges, so there is no limit to compare "
    "with. If your networks trained smoothly, check that finite.learning_rate is their rate under "
    "our definition of the loss."
)


class Matched(Limit):
    """The infinite ensemble under the networks' own steps and batches, and each member's twin."""

    name = "matched"
    label = "infinite, same steps"
    counterpart = "twin"
    uses_solver = True

    def why_not(self) -> str | None:
        return why_no_fixed_kernel(self.problem)

    @property
    def wanted(self) -> bool:
        """Whether the table gets rows for this limit, which needs finite networks to match."""
        return bool(self.problem.setup.finite.widths)

    @property
    def role(self) -> Role:
        return Role.APPROACHED

    @property
    def wording(self) -> Wording:
        """The words with which the report describes gaps from this limit."""
        return _WHOLE_ENSEMBLE if self.problem.setup.lacks_start else TWINS

    @property
    def by_width(self) -> bool:
        """Whether each width has its own limit."""
        return step_method(self.problem).by_width

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        """Yields one solution for all trained widths, or one for each if their limits differ."""
        size = 1 if self.by_width else max(1, len(inputs.ensembles))
        for first in range(0, len(inputs.ensembles), size):
            yield self._solve_together(inputs, inputs.ensembles[first : first + size])

    def compute_share(self, data: Dataset, cache: DiskCache, part: job.Part) -> None:
        """Caches one process's share of the draws that the step method needs."""
        step_method(self.problem).compute_share(data, cache, part)

    def _solve_together(
        self, inputs: LimitInputs, ensembles: Sequence[TrainedEnsemble]
    ) -> LimitSolution:
        """Solves the limit for widths that share their kernel and their steps."""
        solver, record = inputs.solver, ensembles[0].record
        width, rate = record.folder.width, record.header.learning_rate
        if not self.problem.setup.eval_times.timed:
            log.info("%s: following the same steps at infinite width.", record.folder.title)
        schedule = _schedule(ensembles[0], inputs)
        paired = [ensemble for ensemble in ensembles if ensemble.start]
        begin = [e.start for e in paired] or [_zero_start(inputs)]  # A solver needs one twin.
        starts = {split: np.concatenate([start[split] for start in begin]) for split in SPLITS}

        def to_snapshots(solved: Sequence[SolverSnapshot]) -> list[LimitSnapshot]:
            return [
                LimitSnapshot(step, tau, now.ensemble, _twins_by_width(now.twins, paired, step))
                for (step, tau), now in zip(schedule.eval_steps.items(), solved, strict=False)
            ]

        method, has_widest = step_method(self.problem), ensembles[-1] is inputs.ensembles[-1]
        wanted = _wanted(inputs, "gibbs", "ntk", *["modes"] * has_widest)
        try:
            solution = method.solve(
                StepRequest(solver, width, rate, schedule, starts, to_snapshots, wanted)
            )
        except Diverges:
            note = (
                f"At a learning rate of {rate:.4g} and {solver.kernel(width).label} the infinite "
                "network diverges: a finite one may lower its curvature and recover, but a fixed "
                "kernel cannot. So there is no limit to compare with, and there are no gaps. For "
                "those, lower finite.learning_rate in a new folder."
            )
            return LimitSolution(notes=[_RECORD_DIVERGES if self.problem.setup.recorded else note])
        widest_paired = [ensemble for ensemble in inputs.ensembles if ensemble.start][-1:]
        if wanted and self.problem.setup.recorded and paired and paired[-1:] == widest_paired:
            solution = method.checked_against_record(solution, paired)
        return dataclasses.replace(solution, width=ensembles[0].width if self.by_width else None)


class Lazy(Limit):
    """Under `mup`, the same training with no feature learning: the limit as the richness falls."""

    name = "lazy"
    label = "lazy (kernel)"
    caption = (
        "Red is the lazy limit: the same training at infinite width, with no feature learning."
    )
    uses_solver = True

    def why_not(self) -> str | None:
        if not self.problem.setup.model.rich:
            return "it needs model.parameterization=mup"
        return self.problem.why_no_kernel or why_no_fixed_kernel(self._lazy_problem())

    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        if not inputs.ensembles:
            return
        solver = dataclasses.replace(inputs.solver, problem=self._lazy_problem())
        widest = inputs.ensembles[-1]
        width, rate = widest.record.folder.width, widest.record.header.learning_rate
        schedule = _schedule(widest, inputs)
        first_twins: list[NetworkSample] = []
        starts = _zero_start(inputs)

        def to_snapshots(solved: Sequence[SolverSnapshot]) -> list[LimitSnapshot]:
            by_step = dict(zip(schedule.eval_steps, solved, strict=False))
            first_twins.extend(now.twins for step, now in by_step.items() if step == 1)
            return [
                LimitSnapshot(s, schedule.eval_steps[s], now.ensemble) for s, now in by_step.items()
            ]

        wanted = _wanted(inputs, "gibbs")
        request = StepRequest(solver, width, rate, schedule, starts, to_snapshots, wanted)
        try:
            solution = self._method().solve(request)
        except Diverges:
            note = (
                "The lazy limit, which is the same training with no feature learning, diverges at "
                "this learning rate. So it is left out."
            )
            yield LimitSolution(notes=[note])
            return
        notes = list(solution.notes)
        if self.problem.setup.recorded and first_twins:
            notes += config_agreement.check_rich_first_step(widest, first_twins[0], solver.data)
        yield dataclasses.replace(solution, notes=notes)

    def compute_share(self, data: Dataset, cache: DiskCache, part: job.Part) -> None:
        """Caches one process's share of the draws that the step method needs."""
        self._method().compute_share(data, cache, part)

    def _method(self) -> StepMethod:
        """Returns the step method. It keeps the `mup` model, which rescales the optimiser."""
        setup = dataclasses.replace(self._lazy_problem().setup, model=self.problem.setup.model)
        return step_method(dataclasses.replace(self.problem, setup=setup))

    def _lazy_problem(self) -> LimitProblem:
        """Returns the same run without feature learning, and with centred outputs."""
        setup = self.problem.setup
        model = setup.model.lazy()
        recipe = dataclasses.replace(setup.recipe, center=True)
        setup = dataclasses.replace(setup, model=model, recipe=recipe)
        return dataclasses.replace(self.problem, setup=setup)


def step_method(problem: LimitProblem) -> StepMethod:
    """Returns the method that is meant for the run's optimiser."""
    return (KernelSteps if problem.setup.recipe.optimizer.linear else SampledFeatures)(problem)


def why_no_fixed_kernel(problem: LimitProblem) -> str | None:
    """Why wide networks follow no fixed kernel, and the nearest setting under which they do."""
    setup = problem.setup
    if problem.why_no_kernel:
        return problem.why_no_kernel
    if setup.model.rich:
        return (
            "under mup wide networks learn features, so their kernel changes in training; a new "
            "run with model.parameterization=ntk keeps it fixed"
        )
    if setup.recipe.weight_decay:
        return (
            "finite.weight_decay shrinks the kernel during training; a new run with finite.ridge "
            "in its place keeps it fixed"
        )
    if setup.recorded and setup.recipe.batch_size and setup.given_batches is None:
        return (
            "the infinite networks must take the same batches as your loop; give those as "
            "`batches`, in a new folder"
        )
    return step_method(problem).why_not()


def _twins_by_width(
    twins: NetworkSample, ensembles: Sequence[TrainedEnsemble], step: int
) -> dict[int, Measurement]:
    """Splits twins that were solved together by their width. Only members at `step` keep one."""
    edges = np.cumsum([0, *(ensemble.members for ensemble in ensembles)])
    return {
        ensemble.width: twins.part(slice(*rows)).part(ensemble.present(step))._asdict()
        for ensemble, rows in zip(ensembles, itertools.pairwise(edges), strict=True)
        if ensemble.record.header.has_step(step)
    }


def _zero_start(inputs: LimitInputs) -> Measurement:
    """Returns the outputs of one network that is zero everywhere, on each split."""
    data = inputs.solver.data
    outputs = inputs.solver.problem.setup.recipe.objective.outputs(data)
    return {split: np.zeros((1, len(data.split(split)), outputs)) for split in SPLITS}


def _schedule(ensemble: TrainedEnsemble, inputs: LimitInputs) -> Schedule:
    """Returns the ensemble's updates, on the points of `inputs`, measured only where that asks."""
    schedule, each = ensemble.record.schedule, inputs.solver.examples.context
    if each and schedule.batches is not None:
        batches = ByPrediction(schedule.batches.size * each, schedule.batches)
        schedule = dataclasses.replace(schedule, batches=batches)
    if inputs.only_step is None:
        return schedule
    return dataclasses.replace(schedule, eval_steps={inputs.only_step: math.nan})


def _wanted(inputs: LimitInputs, *extras: str) -> frozenset[str]:
    """Returns `StepRequest.wanted`, which is empty if `inputs` asks for outputs alone."""
    return frozenset(["errors", "fisher_trace", *extras] if inputs.only_step is None else [])

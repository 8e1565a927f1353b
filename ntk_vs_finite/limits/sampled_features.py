"""Follows an optimiser such as Adam at infinite width, on features of untrained networks.

A feature is the derivative of a network's outputs in one parameter. A member is one network of an
ensemble, and its twin is the infinitely wide network that starts from the same outputs and takes
the same steps.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.kernels import blocks
from ntk_vs_finite.infinite.solution import Diverges, NetworkSample, SolverSnapshot, SplitOutputs
from ntk_vs_finite.infinite.solvers.features import sizes
from ntk_vs_finite.infinite.solvers.features.draws import FeatureSampler
from ntk_vs_finite.infinite.solvers.features.simulation import FeatureModels
from ntk_vs_finite.limits import config_agreement, kernel_errors
from ntk_vs_finite.limits.base import LimitSolution
from ntk_vs_finite.limits.steps import StepMethod, StepRequest
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.runtime import job
from ntk_vs_finite.scoring import sampled
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.record import TrainedEnsemble
from ntk_vs_finite.training.setup import TrainingSetup


class SampledFeatures(StepMethod):
    """Trains linear models on sampled features, with the networks' own rescaled optimiser.

    The initial outputs, the Gibbs information and the Fisher trace come from the run's kernel,
    since they do not depend on the optimiser.
    """

    def why_not(self) -> str | None:
        setup = self.problem.setup
        name = f"finite.optimizer={setup.finite.optimizer}"
        if not setup.recipe.optimizer.entrywise:
            return (
                f"{name} has no known limit: its update is neither linear in the gradients nor "
                "computed for each entry from that entry's gradients alone, as happens with weight "
                "decay, noise or clipping by a norm; under model.parameterization=ntk a new run "
                "has a limit with sgd, momentum, adam, or optax.lion with weight_decay=0"
            )
        if not setup.rules.measured_scaling:
            return (
                f"this run was begun by an earlier release, which had no limit for {name}; a run "
                "in a new folder has one"
            )
        if not setup.scales_optimizer:
            return (
                f"the steps of {name} must be rescaled with width to have a limit; a new run with "
                "model.parameterization=ntk does that"
            )
        return self.why_too_large()

    def why_too_large(self) -> str | None:
        """Returns why the sample is too large, or None if it fits or the data is not yet known."""
        setup = self._setup
        if setup.data_size is None or not setup.finite.widths:
            return None
        return self._sample_size().why_too_large(setup, setup.data_size)

    @property
    def by_width(self) -> bool:
        """Whether each width has its own limit, because their layers differ in proportion."""
        return len(set(map(sizes.proportions, self.problem.setup.finite.widths))) > 1

    def solve(self, request: StepRequest) -> LimitSolution:
        """Trains the infinite ensemble and the twins, using a sample of features."""
        solver, data, cache = request.solver, request.solver.data, request.solver.cache
        recipe, narrow = self._setup.recipe.at(request.rate), self._narrower_width(request.width)
        sampler = self._sampler(data, solver.weight_variance, narrow, cache)
        starts, ensemble, twins = self._starts(request)
        targets = recipe.objective.targets(data, data.train)

        def models(width: values.Width) -> FeatureModels:
            features = sampler.sample(width)
            return FeatureModels(recipe, sampler.layout, features, targets, cache.unfinished)

        def solution(by_step: Sequence[NetworkSample]) -> LimitSolution:
            if diagonal is not None:
                weights = recipe.objective.fisher_weights
                by_step = [n._replace(fisher_trace=weights(n.train) @ diagonal) for n in by_step]
            snapshots = [SolverSnapshot(now.part(ensemble), now.part(twins)) for now in by_step]
            return dataclasses.replace(untrained, snapshots=request.to_snapshots(snapshots))

        untrained, diagonal = self._from_kernel(request), None
        if "fisher_trace" in request.wanted and not recipe.objective.quadratic:
            diagonal = solver.kernel(request.width).diagonal(data.train.x, "ntk")
        wide = models(sizes.multiplied(narrow, sampled.NARROWER))
        whole = solution(wide.train(request.schedule, starts))
        if "errors" not in request.wanted:
            return whole
        try:
            groups = [*map(solution, wide.train_by_group(request.schedule, starts))]
            del wide  # Only one width's features are held at a time.
            narrower = solution(models(narrow).train(request.schedule, starts))
        except Diverges:
            note = (
                "The limit is estimated from untrained networks, and its standard error from "
                "groups of them. In some group it diverges, so it is left out. Raise "
                "infinite.draws, or lower finite.learning_rate in a new folder."
            )
            return LimitSolution(notes=[note])
        whole = dataclasses.replace(
            whole, groups=groups, narrower=narrower, draws=sampler.size.draws
        )
        return kernel_errors.with_floor(whole, solver)

    def compute_share(self, data: Dataset, cache: DiskCache, part: job.Part) -> None:
        """Draws one process's share of the wide and the narrower networks, into the cache."""
        setup, points = self._setup, data.by_prediction()
        narrower_widths = dict.fromkeys(map(self._narrower_width, setup.finite.widths))
        for variance, narrow in itertools.product(setup.weight_variances, narrower_widths):
            sampler = self._sampler(points, variance, narrow, cache)
            for width in (narrow, sizes.multiplied(narrow, sampled.NARROWER)):
                sampler.compute_share(width, part)

    def checked_against_record(
        self, solution: LimitSolution, ensembles: Sequence[TrainedEnsemble]
    ) -> LimitSolution:
        """Withdraws the limit unless the user's loop rescales its optimiser as the twins do.

        Most loops do not, and their networks have another limit or none.
        """
        notes = list(config_agreement.check_width_scaling(ensembles, solution.snapshots))
        return LimitSolution(notes=notes) if notes else solution

    @property
    def _setup(self) -> TrainingSetup:
        return self.problem.setup.by_prediction()

    def _sampler(
        self, points: Dataset, variance: float, narrow: values.Width, cache: DiskCache
    ) -> FeatureSampler:
        setup, size = self._setup, self._sample_size()
        setup.model.check_code()
        return FeatureSampler(
            setup.model, setup.recipe, points, variance, size, narrow, setup.seed, cache
        )

    def _sample_size(self) -> sizes.SampleSize:
        setup = self._setup
        assert setup.data_size is not None
        return sizes.SampleSize.for_run(
            setup, setup.data_size, self.problem.settings.infinite.draws
        )

    def _narrower_width(self, width: values.Width) -> values.Width:
        """Returns the width of the narrower untrained networks that features are sampled from.

        It follows from the config, so that a twin is the same whichever widths are asked for.
        """
        widths = self.problem.setup.finite.widths
        return sizes.narrower_width(
            [other for other in widths if sizes.proportions(other) == sizes.proportions(width)]
        )

    def _starts(self, request: StepRequest) -> tuple[SplitOutputs, slice, np.ndarray]:
        """Returns all models' initial outputs, and which of them are the ensemble and the twins."""
        setup, starts = self.problem.setup, request.starts
        if setup.recipe.center:  # All networks start at zero, so the first stands for the ensemble.
            first, index = blocks.distinct_rows(np.concatenate([starts[s] for s in SPLITS], axis=1))
            return {split: starts[split][first] for split in SPLITS}, slice(1), index
        twins, _, outputs = starts["train"].shape
        drawn = request.solver.kernel(request.width).draw_outputs(
            request.solver.data, sizes.ENSEMBLE_SIZE, outputs, setup.seed
        )
        both = {split: np.concatenate([starts[split], drawn[split]]) for split in SPLITS}
        return both, slice(twins, None), np.arange(twins)

    def _from_kernel(self, request: StepRequest) -> LimitSolution:
        """Returns the parts of the solution that never change in training."""
        solver, wanted = request.solver, request.wanted
        kernel, x = solver.kernel(request.width), solver.data.train.x
        constants = dict(solver.gibbs(request.width)) if "gibbs" in wanted else {}
        if "fisher_trace" in wanted and self.problem.setup.recipe.objective.quadratic:
            trace = kernel_errors.ntk_trace(solver, request.width)
            constants[Key("fisher_trace")] = trace * solver.data.train.y.shape[1]
        ntk = kernel.on_train(x[jacobian.ntk_rows(len(x))]).ntk if "ntk" in wanted else None
        notes = solver.gibbs_notes(request.width) if "gibbs" in wanted else []
        return LimitSolution(constants=constants, ntk=ntk, notes=notes)

"""Checks that refuse a run which cannot work, before anything is trained.

In a distributed job, every process must call each of them, in the same order.
"""

import dataclasses
import itertools
import logging

import jax

from ntk_vs_finite import token_data
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import identity, width_scaling
from ntk_vs_finite.finite import memory as device_memory
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.train_widths import Curvatures
from ntk_vs_finite.finite.width_scaling import Curvature
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.infinite.kernels import Kernel
from ntk_vs_finite.limits import Lazy, LimitChoice, LimitProblem, surveying
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.limits.sampled_features import SampledFeatures
from ntk_vs_finite.runtime import job, progress
from ntk_vs_finite.scaling.exponents import Exponents
from ntk_vs_finite.store import migrations, widths
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.kernel_survey import KernelSurvey
from ntk_vs_finite.training.observed import Observed
from ntk_vs_finite.training.optimizers import OptimizerTraits
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)


def check_task(setup: TrainingSetup, data: Dataset) -> None:
    """Checks that JAX has a device, and that the network, objective and batches suit the data.

    Raises:
      UserError: If one does not, as when a convolution is given a table.
    """
    job.check_devices()
    if setup.model.spatial and data.train.x.ndim != 4:
        raise UserError(
            f"A convolution needs images, as do pooling and attention, and {data.name} is a table. "
            "Use dense layers alone, as model.kind=mlp has, or set data.image_shape if each row is "
            "an image."
        )
    setup.recipe.objective.check(data)
    token_data.check(setup, data)
    examples = data.corpus.size if data.corpus else len(data.train)
    if (setup.recipe.batch_size or 0) > examples:
        raise UserError(
            f"finite.batch_size={setup.recipe.batch_size} is more than the {examples:,} "
            "training points. Lower it, or unset it to take them all."
        )


def choose_input_shape(setup: TrainingSetup, data: Dataset) -> Dataset:
    """Returns the data in the shape that a user's module takes, with a note that names the shape.

    Only newly loaded inputs of three axes leave a choice. The folder then stores them as chosen.
    """
    if not data.added_channel_axis:
        return data
    as_given, outputs = data.without_added_axis(), setup.recipe.objective.outputs(data)
    needs_axis = setup.model.needs_channel_axis(setup.trial_width, as_given.train.x, outputs)
    if needs_axis is None:
        return data
    data = data if needs_axis else as_given
    how = "as images with a channel axis added" if needs_axis else "as you gave them"
    note = f"The module gets points of shape {data.train.x.shape[1:]}, {how}."
    log.warning(note)
    return dataclasses.replace(data, notes=(*data.notes, note))


def check_code(setup: TrainingSetup, data: Dataset, run: Folder) -> Observed:
    """Tries the network and the optimiser, either of which may be the user's code, on the data.

    Args:
      setup: What the run trains.
      data: The run's data.
      run: The run's folder, whose earlier widths may have fixed the mode of training.

    Returns:
      What that has shown of the user's code, for `Plan.observing`.

    Raises:
      UserError: If the code is missing, fails, or gives outputs of the wrong shape.
    """
    model, recipe, shape = setup.model, setup.recipe, data.train.x.shape[1:]
    for caution in model.initialization_cautions(shape, setup.weight_variances):
        log.warning(caution)
    if not (finite := setup.finite).widths:
        return Observed()
    if (sibling := run.prepared()) != run:
        seen = widths.observed(setup, sibling)
        return Observed(seen.optimizer, seen.has_train_mode)
    model.check_code()
    recipe.task.check_model(model, finite.widths, recipe.objective, data)
    for caution in model.cautions(shape):
        log.warning(caution)
    has_train_mode = model.detect_train_mode(finite.widths[0], data.train.x)
    if has_train_mode:
        saved_modes = job.on_first(lambda: [h.has_train_mode for h in widths.headers(setup, run)])
        has_train_mode = migrations.may_use_train_mode(run.path, saved_modes)
    traits = OptimizerTraits()
    if setup.recipe.optimizer.has_user_code:
        setup.eval_times.schedule(1.0)  # Refuses too many steps before the optimiser runs them.
        traits = job.on_first(lambda: identity.try_optimizer(setup, data))
    return Observed(traits, has_train_mode)


def check_scaling(setup: TrainingSetup, data: Dataset, run: Folder) -> Exponents | None:
    """Returns the exponents with which the network's tensors scale with width, if it needs any.

    They are read from the folder `run` if it has them, and are otherwise measured on `data`.

    Raises:
      UserError: If the module or the optimiser cannot be scaled. It names the tensor and the cause.
    """
    return job.on_first(
        lambda: (
            run.prepared().exponents() or width_scaling.measure_exponents(setup, data.canonical())
        )
    )


def announce_size_limits(limits: LimitChoice) -> None:
    """Logs a warning if the run has no kernel limit because it is too large to sample features."""
    reason = SampledFeatures(limits.problem).why_too_large()
    if reason and limits.why_no_twins == reason:
        log.warning("This run has no kernel limit: %s. Any limit will be extrapolated.", reason)
    elif reason and limits.by_name[Lazy.name].why_not() == reason:
        log.info("The same training without feature learning, `lazy`, is too large to solve.")


def survey_kernel(limits: LimitChoice, data: Dataset, run: Folder) -> KernelSurvey | None:
    """Returns what untrained networks show of the kernel, or None if no limit depends on that.

    Args:
      limits: The limits that the run gets if nothing is found against sampling its kernel.
      data: The run's data.
      run: The run's folder. Its survey is kept if the code is missing, or cannot have changed.

    Raises:
      UserError: If the user's module fails on the data.
    """
    problem, setup = limits.problem, limits.problem.setup

    def survey() -> KernelSurvey | None:
        saved = run.prepared().kernel_survey()
        wanted = any(limit.uses_solver for limit in limits.chosen)
        if not (problem.may_sample and (wanted or setup.recorded)):
            return saved
        if saved and run.prepared() != run:
            return saved
        # Only a module that was trained here is compared with its checkpoints.
        unchanged = run.has_checkpoints() and not setup.recorded and setup.model.analytic is None
        if saved and saved.fingerprint and (unchanged or setup.model.missing_code()):
            return saved
        return surveying.survey(problem.settings, setup, data.canonical())

    return job.on_first(survey)


def check_analysis(limits: LimitChoice, data: Dataset) -> None:
    """Checks that every limit which the run will solve fits on the first process, which solves it.

    Raises:
      UserError: If the solver does not fit. The message names settings with which it would.
    """

    def check() -> None:
        problem = limits.problem
        for note in KernelSolver(problem, data, problem.setup.weight_variances[0]).method.notes:
            log.info(note)

    if any(limit.uses_solver for limit in limits.chosen):
        job.on_first(check)


def check_kernels(problem: LimitProblem, data: Dataset) -> None:
    """Checks the kernels that set the learning rate, and logs how long costly ones will take.

    Raises:
      UserError: If a kernel would leave the range of float64, or not fit in memory.
    """

    def check() -> None:
        kernels = list(dict.fromkeys(_kernels(problem).values()))
        for kernel in kernels:
            kernel.check_memory(data.train.x)
            kernel.check_values(data.train.x)
        if kernels and kernels[0].costly:
            _say_how_long(kernels, data)

    job.on_first(check)


def _say_how_long(kernels: list[Kernel], data: Dataset) -> None:
    train, test = len(data.train), len(data.test)
    pairs = len(kernels) * train * (train // 2 + test)
    if (seconds := pairs * kernels[0].seconds_per_pair(data.train.x)) > progress.LONG_SECONDS:
        log.info(
            "The kernels of %s pairs of points take one process about %s in all. What is finished "
            "is kept in the run's folder, and the same command resumes from it.",
            f"{pairs:,}",
            progress.in_words(seconds),
        )


def check_training(problem: LimitProblem, data: Dataset, run: Folder) -> Curvatures:
    """Checks that each width fits in memory, and that its steps are stable and not too many.

    Args:
      problem: The run.
      data: The run's data.
      run: The run's folder, which caches costly kernels and holds the rates of earlier widths.

    Returns:
      The objective's largest initial curvature by weight variance and width, from which training
        takes its learning rates. It is empty if no kernel sets the rates.

    Raises:
      UserError: If a check fails. The message names a setting that would pass.
    """
    setup = problem.setup
    finite, devices = setup.finite, Devices.from_devices(jax.devices())
    if not finite.widths:
        return {}
    for width in finite.widths:
        device_memory.choose_layout(setup, data, width, devices)

    if setup.rate_from_module_kernel:
        return _check_module_steps(setup, data, run)
    if finite.allow_unstable and finite.learning_rate:  # No curvature sets or limits the rate.
        setup.eval_times.schedule(finite.learning_rate)  # Raises if that takes too many steps.
        return {}
    # Each process makes its own keys, since a NaN that has been sent no longer equals any key.
    kernels = _kernels(problem, DiskCache.in_folder(run, writable=True))
    in_order = job.on_first(lambda: _curvatures(problem, data, list(kernels.values())))
    curvatures = dict(zip(kernels, in_order, strict=True))
    # Under any other objective the curvature is only an upper bound, and a stable rate may
    # exceed the limit that it gives.
    exact = setup.recipe.objective.quadratic and setup.recipe.optimizer.checks_curvature
    if exact and not finite.allow_unstable and curvatures:
        variance, width = max(curvatures, key=curvatures.__getitem__)
        where = f" and width {values.first_width(width)}" if problem.kernel_varies("ntk") else ""
        setup.step_rule.check(curvatures[variance, width], kernels[variance, width].label + where)
    rates = {setup.step_rule.rate(curvature) for curvature in curvatures.values()}
    saved = job.on_first(lambda: {header.learning_rate for header in widths.headers(setup, run)})
    for rate in rates | saved if setup.eval_times.timed else {1.0}:
        setup.eval_times.schedule(rate)  # Raises if that would take too many steps.
    return {ensemble: Curvature(value) for ensemble, value in curvatures.items()}


def _check_module_steps(setup: TrainingSetup, data: Dataset, run: Folder) -> Curvatures:
    """Returns the curvatures of those widths of a user's module that have no rate yet."""

    def measure() -> list[tuple[values.Width, Curvature]]:
        new = [w for v, w in setup.grid() if widths.WidthFolder(run, v, w).header() is None]
        measured = width_scaling.module_curvatures(setup, data.canonical(), new) if new else []
        return list(zip(new, measured, strict=True))

    variance = setup.weight_variances[0]
    curvatures = {(variance, width): curvature for width, curvature in job.on_first(measure)}
    steps = job.on_first(lambda: [(h.learning_rate, h.clock) for h in widths.headers(setup, run)])
    steps += [(setup.step_rule.rate(each.value), each.clock) for each in curvatures.values()]
    for rate, clock in steps:  # This raises if a width would take too many steps.
        setup.schedule(rate, len(data.train), clock)
    return curvatures


def _curvatures(problem: LimitProblem, data: Dataset, kernels: list[Kernel]) -> list[float]:
    """Returns the objective's curvature under each kernel. Equal kernels are solved only once."""
    setup, settings = problem.setup, problem.settings
    ordered, batches = data.canonical(), setup.batches(len(data.train))
    by_kernel = {}
    for kernel in dict.fromkeys(kernels):
        solver = solvers.choose(settings.infinite.solver, kernel, ordered, settings.seed)
        by_kernel[kernel] = solvers.curvature(solver, kernel, setup.recipe, batches)
    return [by_kernel[kernel] for kernel in kernels]


def _kernels(
    problem: LimitProblem, cache: DiskCache = NO_CACHE
) -> dict[tuple[float, values.Width], Kernel]:
    """Returns the kernels that set the learning rate, by weight variance and width."""
    if not problem.rate_from_kernel:
        return {}
    grid = itertools.product(problem.setup.weight_variances, problem.setup.finite.widths or (1,))
    return {ensemble: problem.build_rate_kernel(*ensemble, cache) for ensemble in grid}

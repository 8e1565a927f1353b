"""Refuses a run that cannot work, before anything is written."""

import itertools
import logging

import jax

from ntk_vs_finite import job, values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import identity
from ntk_vs_finite.finite import memory as device_memory
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.grid import Curvatures
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.infinite import memory as host_memory
from ntk_vs_finite.infinite import progress, solvers
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.store import widths
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.kept import NOWHERE, Shelf
from ntk_vs_finite.study import Study
from ntk_vs_finite.training.optimizers import Traits

log = logging.getLogger(__name__)


def check_task(study: Study, data: Dataset) -> None:
    """There must be a device, and the network and the recipe must suit the data."""
    job.check_devices()
    if study.model.spatial and data.train.x.ndim != 4:
        raise UserError(
            f"A convolution needs images, as do pooling and attention, and {data.name} is a table. "
            "Use model.kind=mlp, or set data.image_shape."
        )
    study.recipe.objective.check(data)
    if (study.recipe.batch_size or 0) > len(data.train):
        raise UserError(
            f"finite.batch_size={study.recipe.batch_size} is more than the {len(data.train):,} "
            "training points. Lower it, or unset it to take them all."
        )


def check_code(study: Study, data: Dataset, run: Folder) -> Study:
    """The user's network and optimiser must work. Gives the study with what that has shown."""
    if not (finite := study.settings.finite).widths:
        return study
    model, shape = study.model, data.train.x.shape[1:]
    model.check_code()
    model.check(finite.widths, data.train.x, study.recipe.objective.outputs(data))
    for caution in model.cautions(shape):
        log.warning(caution)
    has_train_mode = model.detect_train_mode(finite.widths[0], shape)
    if has_train_mode and job.on_first(
        lambda: any(not h.has_train_mode for h in widths.headers(study, run))
    ):
        log.warning("%s was begun in evaluation mode alone, and goes on so.", run.path)
        has_train_mode = False
    traits = Traits()
    if study.recipe.optimizer.has_user_code:
        study.timetable.schedule(1.0)
        traits = job.on_first(lambda: identity.try_optimizer(study, data))
    return study.settled(traits, has_train_mode)


def check_analysis(study: Study, data: Dataset) -> None:
    """Checks that every limit which the run will solve fits on the first process, which solves it.

    Raises:
      UserError: If the solver does not fit. The message names settings with which it would.
    """
    follows_steps = study.settings.finite.widths and (study.has_twins or study.lazy)
    needs_solver = study.closed_form or study.settings.infinite.nngp or follows_steps
    if needs_solver and (model := study.model.analytic):
        model.check_code()

        def check() -> None:
            for note in solvers.for_analysis(study.settings, model, data, []).notes:
                log.info(note)

        job.on_first(check)


def check_kernels(study: Study, data: Dataset) -> None:
    """Each kernel must stay within float64's range. Says how long costly ones will take."""

    def check() -> None:
        networks = list(dict.fromkeys(_infinite_networks(study).values()))
        for network in networks:
            host_memory.check_tile(network, data.train.x)
            network.check_range(data.train.x)
        if networks and study.model.spatial:
            _say_how_long(networks, data)

    job.on_first(check)


def _say_how_long(networks: list[InfiniteNetwork], data: Dataset) -> None:
    train, test = len(data.train), len(data.test)
    pairs = len(networks) * train * (train // 2 + test)
    if (seconds := pairs * networks[0].seconds_per_pair(data.train.x)) > progress.LONG_SECONDS:
        log.info(
            "The kernels of %s pairs of points take one process about %s in all. What is finished "
            "is kept in the run's folder, and the same command resumes from it.",
            f"{pairs:,}",
            progress.in_words(seconds),
        )


def check_training(study: Study, data: Dataset, run: Folder) -> Curvatures:
    """The networks must fit, and their steps be stable."""
    finite, devices = study.settings.finite, Devices.of(jax.devices())
    if not finite.widths:
        return {}
    for width in finite.widths:
        learner = Learner.of(study.model, study.recipe, data, width)
        device_memory.plan(learner, data, devices, finite.memory_gb, 1)

    curvatures = job.on_first(lambda: _curvatures(study, data, Shelf.of(run, writable=True)))
    # Under any other objective the curvature is only a ceiling, which a sound rate may pass.
    exact = study.recipe.objective.quadratic and study.recipe.optimizer.watched
    if exact and not finite.allow_unstable and curvatures:
        variance, width = max(curvatures, key=curvatures.__getitem__)
        where = f" and width {values.first_width(width)}" if study.matched_by_width else ""
        study.step_rule.check(curvatures[variance, width], f"σw² = {variance:g}{where}")
    rates = {study.step_rule.rate(curvature) for curvature in curvatures.values()}
    saved = job.on_first(lambda: {header.learning_rate for header in widths.headers(study, run)})
    for rate in rates | saved if study.timetable.timed else {1.0}:
        study.timetable.schedule(rate)
    return curvatures


def _curvatures(study: Study, data: Dataset, shelf: Shelf) -> Curvatures:
    ordered, batches = data.canonical(), study.batches(len(data.train))
    networks = _infinite_networks(study, shelf)
    found = {
        network: solvers.curvature(study.settings, network, ordered, study.recipe, batches)
        for network in dict.fromkeys(networks.values())
    }
    return {place: found[network] for place, network in networks.items()}


def _infinite_networks(
    study: Study, shelf: Shelf = NOWHERE
) -> dict[tuple[float, values.Width], InfiniteNetwork]:
    """Those that size the steps, by weight variance and width."""
    model = study.model.analytic
    if model is None or not study.rate_from_kernel:
        return {}
    model.check_code()
    places = itertools.product(study.weight_variances, study.settings.finite.widths or (1,))
    return {place: InfiniteNetwork.of(model, *place, shelf) for place in places}

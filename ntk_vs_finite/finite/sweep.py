"""Every width at every weight variance: what to check before training, and the training itself."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping

import jax

from ntk_vs_finite import config, job, values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import Terminated, UserError
from ntk_vs_finite.finite import learner as learner_lib
from ntk_vs_finite.finite import memory, schedule, training
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.monitor import Monitor, monitoring
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.track import Setup, Track

log = logging.getLogger(__name__)


def ensemble(
    settings: config.Settings,
    data: Dataset,
    weight_variance: float,
    width: values.Width,
    devices: Devices,
) -> Ensemble:
    """One width on these devices. Its `members` are the first group: as many as fit."""
    finite, learner = settings.finite, learner_lib.Learner.of(settings, data, width)
    plan = memory.plan(learner, data, devices, finite.memory_gb, finite.members)
    # Processes may find different amounts of memory free, and must still run one program.
    per_device, chunk = (int(-most) for most in devices.most(-plan.members, -plan.chunk))
    task = devices.replicated(learner_lib.task(data, weight_variance, settings.seed, chunk))
    members = range(min(per_device * devices.mesh.size, finite.members))
    return Ensemble(learner, task, devices, plan.together, members)


def check_memory(settings: config.Settings, data: Dataset) -> None:
    for width in settings.finite.widths:
        learner = learner_lib.Learner.of(settings, data, width)
        memory.plan(learner, data, Devices.of(jax.devices()), settings.finite.memory_gb, 1)


def check_schedules(settings: config.Settings, curvatures: Mapping[float, float]) -> None:
    for weight_variance, curvature in curvatures.items():
        schedule.check_rate(settings.finite, curvature, weight_variance)
        schedule.build(settings, schedule.learning_rate(settings.finite, curvature))
    if not settings.timed:
        schedule.build(settings, 1.0)


def train(
    settings: config.Settings, data: Dataset, folder: Folder, curvatures: Mapping[float, float]
) -> None:
    """`curvatures` holds `λmax` for each weight variance that has a closed form."""
    devices = Devices.of(jax.devices())
    with monitoring(folder.tensorboard) as monitor:
        for weight_variance in settings.weight_variances:
            for width in settings.finite.widths:
                first = ensemble(settings, data, weight_variance, width, devices)
                track = Track(folder, weight_variance, width)
                setup = _setup(settings, track, first, curvatures.get(weight_variance))
                _train_width(settings, track, setup, first, monitor)
                if devices.anywhere(monitor.terminated):
                    raise Terminated(143)


def _setup(
    settings: config.Settings, track: Track, first: Ensemble, curvature: float | None
) -> Setup:
    """What was settled when this width first trained, so that it resumes on the same steps."""
    finite, setup = settings.finite, job.on_first(track.setup)
    if setup is not None:
        if setup.group_size > 2 * len(first.members):
            raise UserError(
                f"{track.title} was trained {setup.group_size} members at a time, and only "
                f"{len(first.members)} fit here. Resume it with more memory or more devices."
            )
        return setup
    if finite.optimizer == "adam" or finite.learning_rate:
        rate = finite.learning_rate or schedule.ADAM_RATE
    else:
        if curvature is None:  # With no kernel, the first member's own curvature stands in.
            curvature = _initial_curvature(first)
        rate = schedule.learning_rate(finite, curvature)
    fresh = Setup(job.on_first(lambda: rate), len(first.members))
    job.on_first(lambda: track.write_setup(fresh))
    return fresh


def _initial_curvature(ensemble: Ensemble) -> float:
    state = ensemble.init()
    _, curvature = ensemble.watch(state._replace(probe=state.start), 2 * training.COLD_ROUNDS)
    if not 0 < curvature[0] < math.inf:
        raise UserError(
            f"The loss at width {ensemble.learner.width} starts with a curvature of "
            f"{curvature[0]}, which sets no step size. Standardise the data, or check the model."
        )
    return float(curvature[0])


def _train_width(
    settings: config.Settings, track: Track, setup: Setup, first: Ensemble, monitor: Monitor
) -> None:
    steps = schedule.build(settings, setup.learning_rate)
    if not setup.stop:
        members, last = settings.finite.members, max(steps.marks)
        groups = track.groups(setup, members, settings.linearized)
        saved = ", already trained" * all(last in group.states() for group in groups)
        log.info("%s: %d members, %d steps%s.", track.title, members, last, saved)
    for linearized in (False, True) if settings.linearized else (False,):
        learner = dataclasses.replace(first.learner, linearized=linearized)
        for group in track.groups(setup, settings.finite.members, linearized):
            marks = setup.sound(sorted({0, *steps.marks}))
            if not marks:
                return
            part = dataclasses.replace(first, learner=learner, members=group.members)
            stop = training.Trainer(settings, part, steps, group, monitor).train(marks)
            if stop:
                setup = dataclasses.replace(setup, stop=stop)
                job.on_first(functools.partial(track.write_setup, setup))
                log.warning(track.explain(setup, settings, steps.marks))
                # Earlier groups went past the stop. Each must end with its last sound parameters.
                _train_width(settings, track, setup, first, monitor)
                return

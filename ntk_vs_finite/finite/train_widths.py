"""Trains every width at every weight variance."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import Terminated, UserError
from ntk_vs_finite.finite import identity, threads, trainer
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.monitor import Monitor, monitoring
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import Stop, WidthFolder, WidthHeader
from ntk_vs_finite.training.optimizers import OptimizerTraits
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)

# The objective's largest initial curvature, by weight variance and width, where a kernel gives it.
Curvatures = Mapping[tuple[float, values.Width], float]


def train(setup: TrainingSetup, data: Dataset, run: Folder, curvatures: Curvatures) -> None:
    devices = Devices.from_devices(jax.devices())
    at_once, widths = threads.count(setup, data, devices), setup.finite.widths
    if at_once > 1:  # The widest takes longest, and its arithmetic goes well beside compilation.
        widths = (widths[-1], *widths[:-1])
    with monitoring(run.tensorboard) as monitor:

        def tasks() -> Iterator[Callable[[], None]]:
            for place in itertools.product(setup.weight_variances, widths):
                first, folder = (
                    Ensemble.build(setup, data, *place, devices),
                    WidthFolder(run, *place),
                )
                header = _header(setup, data, folder, first, curvatures.get(place))
                record = WidthRecord(setup, folder, header)
                _announce(record)
                first = first.at(header.learning_rate).following(record.schedule)
                yield functools.partial(_train_width, record, first, monitor)

        threads.run(tasks(), at_once, monitor.terminate)


def _header(
    setup: TrainingSetup,
    data: Dataset,
    folder: WidthFolder,
    first: Ensemble,
    curvature: float | None,
) -> WidthHeader:
    """The saved one, or else a new one."""
    saved = job.on_first(folder.header)
    members = setup.finite.members
    if saved and (most := max(map(len, saved.groups(members)))) > 2 * len(first.members):
        raise UserError(
            f"{folder.title} was trained {most} members at a time, and only "
            f"{len(first.members)} fit here. Resume it with more memory or more devices."
        )
    rate = saved.learning_rate if saved else setup.step_rule.fixed
    rate = rate or setup.step_rule.rate(curvature or _initial_curvature(setup, first))

    def write() -> WidthHeader:
        header = saved or WidthHeader(
            rate, len(first.members), has_train_mode=setup.model.has_train_mode
        )
        if header.group_ends:  # The ensemble has grown, and its new members go as many as fit.
            header = header.with_groups(members, len(first.members))
        if setup.model.has_user_code and not saved:
            own = identity.fingerprint(setup, data, folder)
            header = dataclasses.replace(header, fingerprint=own)
        if (optimizer := setup.recipe.optimizer).has_user_code:  # Anew, for any later steps.
            own = identity.optimizer_fingerprint(setup, data, folder, rate)
            traits = OptimizerTraits(optimizer.linear, optimizer.memoryless)
            header = dataclasses.replace(header, optimizer=own, traits=traits)
        if header != saved:
            folder.write_header(header)
        return header

    return job.on_first(write)


def _initial_curvature(setup: TrainingSetup, ensemble: Ensemble) -> float:
    """The first member's, which stands in for that of a kernel. Of batches, the sharpest's."""
    state, batches = ensemble.init(), setup.batches(ensemble.learner.train_size)
    state, rounds = state._replace(probe=state.start), 2 * trainer.COLD_ROUNDS
    each = batches.curvature_rows if batches else np.zeros((1, 0), np.int32)
    curvature = np.max([ensemble.watch(state, batch, rounds)[1][0] for batch in each])
    if not 0 < curvature < math.inf:
        raise UserError(
            f"The loss at width {ensemble.learner.width} starts with a curvature of "
            f"{curvature}, which sets no step size. Standardise the data, or check the model."
        )
    return float(curvature)


def _announce(record: WidthRecord) -> None:
    if not record.header.stop:
        groups, last = record.groups(), max(record.schedule.eval_steps)
        saved = ", already trained" if all(last in group.states() for group in groups) else ""
        members = groups[-1].members.stop
        log.info("%s: %d members, %d steps%s.", record.folder.title, members, last, saved)


def _train_width(record: WidthRecord, first: Ensemble, monitor: Monitor) -> None:
    # After a stop all groups go again: earlier ones went past it, and each must end with its last
    # sound parameters.
    while stop := _train_groups(record, first, monitor):
        record = dataclasses.replace(record, header=dataclasses.replace(record.header, stop=stop))
        job.on_first(functools.partial(record.folder.write_header, record.header))
        log.warning(record.why_stopped())
    if first.devices.anywhere(monitor.terminated):
        raise Terminated(143)


def _train_groups(record: WidthRecord, first: Ensemble, monitor: Monitor) -> Stop | None:
    """Takes each group to its last sound mark, or returns why one could not get there."""
    setup, eval_steps = (
        record.setup,
        record.header.before_stop(sorted({0, *record.schedule.eval_steps})),
    )
    if not eval_steps:
        return None
    linearized = record.groups(linearized=True) if setup.linearized else []
    for group in (*record.groups(), *linearized):
        costly, keep_all = setup.costly_measurements(group.linearized), setup.finite.keep == "all"
        one = trainer.Trainer(
            first.of_group(group), record.schedule, group, monitor, costly, keep_all
        )
        with monitor.logging(group.name):
            stop = one.train(eval_steps)
        # Past its stable rate a linearisation must overflow, where its network need not.
        if stop and not (group.linearized and setup.finite.allow_unstable):
            return stop
    return None

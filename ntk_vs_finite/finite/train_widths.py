"""Trains the ensemble of every width at every weight variance.

An ensemble's networks are its members. They are trained in groups, of as many as fit in memory.
"""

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
from ntk_vs_finite.finite.width_scaling import Curvature
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import Stop, WidthFolder, WidthHeader
from ntk_vs_finite.training.optimizers import OptimizerTraits
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)

# The objective's largest initial curvature, by weight variance and width.
Curvatures = Mapping[tuple[float, values.Width], Curvature]


def train(setup: TrainingSetup, data: Dataset, run: Folder, curvatures: Curvatures) -> None:
    """Trains all of a run's networks, from wherever their checkpoints left off.

    Args:
      setup: What to train, and how.
      data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.
      run: The folder that takes the checkpoints and the measurements.
      curvatures: The initial curvatures that are known from a kernel, which set the learning rates.
        For any other width the curvature is measured on its first member.

    Raises:
      Terminated: After a SIGTERM, once the state has been saved.
      UserError: If a width cannot be trained here.
    """
    devices = Devices.from_devices(jax.devices())
    at_once, widths = threads.count(setup, data, devices), setup.finite.widths
    if at_once > 1:  # The widest takes longest, and can compute while the others are compiled.
        widths = (widths[-1], *widths[:-1])
    with monitoring(run.tensorboard) as monitor:

        def jobs() -> Iterator[Callable[[], None]]:
            for variance, width in itertools.product(setup.weight_variances, widths):
                ensemble = Ensemble.build(setup, data, variance, width, devices)
                folder = WidthFolder(run, variance, width)
                header = _header(setup, data, folder, ensemble, curvatures.get((variance, width)))
                record = WidthRecord(setup, folder, header)
                _announce(record)
                ensemble = ensemble.with_rate(header.learning_rate)
                yield functools.partial(_train_width, record, ensemble, monitor)

        threads.run(jobs(), at_once, monitor.terminate)


def _header(
    setup: TrainingSetup,
    data: Dataset,
    folder: WidthFolder,
    ensemble: Ensemble,
    curvature: Curvature | None,
) -> WidthHeader:
    """Brings the width's saved header up to date, or writes a new one, and returns it."""
    saved = job.on_first(folder.header)
    members, fitting = setup.finite.members, len(ensemble.members)
    if saved and (largest_group := max(map(len, saved.groups(members)))) > 2 * fitting:
        raise UserError(
            f"{folder.title} was trained {largest_group} members at a time, and only "
            f"{fitting} fit here. Resume it with more memory or more devices."
        )
    rate = saved.learning_rate if saved else setup.step_rule.fixed
    if rate is None:
        curvature = curvature or Curvature(_initial_curvature(setup, ensemble))
        rate = setup.step_rule.rate(curvature.value)
    clock = curvature.clock if curvature else 1.0

    def write() -> WidthHeader:
        header = saved or WidthHeader(
            rate, fitting, has_train_mode=setup.model.has_train_mode, clock=clock
        )
        if header.group_ends:  # The ensemble has grown, and its new members need groups.
            header = header.with_groups(members, fitting)
        if setup.model.has_user_code and not saved:
            fingerprint = identity.network_fingerprint(setup, data, folder)
            header = dataclasses.replace(header, fingerprint=fingerprint)
        if (optimizer := setup.recipe.optimizer).has_user_code:
            # It is taken again each time, so that it covers any steps that have been added.
            fingerprint = identity.optimizer_fingerprint(setup, data, folder, rate)
            traits = OptimizerTraits(optimizer.linear, optimizer.memoryless, optimizer.entrywise)
            header = dataclasses.replace(header, optimizer=fingerprint, traits=traits)
        if header != saved:
            folder.write_header(header)
        return header

    return job.on_first(write)


def _initial_curvature(setup: TrainingSetup, ensemble: Ensemble) -> float:
    """Measures the first member's largest curvature, on the sharpest of the first few batches."""
    state, batches = ensemble.init(), setup.batches(ensemble.shared.data.train.size)
    state, iterations = state._replace(eigenvector=state.init_params), 2 * trainer.COLD_ITERATIONS
    batch_rows = batches.curvature_rows if batches else np.zeros((1, 0), np.int32)
    curvature = np.max([ensemble.check_curvature(state, r, iterations)[1][0] for r in batch_rows])
    if not 0 < curvature < math.inf:
        raise UserError(
            "The learning rate is chosen from the loss's initial curvature, and at width "
            f"{ensemble.spec.width} that is {curvature}. Standardise the data, and check that the "
            "network's outputs are finite and depend on its parameters."
        )
    return float(curvature)


def _announce(record: WidthRecord) -> None:
    if not record.header.stop:
        groups, last = record.groups(), max(record.schedule.eval_steps)
        saved = ", already trained" if all(last in group.states() for group in groups) else ""
        members = groups[-1].members.stop
        log.info("%s: %d members, %d steps%s.", record.folder.title, members, last, saved)


def _train_width(record: WidthRecord, ensemble: Ensemble, monitor: Monitor) -> None:
    # When one group turns unstable, the groups before it have already gone further. So all go
    # again, up to the stop, and each ends with its parameters at the same step.
    while stop := _train_groups(record, ensemble, monitor):
        record = dataclasses.replace(record, header=dataclasses.replace(record.header, stop=stop))
        job.on_first(functools.partial(record.folder.write_header, record.header))
        log.warning(record.why_stopped())
    if ensemble.devices.any_process(monitor.terminated):
        raise Terminated(143)


def _train_groups(record: WidthRecord, ensemble: Ensemble, monitor: Monitor) -> Stop | None:
    """Trains each group up to the width's stop or its end. Returns a new stop if one is met."""
    setup = record.setup
    eval_steps = record.header.before_stop(sorted({0, *record.schedule.eval_steps}))
    if not eval_steps:
        return None
    linearized = record.groups(linearized=True) if setup.linearized else []
    for group in (*record.groups(), *linearized):
        costly, keep_all = setup.costly_measurements(group.linearized), setup.finite.keep == "all"
        with monitor.logging(group.name):
            stop = trainer.Trainer(
                ensemble.for_group(group), record.schedule, group, monitor, costly, keep_all
            ).train(eval_steps)
        # Past its stable rate a linearisation must overflow, where its network need not.
        if stop and not (group.linearized and setup.finite.allow_unstable):
            return stop
    return None

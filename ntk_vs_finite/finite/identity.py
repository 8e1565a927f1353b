"""Checks that a user's network and optimiser are still those that a folder was begun with.

A folder holds none of the user's code. It holds fingerprints instead: a few numbers that the code
computes from fixed inputs. Wherever a function takes `data`, its rows must be sorted by
`Dataset.canonical`, so that the order of a file does not matter.
"""

import dataclasses
import functools

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.finite.restore import Restorer
from ntk_vs_finite.measuring.network import NetworkSpec
from ntk_vs_finite.models import forward, probing
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.optimizers import OptimizerTraits, introspection
from ntk_vs_finite.training.setup import TrainingSetup


def network_fingerprint(
    setup: TrainingSetup, data: Dataset, folder: WidthFolder
) -> probing.Fingerprint:
    """Computes the fingerprint of the network at the width and weight variance of `folder`."""
    if sibling := folder.run.sibling:
        header = dataclasses.replace(folder, run=sibling).header()
        if header and header.fingerprint:
            return header.fingerprint
    spec = NetworkSpec.for_data(setup.model, setup.recipe, data, folder.width)
    return probing.fingerprint(spec.module(folder.weight_variance), data.train.x)


def try_optimizer(setup: TrainingSetup, data: Dataset) -> OptimizerTraits:
    """Runs the user's optimiser on the network's parameters, and returns how it behaves.

    Raises:
      UserError: If the optimiser fails on those parameters.
    """
    optimizer, finite = setup.recipe.optimizer, setup.finite
    rate = setup.step_rule.fixed or 1e-3
    optimizer = optimizer.with_rate(rate)
    params = _init_params(setup, data, finite.widths[0])
    with blaming("finite.optimizer, on the network's parameters,"):
        introspection.fingerprint(optimizer, params, (1,), rate)
    traits = introspection.traits(optimizer, params, finite.steps)
    if traits.linear and len(finite.widths) > 1:  # Its rates may depend on the tensors' sizes.
        widest = _init_params(setup, data, finite.widths[-1])
        return introspection.traits(optimizer, widest, finite.steps)
    if traits.entrywise and len(finite.widths) > 1:  # A few steps are enough to show that.
        widest = _init_params(setup, data, finite.widths[-1])
        return OptimizerTraits(entrywise=introspection.is_entrywise(optimizer, widest, (10,)))
    return traits


def optimizer_fingerprint(
    setup: TrainingSetup, data: Dataset, folder: WidthFolder, rate: float
) -> probing.Fingerprint:
    """Computes the fingerprint of the user's optimiser at `rate`, on the network of `folder`."""
    params = _init_params(setup, data, folder.width)
    return introspection.fingerprint(setup.recipe.optimizer, params, setup.finite.steps, rate)


def _init_params(setup: TrainingSetup, data: Dataset, width: values.Width) -> Params:
    outputs = setup.recipe.task.output_shape(setup.recipe.objective, data)[-1]
    return _draw_params(setup.model, width, outputs, as_inputs(data.train.x[:1]))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _draw_params(model: Model, width: values.Width, outputs: int, x: jax.Array) -> Params:
    return forward.init(model.network(width, outputs, 1.0), jax.random.key(0), x)[0]


def check(setup: TrainingSetup, data: Dataset, run: Folder) -> None:
    """Raises UserError if the network or the optimiser differs from what `run` was begun with."""
    _check_network(setup, data, run)
    check_optimizer(setup, data, run)


def check_optimizer(setup: TrainingSetup, data: Dataset, run: Folder) -> None:
    """Raises UserError if the optimiser differs from the one that `run` was begun with."""
    if setup.recipe.optimizer.missing_code() or setup.model.missing_code():
        return
    for variance, width in setup.grid():
        folder = WidthFolder(run, variance, width)
        if (header := folder.header()) is None or header.optimizer is None:
            continue
        now = optimizer_fingerprint(setup, data, folder, header.learning_rate)
        if step := introspection.first_difference(header.optimizer, now):
            raise UserError(
                f"finite.optimizer, {setup.finite.optimizer}, is not the one that "
                f"{run.path} was begun with: by {step} it has moved the same parameters "
                "elsewhere. Use a new --workdir."
            )
        return  # All widths were given the same optimiser, so one check is enough.


def _check_network(setup: TrainingSetup, data: Dataset, run: Folder) -> None:
    if setup.model.missing_code():
        return
    for width in setup.finite.widths:
        folder = WidthFolder(run, setup.weight_variances[0], width)
        header = folder.header()
        if header is None or not (header.fingerprint or setup.model.has_user_code):
            continue
        changed = []
        if header.fingerprint:
            changed = probing.differences(
                header.fingerprint, network_fingerprint(setup, data, folder)
            )
        if changed := changed or _changed_measurements(WidthRecord(setup, folder, header), data):
            names = " and ".join(filter(None, (", ".join(changed[:-1]), changed[-1])))
            raise UserError(
                f"The network, {setup.model.description}, is not the one that {run.path} was begun "
                f"with: at width {values.first_width(width)} its {names} differ. "
                "Use a new --workdir."
            )


def _changed_measurements(record: WidthRecord, data: Dataset) -> list[str]:
    """Measures the last saved parameters again, and names what differs from the saved values."""
    group = record.groups()[0]
    for step in reversed(group.states()):
        if (saved := checkpoints.read(group.measurement(step))) is None:
            continue
        again = Restorer(record.setup, data).measure(
            group, step, frozenset(saved) & {"fisher_trace"}
        )
        if again is not None:
            parts = {"train": "outputs", "fisher_trace": "gradients"}
            shared = (name for name in parts if name in saved)
            return [
                parts[n] for n in shared if not probing.close(again[n], np.asarray(saved[n]), 1e-3)
            ]
    return []

"""Whether the user's code is still that with which a folder was begun. The folder holds none."""

import functools

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.finite.restore import Restorer
from ntk_vs_finite.models import forward, probing
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.optimizers import OptimizerTraits, introspection
from ntk_vs_finite.training.setup import TrainingSetup


def fingerprint(setup: TrainingSetup, data: Dataset, folder: WidthFolder) -> probing.Fingerprint:
    outputs = setup.recipe.objective.outputs(data)
    network = setup.model.network(folder.width, outputs, folder.weight_variance)
    return probing.fingerprint(network, data.train.x)


def try_optimizer(setup: TrainingSetup, data: Dataset) -> OptimizerTraits:
    """The traits of the user's optimiser. Raises UserError if it cannot train the network."""
    optimizer, finite = setup.recipe.optimizer, setup.finite
    optimizer = optimizer.with_rate(setup.step_rule.fixed or 1e-3)
    params = _parameters(setup, data, finite.widths[0])
    with blaming("finite.optimizer, on the network's parameters,"):
        introspection.fingerprint(optimizer, params, (1,))
    return introspection.traits(optimizer, params, finite.steps)


def optimizer_fingerprint(
    setup: TrainingSetup, data: Dataset, folder: WidthFolder, rate: float
) -> probing.Fingerprint:
    params = _parameters(setup, data, folder.width)
    return introspection.fingerprint(
        setup.recipe.optimizer.with_rate(rate), params, setup.finite.steps
    )


def _parameters(setup: TrainingSetup, data: Dataset, width: values.Width) -> Params:
    network = setup.model.network(width, setup.recipe.objective.outputs(data), 1.0)
    return jax.jit(functools.partial(forward.init, network))(
        jax.random.key(0), data.train.x[:1].astype(np.float32)
    )[0]


def check(setup: TrainingSetup, data: Dataset, run: Folder) -> None:
    """Refuses code that computes anything else than what the folder was begun with."""
    _check_network(setup, data, run)
    check_optimizer(setup, data, run)


def check_optimizer(setup: TrainingSetup, data: Dataset, run: Folder) -> None:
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
        return  # All widths were given the same one.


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
            changed = probing.differences(header.fingerprint, fingerprint(setup, data, folder))
        if changed := changed or _unlike_the_record(WidthRecord(setup, folder, header), data):
            raise UserError(
                f"The network, {setup.model.description}, is not the one that {run.path} was begun "
                f"with: at width {values.first_width(width)} its {' and '.join(changed)} differ. "
                "Use a new --workdir."
            )


def _unlike_the_record(record: WidthRecord, data: Dataset) -> list[str]:
    """What the last parameters, measured again, give otherwise than they did in training."""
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

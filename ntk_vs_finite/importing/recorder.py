"""The `Recorder`, which takes the outputs of networks that the user trains in their own loop."""

import logging
import os
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import api, experiment, preflight
from ntk_vs_finite import config as config_lib
from ntk_vs_finite.config import values
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.finite import identity
from ntk_vs_finite.importing import arrays, assembly, audit, description
from ntk_vs_finite.importing.arrays import RecordedArrays, RecordedNetwork
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.models import probing
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store import compatibility, record
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import WidthFolder, WidthHeader
from ntk_vs_finite.training.optimizers import OptimizerTraits
from ntk_vs_finite.training.setup import Observed

log = logging.getLogger(__name__)

_OPEN_WAIT_SECONDS = 600  # How long a Recorder waits for others that are creating its folder.


class Recorder:
    """Records networks that you train, in any framework, and compares them with their limit.

    Call `add` for each network at each step that you want measured, and then `finish`. Making a
    Recorder again with the same arguments continues its folder.

    Args:
      config: Describes your network, objective, optimiser and `finite.learning_rate`.
      workdir: The folder of the run.
      train: The training set `(x, y)`, as your networks see it. Nothing is scaled.
      test: The same for the test set.
      batches: `(steps, batch size)`: the rows of `train` that each update takes, in every network.
      rate_factor: What your loop multiplies `finite.learning_rate` by, as a function of the width.

    Attributes:
      data: The data, with the targets `y` that the squared loss takes for classes.
    """

    def __init__(
        self,
        config: ConfigDict | Mapping[str, object],
        workdir: str | os.PathLike,
        train: Pair,
        test: Pair,
        batches: ArrayLike | None = None,
        rate_factor: description.RateFactor | None = None,
    ) -> None:
        self._folder = Folder.at(workdir)
        rows = None if batches is None else description.batch_rows(batches)
        self._plan = description.initial_plan(config_lib.parse(config), self._folder.rules(), rows)
        self._rate = description.rate_by_width(self._plan, rate_factor)
        self.data = description.load_data(self._plan, train, test)
        self._ordered = self.data.canonical()
        self._orders = {split: self.data.split(split).order() for split in SPLITS}
        preflight.check_task(self._plan.setup, self.data)
        self._network = RecordedNetwork(self._ordered, self._plan.setup.recipe)
        with explaining_disk_errors():
            self._open(None if rows is None else self._canonical_rows(rows))

    def add(
        self,
        width: values.Width,
        member: int,
        step: int,
        train: ArrayLike,
        test: ArrayLike,
        hidden: Sequence[ArrayLike] | None = None,
    ) -> None:
        """Stores one network's outputs after `step` updates.

        Add a network's step 0 first. Adding its step 1 too lets the report classify its regime.

        Args:
          width: The network's width: one integer, or one for each hidden layer.
          member: Its number among the networks of that width, from 0.
          step: The number of updates that it has taken.
          train: Its outputs on all training points, `(points, outputs)`, in the order in which
            the Recorder was given the points.
          test: The same for the test points.
          hidden: Each hidden layer's activations on the training points, `(points, ...)`.

        Raises:
          UserError: If an array does not fit the data or this network's step 0. Nothing is stored.
        """
        try:
            member_log = MemberLog(self._folder, values.width(width), values.integer(0)(member))
            step = values.integer(0)(step)
            with explaining_disk_errors():
                self._add(member_log, step, {"train": train, "test": test}, hidden)
        except ValueError as error:
            raise UserError(f"add(width={width}, member={member}, step={step}): {error}") from None

    def steps(self, width: values.Width, member: int) -> tuple[int, ...]:
        """Returns the stored steps of one network, so that a restarted script can skip them."""
        return MemberLog(self._folder, values.width(width), member).steps()

    def finish(self) -> api.Run:
        """Analyses and reports all that has been added. More may be added after it.

        Raises:
          UserError: If the record is incomplete, has rows out of order, or repeats a member. All
            that was added stays in the folder.
        """
        with explaining_disk_errors():
            with self._folder.locked():
                logs = assembly.by_width(MemberLog.all_in(self._folder))
                self._audit(logs)
                plan = self._assemble(logs)
                record.check_readable(plan.setup, self._folder)
            experiment.execute(plan, self._folder, "analyze", None)
        return api.Run(self._folder, plan.as_trained(self._folder))

    def _open(self, batches: np.ndarray | None) -> None:
        """Creates the folder or joins it, taking the lock only if there is something to write."""
        folder = self._folder
        # The data is written after the header, so a folder that has data is ready to be read.
        if not folder.has_data():
            with folder.locked(_OPEN_WAIT_SECONDS):
                if folder.holds_run():
                    self._check_settings()
                if not folder.has_data():
                    folder.write_header(
                        self._plan.settings,
                        self._plan.rules,
                        DataSummary.from_dataset(self.data),
                        experiment.environment(),
                    )
                    folder.write_data(self.data)
        self._check_settings()
        compatibility.check_data(folder, folder.data(), self.data)
        if batches is not None and self._extends_saved(batches):
            with folder.locked(_OPEN_WAIT_SECONDS):
                if self._extends_saved(batches):
                    folder.write_batches(batches)
        saved = folder.batches()
        self._last_step = None if saved is None else len(saved)

    def _check_settings(self) -> None:
        """Compares the config with the folder's, except for the keys that `finish` fills in."""
        saved = self._folder.settings()
        filled_in = {
            name: value
            for name, value, _ in config_lib.walk(saved)
            if name in description.PLACEHOLDERS
        }
        settings = config_lib.parse_stored(
            config_lib.to_dict(self._plan.settings), filled_in | {"taus": saved.taus}
        )
        compatibility.check_settings(self._folder, settings)

    def _extends_saved(self, batches: np.ndarray) -> bool:
        """Whether `batches` has more updates than the folder. Those that both have must agree."""
        saved = self._folder.batches()
        if saved is None:
            return True
        if not np.array_equal(saved[: len(batches)], batches[: len(saved)]):
            raise UserError(
                f"batches differ from those in {self._folder.path}. Seed them, or use a new folder."
            )
        return len(batches) > len(saved)

    def _canonical_rows(self, rows: np.ndarray) -> np.ndarray:
        if not 0 <= rows.min() <= rows.max() < len(self.data.train):
            raise UserError(
                f"batches must hold rows of train, from 0 to {len(self.data.train) - 1}."
            )
        return np.argsort(self._orders["train"])[rows]

    def _add(
        self,
        member: MemberLog,
        step: int,
        outputs: Mapping[str, ArrayLike],
        hidden: Sequence[ArrayLike] | None,
    ) -> None:
        train, test = (
            self._network.checked_predictions(split, outputs[split], self._orders[split])
            for split in SPLITS
        )
        if hidden is not None and not isinstance(hidden, list | tuple):
            raise ValueError("hidden must be a list, with an array for each layer.")
        order = self._orders["train"]
        layers = [
            arrays.checked(f"hidden[{i}]", h, len(order))[order] for i, h in enumerate(hidden or ())
        ]
        if self._last_step is not None and step > self._last_step:
            raise ValueError(f"batches has the rows of only {self._last_step} updates.")
        current = RecordedArrays(train, test, layers)
        if step:
            initial = _initial_arrays(member, layers)
        else:
            self._begin(member, train, layers)
            initial = current
        names = ["outputs"]
        if layers:
            names += ["gibbs", "kernel_alignment", *(["movement"] if initial.hidden else [])]
            names += ["neuron_sample"] if self._plan.setup.pools_neurons else []
        measured = self._network.measure(initial, current, names)
        measured.pop("output_move", None)  # It follows from the outputs, which are stored anyway.
        member.write(step, measured)

    def _begin(self, member: MemberLog, train: np.ndarray, layers: list[np.ndarray]) -> None:
        """Checks a network at step 0, and sets aside any other that had its number."""
        self._rate(member.width)  # A bad rate_factor is refused before this network trains.
        setup = self._plan.setup
        if (model := setup.model.analytic) is not None:
            output_shape = setup.recipe.task.output_shape(setup.recipe.objective, self._ordered)
            model.widths(member.width, output_shape[-1])
        if member.has(0) and not _same_start(member, train, layers):
            log.warning(
                "%s starts another network. The last one's steps are now in %s.",
                member.call(0),
                member.set_aside(),
            )
        if layers:
            member.write_first_layers(layers)

    def _audit(self, logs: Mapping[values.Width, Sequence[MemberLog]]) -> None:
        """Raises UserError if members are repeated, or their rows are out of order."""
        data, setup = self._ordered, self._plan.setup
        recipe, model = setup.recipe, setup.model.analytic
        # A centred model with no hidden layer moves the same way from every initialisation.
        if not (recipe.center and model is not None and not model.hidden):
            for members in logs.values():
                audit.check_members_differ(members)
        targets = {s: recipe.task.targets(recipe.objective, data, data.split(s)) for s in SPLITS}
        audit.RowOrderAudit(data, targets, recipe.objective.quadratic).check(logs)

    def _assemble(self, logs: Mapping[values.Width, Sequence[MemberLog]]) -> Plan:
        """Writes the logs as the measurements that analysis reads, and returns their plan."""
        steps, rates = next(iter(logs.values()))[0].steps(), {w: self._rate(w) for w in logs}
        recorded: dict[str, object] = {"finite.widths": tuple(logs), "finite.steps": steps}
        recorded["finite.members"] = min(map(len, logs.values()))
        plan = _changed(self._plan, recorded)
        if plan.setup.eval_times.timed:
            [rate] = set(rates.values())
            taus = list(plan.setup.eval_times.schedule(rate).eval_steps.values())
            plan = _changed(
                plan, {"taus": sorted({*taus, *plan.settings.taus}), "finite.max_tau": taus[-1]}
            )
        plan, traits = plan.with_data(self.data), OptimizerTraits()
        if plan.setup.recipe.optimizer.has_user_code and plan.limits.problem.kernel is not None:
            traits = identity.try_optimizer(plan.setup, self._ordered)
        observed = plan.observing(Observed(traits))
        solved = any(limit.uses_solver for limit in observed.limits.chosen)
        if solved and observed.setup.scales_optimizer and not plan.setup.model.missing_code():
            exponents = preflight.check_scaling(observed.setup, self.data, self._folder)
            self._folder.write_exponents(exponents)
        for width, members in logs.items():
            header = WidthHeader(
                rates[width], len(members), traits=traits, group_ends=(len(members),)
            )
            folder = WidthFolder(self._folder, plan.setup.weight_variances[0], width)
            on_path = _path_points(
                plan.observing(Observed(traits)), rates[width], len(self.data.train)
            )
            assembly.write(folder, members, header, plan.setup.recipe, self._ordered, on_path)
        self._folder.write_header(
            plan.settings, plan.rules, DataSummary.from_dataset(self.data), experiment.environment()
        )
        return plan.as_trained(self._folder)


def _path_points(plan: Plan, rate: float, train_size: int) -> np.ndarray:
    """Marks the steps between which the path is measured. Of a sparse record, all are used."""
    on_path = plan.setup.schedule(rate, train_size).on_path
    return np.ones_like(on_path) if plan.setup.sparse_path else on_path


def _initial_arrays(member: MemberLog, layers: Sequence[np.ndarray]) -> RecordedArrays:
    """Reads a network's step 0. It has hidden layers only if both steps were given them."""
    if not member.has(0):
        raise ValueError("step 0 is missing. Add it first: a twin starts from its outputs.")
    stored = member.read(0)
    if not layers or "feature_size" not in stored:
        return RecordedArrays(stored["train"], stored["test"])
    if (count := len(stored["feature_size"])) != len(layers):
        raise ValueError(f"hidden has {len(layers)} layers, and at step 0 had {count}.")
    initial_layers = list(member.first_layers())
    for layer, initial in zip(layers, initial_layers, strict=True):
        arrays.check_same_layer(layer, initial)
    return RecordedArrays(stored["train"], stored["test"], initial_layers)


def _same_start(member: MemberLog, train: np.ndarray, layers: Sequence[np.ndarray]) -> bool:
    """Whether a new step 0 repeats the stored one, so that the later steps still belong to it."""
    stored = member.read(0)
    if not probing.close(train, stored["train"]):
        return False
    if not layers or "feature_size" not in stored:
        return True
    return len(layers) == len(stored["feature_size"]) and all(
        map(probing.close, layers, member.first_layers())
    )


def _changed(plan: Plan, changes: Mapping[str, object]) -> Plan:
    return Plan.from_config(
        config_lib.parse_stored(config_lib.to_dict(plan.settings), changes), plan.rules
    )

"""The folder of a run whose networks the user trains, from opening it to writing its report.

A Recorder and `from_checkpoints` differ only in how they fill the networks' logs. All else is here.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ntk_vs_finite import config, experiment, preflight
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import identity
from ntk_vs_finite.importing import description
from ntk_vs_finite.importing.assembly import Assembler
from ntk_vs_finite.importing.coverage import Coverage
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.results import Run
from ntk_vs_finite.store import compatibility, record
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import Stop, WidthFolder, WidthHeader
from ntk_vs_finite.training.optimizers import OptimizerTraits

_OPEN_WAIT_SECONDS = 600  # How long to wait for other processes that are creating the folder.


@dataclasses.dataclass(frozen=True)
class RecordedRun:
    """A run whose networks are trained elsewhere.

    Attributes:
      folder: The run's folder, which need not exist yet.
      plan: The run's plan. `assemble` takes its widths, steps and members from the logs.
      data: The data, in the user's order.
      rate: Gives the learning rate of each width.
    """

    folder: Folder
    plan: Plan
    data: Dataset
    rate: Callable[[values.Width], float]

    def open(self, batches: np.ndarray | None) -> None:
        """Creates the folder or joins it, taking the lock only if there is something to write.

        Args:
          batches: The result of `description.canonical_batches`.

        Raises:
          UserError: If the folder was begun with another config, other data or other batches.
        """
        folder = self.folder
        # The data is written after the header, so a folder that has data is ready to be read.
        if not folder.has_data():
            with folder.locked(_OPEN_WAIT_SECONDS):
                if folder.holds_run():
                    self._check_settings()
                if not folder.has_data():
                    self._write_header(self.plan)
                    folder.write_data(self.data)
        self._check_settings()
        compatibility.check_data(folder, folder.data(), self.data)
        if batches is not None and self._extends_saved(batches):
            with folder.locked(_OPEN_WAIT_SECONDS):
                if self._extends_saved(batches):
                    folder.write_batches(batches)

    def members_may_agree(self) -> bool:
        """Whether all members are rightly one network, as centred linear models are."""
        model = self.plan.setup.model.analytic
        return self.plan.setup.recipe.center and model is not None and not model.hidden

    def assemble(self, coverage: Coverage, notes: Iterable[str] = ()) -> Plan:
        """Writes the logs as the measurements that analysis reads. The folder must be locked.

        Args:
          coverage: The logs to use. They must have a step after 0.
          notes: Warnings for the report, beside those of `coverage`.

        Returns:
          The plan of what was written, for `analyze`.
        """
        plan, ordered = self._observed(self._covering(coverage)), self.data.canonical()
        setup, observed = plan.setup, plan.observed
        assembler = Assembler(setup.recipe, ordered, coverage.effect_step)
        self.folder.write_exponents(observed.exponents)
        for width, members in coverage.ensembles.items():
            overflow = coverage.overflows.get(width)
            header = WidthHeader(
                self.rate(width),
                len(members),
                stop=None if overflow is None else Stop(overflow, "diverged", 0.0),
                traits=observed.optimizer,
                group_ends=(len(members),),
                has_train_mode=observed.has_train_mode,
                steps=tuple(coverage.counts[width]),
                path_steps=coverage.path_steps,
            )
            folder = WidthFolder(self.folder, setup.weight_variances[0], width)
            on_path = setup.schedule(header.learning_rate, len(ordered.train)).on_path
            assembler.write(folder, members, header, on_path)
        self.folder.write_recorded_notes([*notes, *coverage.notes()])
        self._write_header(plan)
        plan = plan.as_trained(self.folder)
        record.check_readable(plan.setup, self.folder)
        return plan

    def analyze(self, plan: Plan) -> tuple[Run, str | None]:
        """Writes the tables and the report. Returns the run, and its summary for the terminal."""
        closing = experiment.execute(plan, self.folder, "analyze", None)
        return Run(self.folder, plan.as_trained(self.folder)), closing

    def _covering(self, coverage: Coverage) -> Plan:
        """Returns the plan with the widths, the steps and the members that the logs have."""
        recorded: dict[str, object] = {
            "finite.widths": tuple(coverage.ensembles),
            "finite.steps": coverage.steps,
            "finite.members": coverage.members,
        }
        plan = changed(self.plan, recorded)
        if plan.setup.eval_times.timed:
            [rate] = set(map(self.rate, coverage.ensembles))
            taus = list(plan.setup.eval_times.schedule(rate).eval_steps.values())
            taus_of_limit = sorted({*taus, *plan.settings.taus})
            plan = changed(plan, {"taus": taus_of_limit, "finite.max_tau": taus[-1]})
        observed = plan.observed._replace(path_steps=coverage.path_steps)
        return plan.observing(observed).with_data(self.data)

    def _observed(self, plan: Plan) -> Plan:
        """Returns the plan once the optimiser has been tried, where the limit depends on it."""
        if plan.setup.recipe.optimizer.has_user_code and plan.limits.problem.kernel is not None:
            traits = self._optimizer_traits(plan)
            plan = plan.observing(plan.observed._replace(optimizer=traits))
        setup, solved = plan.setup, any(limit.uses_solver for limit in plan.limits.chosen)
        can_scale = solved and setup.scales_optimizer and not setup.model.missing_code()
        if can_scale and setup.exponents is None:
            exponents = preflight.check_scaling(setup, self.data, self.folder)
            plan = plan.observing(plan.observed._replace(exponents=exponents))
        return plan

    def _optimizer_traits(self, plan: Plan) -> OptimizerTraits:
        if plan.setup.model.missing_code():  # There are no parameters to try it on.
            return OptimizerTraits()
        return identity.try_optimizer(plan.setup, self.data.canonical())

    def _write_header(self, plan: Plan) -> None:
        summary = DataSummary.from_dataset(self.data)
        self.folder.write_header(plan.settings, plan.rules, summary, experiment.environment())

    def _check_settings(self) -> None:
        """Compares the config with the folder's, except for the keys that `assemble` fills in."""
        saved = self.folder.settings()
        filled_in = {
            name: value
            for name, value, _ in config.walk(saved)
            if name in (*description.FILLED_IN, "taus")
        }
        settings = config.parse_stored(config.to_dict(self.plan.settings), filled_in)
        compatibility.check_settings(self.folder, settings)

    def _extends_saved(self, batches: np.ndarray) -> bool:
        """Whether `batches` has more updates than the folder. Those that both have must agree."""
        saved = self.folder.batches()
        if saved is None:
            return True
        if not np.array_equal(saved[: len(batches)], batches[: len(saved)]):
            raise UserError(
                f"batches differ from those in {self.folder.path}. Seed them, or use a new folder."
            )
        return len(batches) > len(saved)


def changed(plan: Plan, changes: Mapping[str, object]) -> Plan:
    """Returns the plan with other values for some config keys, which are given by dotted name."""
    settings = config.parse_stored(config.to_dict(plan.settings), changes)
    return Plan.from_config(settings, plan.rules, plan.observed)

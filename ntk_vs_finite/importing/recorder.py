"""The `Recorder`, which takes the outputs of networks that the user trains in their own loop."""

import logging
import os
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import preflight
from ntk_vs_finite.config import values
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.importing import audit, description
from ntk_vs_finite.importing.arrays import RecordedArrays
from ntk_vs_finite.importing.checkpoints.origin import Origin
from ntk_vs_finite.importing.coverage import Coverage
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.importing.measurer import OutputMeasurer
from ntk_vs_finite.importing.recorded_run import RecordedRun
from ntk_vs_finite.results import Run
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)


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
        self._folder = folder = Folder.at(workdir)
        rules = folder.rules()
        if origin := Origin.read(folder):
            raise UserError(
                f"{folder.path} holds the checkpoints of {origin.pattern}, which were imported by "
                "from_checkpoints. Give a Recorder a folder of its own."
            )
        rows = None if batches is None else description.batch_rows(batches)
        settings = config_lib.parse(config)
        plan = description.initial_plan(settings, rules, rows, has_params=False)
        rate = description.rate_by_width(plan, rate_factor, folder)
        self.data = description.load_data(plan, train, test)
        plan = plan.with_data(self.data)
        preflight.check_task(plan.setup, self.data)
        self._run = RecordedRun(folder, plan, self.data, rate)
        self._measurer = OutputMeasurer(plan.setup, self.data)
        with explaining_disk_errors():
            self._run.open(description.canonical_batches(rows, self.data))
            saved = folder.batches()
        self._last_step = None if saved is None else len(saved)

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

        Any steps will do, and networks may have different ones. Step 0 gives a network its twin,
        and must be added before the later steps. Step 1 shows whether wider networks diverge.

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
                arrays = self._measurer.checked({"train": train, "test": test}, hidden)
                self._add(member_log, step, arrays)
        except ValueError as error:
            raise UserError(f"add(width={width}, member={member}, step={step}): {error}") from None

    def steps(self, width: values.Width, member: int) -> tuple[int, ...]:
        """Returns the stored steps of one network, so that a restarted script can skip them."""
        return MemberLog(self._folder, values.width(width), member).steps()

    def finish(self) -> Run:
        """Analyses and reports all that has been added. More may be added after it.

        Raises:
          UserError: If no step after 0 was added, if rows are out of order, or if two members are
            the same network. All that was added stays in the folder.
        """
        with explaining_disk_errors():
            with self._folder.locked():
                coverage = Coverage.from_logs(MemberLog.all_in(self._folder))
                if not coverage.steps:
                    raise UserError("finish(): nothing has been recorded. Call add(…) first.")
                if coverage.steps == (0,):
                    raise UserError(
                        "finish(): only step 0 has been recorded. Call add(…) at later steps too."
                    )
                self._audit(coverage.ensembles)
                plan = self._run.assemble(coverage)
            return self._run.analyze(plan)[0]

    def _add(self, member: MemberLog, step: int, arrays: RecordedArrays) -> None:
        if self._last_step is not None and step > self._last_step:
            raise ValueError(f"batches has the rows of only {self._last_step} updates.")
        self._check_width(member.width)
        if step == 0:
            if member.has(0) and not self._measurer.is_start(member, arrays):
                log.warning(
                    "%s starts another network. The last one's steps are now in %s.",
                    member.call(0),
                    member.set_aside(member.steps()),
                )
            self._measurer.save_start(member, arrays)
        member.write(step, self._measurer.measure(member, step, arrays))

    def _check_width(self, width: values.Width) -> None:
        """Refuses a bad width or rate factor at once, and not after the network has trained."""
        self._run.rate(width)
        setup = self._run.plan.setup
        if (model := setup.model.analytic) is not None:
            model.widths(
                width, setup.recipe.task.output_shape(setup.recipe.objective, self.data)[-1]
            )

    def _audit(self, logs: Mapping[values.Width, Sequence[MemberLog]]) -> None:
        """Raises UserError if members are repeated, or their rows are out of order."""
        data, recipe = self.data.canonical(), self._run.plan.setup.recipe
        if not self._run.members_may_agree():
            for members in logs.values():
                audit.check_members_differ(members)
        targets = {s: recipe.task.targets(recipe.objective, data, data.split(s)) for s in SPLITS}
        audit.RowOrderAudit(data, targets, recipe.objective.quadratic).check(logs)

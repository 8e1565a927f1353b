"""The Python interface to sweeps. Nothing here reads flags or changes a global setting.

A sweep makes one run for each combination of the values that are given to some config keys. Each
run compares finite networks with their infinite-width limit. A gap is the difference between the
two in some quantity, and τ is the training time, the sum of the learning rates.
"""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import experiment
from ntk_vs_finite.analysis.sweeps.curves import SweepCurves
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.api import Run
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.report.sweeps import conclusion_figures, figures
from ntk_vs_finite.sweeps import keys, running
from ntk_vs_finite.sweeps.folder import SweepFolder
from ntk_vs_finite.sweeps.plan import SweepPlan


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The results of a sweep, read from its folder on demand.

    `sweep` and `Sweep.load` return one. Losses and distances are in the targets' original units.
    """

    _folder: SweepFolder
    _plan: SweepPlan = dataclasses.field(repr=False)
    _tables: SweepTables = dataclasses.field(repr=False)

    @classmethod
    def load(cls, workdir: str | os.PathLike) -> Self:
        """Opens a sweep's folder, and changes nothing in it.

        Runs that failed, or have not been analysed with their present settings, are left out.

        Raises:
          UserError: If the folder holds no sweep.
        """
        folder = SweepFolder.at(workdir)
        record = folder.record()
        runs = (run for run in record.plan.runs if run.name not in record.failed)
        analyzed = {run.name for run in runs if folder.is_analyzed(run)}
        return cls(folder, record.plan, folder.sweep_tables(record, analyzed))

    @property
    def workdir(self) -> str:
        """The path of the sweep's folder."""
        return os.fspath(self._folder.path)

    @property
    def results(self) -> pd.DataFrame:
        """`results.csv`: the rows of all runs, with a column for each swept key.

        A further column, `unit`, names the unit of each row's value.
        """
        return self._tables.results

    @property
    def averaged(self) -> pd.DataFrame | None:
        """`averaged.csv`: the means over `seed` and `data.seed`, or None if neither is swept."""
        return self._tables.averaged

    @functools.cached_property
    def runs(self) -> list[Run]:
        """The finished runs, in an order in which the last swept key changes fastest.

        Unlike the sweep's tables, a run that standardised its targets keeps those standardised
        units.
        """
        planned = {run.name: run for run in self._plan.runs}
        return [
            Run(run.folder, planned[run.combination.name].plan.as_trained(run.folder))
            for run in self._tables.finished
        ]

    @property
    def overview(self) -> pd.DataFrame:
        """`runs.csv`: a row for each run, with its folder, status, regime and width needed.

        The regime says whether the networks learn features or behave as a fixed kernel. The width
        needed is that at which they come within `report.tolerance` of their limit.
        """
        return self._tables.overview

    @property
    def forecast(self) -> pd.DataFrame | None:
        """`forecast.csv`: the widths that each run was predicted to need, before any training.

        Runs without such a forecast are left out. It is None if no run has one.
        """
        return self._tables.forecast

    @property
    def transfer(self) -> pd.DataFrame | None:
        """`transfer.csv`: the best learning rate at each width, and whether it transfers.

        The best rate minimises the last training loss. A row has the other swept keys but the
        seeds, `width`, `best_rate` with its 95% interval from `best_low` to `best_high`, the rate's
        `exponent` in width with `exponent_low` and `exponent_high`, and a `verdict` in words. It is
        None unless `finite.learning_rate` is swept.
        """
        return self._tables.transfer

    @property
    def growth(self) -> pd.DataFrame | None:
        """`growth.csv`: how the width needed grows with each swept number, such as the depth.

        A row gives the law `coefficient · value^exponent` for the swept `key`, with the exponent's
        95% interval and a `verdict` in words. It is None if no such number is swept.
        """
        return self._tables.growth

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each run that failed, by a title such as `model.depth=2, seed=0`."""
        return self._tables.failures

    @property
    def notes(self) -> list[str]:
        """The warnings that the sweep's report shows."""
        return self._tables.notes

    def plot(
        self,
        name: str,
        ax: Axes | Sequence[Axes] | None = None,
        *,
        split: str | None = None,
        tau: float | None = None,
        step: int | None = None,
    ) -> Figure:
        """Draws a quantity against the first swept key that is not a seed.

        Args:
          name: A quantity such as `loss`, or its gap, as in `gap_loss`. Or the figure of a
            conclusion, `transfer` or `width_needed`, which takes no split and no time.
          ax: Your own axes, to draw on in place of a new figure. They keep your style. A
            conclusion has a panel for each group of runs, and takes one `Axes` for each.
          split: `train` or `test`. By default it is `test`, if the quantity has it.
          tau: The time to show. By default it is the last that all runs share.
          step: The step to show instead, for runs that have no τ.

        Raises:
          UserError: If the sweep has no such quantity, split or time.
        """
        axes = [] if ax is None else [ax] if isinstance(ax, Axes) else list(ax)
        if draw := conclusion_figures.available(self._tables).get(name):
            if (split, tau, step) != (None, None, None):
                raise UserError(f"The figure {name!r} takes no split, tau or step.")
            return draw(self._tables, axes)
        curves = SweepCurves(self._tables, name, split, tau, step)
        return figures.on_user_axes(curves, axes) if axes else figures.figure(curves)


class SweepFailed(UserError):
    """Raised at the end of a sweep in which some runs failed.

    Attributes:
      sweep: The results of all the other runs, which are finished and reported.
    """

    def __init__(self, sweep: Sweep) -> None:
        lines = [f"  {title}: {error}" for title, error in sweep.failures.items()]
        count = len(sweep._plan.runs)
        cure = "The same command tries them again. A value whose runs never began may be left out."
        super().__init__("\n".join([f"{len(lines)} of {count} runs failed.", *lines, cure]))
        self.sweep = sweep


def sweep(
    config: ConfigDict | Mapping[str, object],
    workdir: str | os.PathLike,
    over: Mapping[str, Iterable[object]],
    *,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    mode: str = "all",
) -> Sweep:
    """Runs every combination of the swept values, as the command does. The same call resumes.

    Args:
      config: From `get_config`, or a nested dict of the keys that differ from the defaults.
      workdir: The sweep's folder. Each run gets a folder inside it.
      over: The values of each swept key, as in `{"data.seed": (0, 1, 2)}`.
      train: `(x, y)` arrays in place of the config's data source, as for `run`.
      test: The same for the test set.
      mode: `all`, `train`, `analyze`, `report` or `forecast`. It applies to every run.

    Raises:
      SweepFailed: At the end, if any run failed. Its `sweep` holds the others.
      UserError: Before any work, for a mistake in the keys, their values or the folder.
    """
    if not (swept := keys.read(over)):
        raise UserError("over names no key to sweep. For a single run there is run().")
    if train is not None and (source := {"data.name", "data.path", "data.test_path"} & set(swept)):
        raise UserError(f"The sweep over {min(source)} would change nothing: train is the data.")
    base = config_lib.parse(config, {} if train is None else {"data.name": experiment.ARRAYS})
    with explaining_disk_errors():
        folder, arrays = SweepFolder.at(workdir), running.UserArrays(train, test)
        outcome = running.execute(SweepPlan(base, swept), folder, mode, arrays)
    return sweep_or_raise(folder, outcome)


def sweep_or_raise(folder: SweepFolder, outcome: running.SweepOutcome) -> Sweep:
    """Returns the `Sweep` that a command has left in `folder`.

    Raises:
      SweepFailed: If any of its runs failed.
    """
    result = Sweep(folder, outcome.plan, outcome.tables)
    if result.failures:
        raise SweepFailed(result)
    return result

"""Sweeps from Python. Nothing here reads flags or changes a global setting."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Self

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import experiment
from ntk_vs_finite.analysis.lookup import When
from ntk_vs_finite.api import Run
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.sweeps import figures, keys, running
from ntk_vs_finite.sweeps.curves import Curves
from ntk_vs_finite.sweeps.folder import SweepFolder
from ntk_vs_finite.sweeps.plan import SweepPlan
from ntk_vs_finite.sweeps.tables import Tables


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A sweep's folder, read on demand. `sweep` and `Sweep.load` return one."""

    _tables: Tables = dataclasses.field(repr=False)

    @classmethod
    def load(cls, workdir: str | os.PathLike) -> Self:
        """Opens a sweep's folder with the runs that have a current table, and changes nothing."""
        folder = SweepFolder.at(workdir)
        record = folder.record()
        points = [point for point in record.plan.points if point.name not in record.failed]
        done = {point.name for point in points if folder.is_analyzed(point)}
        return cls(Tables(record.plan, folder, record.failed, done))

    @property
    def workdir(self) -> str:
        return os.fspath(self._tables.folder.path)

    @property
    def results(self) -> pd.DataFrame:
        """`results.csv`: a column for each swept key, every run's rows, and their `unit`."""
        return self._tables.results

    @property
    def averaged(self) -> pd.DataFrame | None:
        """`averaged.csv`: the means over `seed` and `data.seed`. None where neither is swept."""
        return self._tables.averaged

    @property
    def runs(self) -> list[Run]:
        """Those that did not fail, each on its own scale. The last key changes fastest."""
        return list(self._tables.runs.values())

    @property
    def overview(self) -> pd.DataFrame:
        """`runs.csv`: each run's folder, status, regime and width needed."""
        return self._tables.overview

    @property
    def forecast(self) -> pd.DataFrame | None:
        """`forecast.csv`: those of the runs that have one."""
        return self._tables.forecast

    @property
    def failures(self) -> dict[str, str]:
        """Why, for each run that failed."""
        return self._tables.failures

    @property
    def notes(self) -> list[str]:
        """The page's warnings."""
        return self._tables.notes

    def plot(
        self,
        name: str,
        ax: Axes | None = None,
        *,
        split: str | None = None,
        tau: float | None = None,
        step: int | None = None,
    ) -> Figure:
        """A quantity, or `gap_` and a quantity, against the first swept key that is no seed.

        Args:
          ax: Your own axes, to draw on in place of a new figure.
          split: By default `test`, if the quantity has it.
          tau, step: When. By default the last time that all runs share.
        """
        curves = Curves(self._tables, name, split, When(tau, step))
        if ax is None:
            return figures.figure(curves)
        figures.onto(ax, curves)
        figure = ax.get_figure(root=True)
        assert figure is not None
        return figure


class SweepFailed(UserError):
    """Some runs failed. All the others are finished and reported, and are in `sweep`."""

    def __init__(self, sweep: Sweep) -> None:
        lines = [f"  {title}: {why}" for title, why in sweep.failures.items()]
        count = len(sweep._tables.plan.points)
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
    """Runs every combination, as the command does. The same call again resumes.

    Args:
      config, train, test, mode: As for `run`.
      over: The values of each swept key, as in `{"data.seed": (0, 1, 2)}`.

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
        arrays = running.Arrays(train, test)
        tables, _ = running.execute(SweepPlan(base, swept), SweepFolder.at(workdir), mode, arrays)
    return checked(tables)


def checked(tables: Tables) -> Sweep:
    if tables.failures:
        raise SweepFailed(Sweep(tables))
    return Sweep(tables)

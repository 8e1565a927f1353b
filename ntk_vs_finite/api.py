"""Runs from Python. Nothing here reads flags or changes a global setting."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import experiment
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.store import growth
from ntk_vs_finite.store.folder import Folder

if TYPE_CHECKING:
    import pandas as pd
    from flax.linen import Module
    from matplotlib.figure import Figure
    from ml_collections import ConfigDict

    from ntk_vs_finite.analysis.lookup import Predictions
    from ntk_vs_finite.report.results import Results


@dataclasses.dataclass(frozen=True)
class Run:
    """A run's folder, read on demand. `run` and `load` return one."""

    _folder: Folder
    _settings: config_lib.Settings = dataclasses.field(repr=False)

    @property
    def workdir(self) -> str:
        return os.fspath(self._folder.path)

    @property
    def config(self) -> "ConfigDict":
        """A copy of the run's config. Add widths or later times, and `run` it to grow the run."""
        from ntk_vs_finite import configs

        return configs.editable(self._settings)

    @functools.cached_property
    def results(self) -> "pd.DataFrame":
        """`results.csv`."""
        return self._folder.results()

    @property
    def convergence(self) -> "pd.DataFrame":
        """`convergence.csv`, with each row's `verdict` in words and the fit behind it."""
        return self._results.verdicts

    @property
    def notes(self) -> list[str]:
        """The report's warnings."""
        return [*self._folder.notes(), *self._folder.summary().notes]

    @functools.cached_property
    def data(self) -> Dataset:
        """The data as the networks saw it: split, subset and standardised."""
        return self._folder.data()

    def plot(self, quantity: str) -> "Figure":
        """A quantity against time, or any other figure by its name, such as `gap_output_rms`."""
        from ntk_vs_finite.report import contents

        figures = {entry.name: entry.draw for entry in contents.entries(self._results)}
        if quantity not in figures:
            raise UserError(f"This run has no figure {quantity!r}. It has {', '.join(figures)}.")
        return figures[quantity]()

    def predictions(
        self,
        width: int | None = None,
        *,
        tau: float | None = None,
        step: int | None = None,
        split: str = "test",
        weight_variance: float | None = None,
    ) -> "Predictions":
        """The ensemble's outputs at each point of `data`, in the units of its `y`.

        Args:
          width: One of the run's widths, or None for the infinite ensemble.
          tau, step: When. The default is the last measurement, or the last of `taus` for the
            infinite ensemble, which can be solved at any τ.
          weight_variance: Needed only where the run has several.
        """
        return self._lookup(weight_variance).predictions(width, tau, step, split)

    def member(
        self,
        width: int,
        index: int = 0,
        *,
        tau: float | None = None,
        step: int | None = None,
        weight_variance: float | None = None,
    ) -> tuple["Module", dict[str, Any]]:
        """One network from its checkpoint, as `module, variables` for `module.apply(variables, x)`.

        Any time but the last needs `finite.keep=all`.
        """
        return self._lookup(weight_variance).member(width, index, tau, step)

    @functools.cached_property
    def _results(self) -> "Results":
        from ntk_vs_finite.report.results import Results

        return Results(self._folder.results(), self._settings, self._folder.summary())

    def _lookup(self, weight_variance: float | None) -> Any:
        from ntk_vs_finite.analysis.lookup import Lookup

        return Lookup.of(self._settings, self.data, self._folder, weight_variance)


def run(
    config: "ConfigDict | dict[str, Any]",
    workdir: str | os.PathLike,
    *,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    mode: str = "all",
) -> Run:
    """Trains, analyses and reports, as the command does. The same call again resumes.

    Args:
      config: From `get_config`, or a nested dict of the keys that differ from the defaults.
      train, test: `(x, y)` arrays in place of the config's data source. Without `test`, a seeded
        fifth of `train` becomes the test set. The config's sizes and task still apply.
      mode: `all`, `train`, `analyze` or `report`.

    Raises:
      UserError: For any mistake in the config, the data or the folder.
    """
    if mode not in experiment.MODES:
        raise UserError(f"mode must be one of {', '.join(experiment.MODES)}, not {mode!r}.")
    settings = config_lib.parse(config, {} if train is None else {"data.name": experiment.ARRAYS})
    folder = Folder.at(workdir)
    with explaining_disk_errors():
        data = experiment.load_data(settings, folder, mode in ("all", "train"), train, test)
        experiment.execute(settings, folder, mode, data)
    return Run(folder, settings)


def load(workdir: str | os.PathLike, *, module: Callable[..., "Module"] | None = None) -> Run:
    """Opens a run's folder, and changes nothing in it.

    Args:
      module: The run's `model.module`, if it had one. Only `Run.member` needs it, since a folder
        holds no code.
    """
    folder = Folder.at(workdir)
    settings = folder.settings()
    if module is not None:
        settings = config_lib.parse(config_lib.to_dict(settings), {"model.module": module})
        growth.check_settings(folder, settings)
    return Run(folder, settings)

"""Runs from Python. Nothing here reads flags or changes a global setting."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence

import flax.linen as nn
import numpy as np
import optax
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import configs, experiment
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.lookup import KernelPair, Lookup, Predictions, When, checked_split
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.finite import identity
from ntk_vs_finite.finite.restore import Restorer
from ntk_vs_finite.models.layers import architectures
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.report.runs import contents
from ntk_vs_finite.report.runs.view import Focus, RunView
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.store.folder import Folder


@dataclasses.dataclass(frozen=True)
class Run:
    """A run's folder, read on demand. `run` and `load` return one."""

    _folder: Folder
    _plan: Plan = dataclasses.field(repr=False)

    @property
    def workdir(self) -> str:
        return os.fspath(self._folder.path)

    @property
    def config(self) -> ConfigDict:
        """A copy of the run's config. Add widths or later times, and `run` it to grow the run."""
        config = configs.editable(self._plan.settings)
        if config.model.layers is not None:  # A folder holds them as JSON.
            config.model.layers = architectures.read_layers(config.model.layers)
        return config

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """`results.csv`."""
        return self._folder.results()

    @property
    def convergence(self) -> pd.DataFrame:
        """`convergence.csv`, with each row's `verdict` in words and the fit behind it."""
        return self._results.conclusions.verdicts

    @property
    def notes(self) -> list[str]:
        """The report's warnings."""
        return [*self._folder.notes(), *self._folder.summary().notes]

    @functools.cached_property
    def data(self) -> Dataset:
        """The data as the networks saw it: split, subset and standardised."""
        return self._folder.data()

    @property
    def regimes(self) -> pd.DataFrame:
        """`regimes.csv`: what the networks become as they widen. Empty with under three widths."""
        return self._results.conclusions.regimes

    @property
    def forecast(self) -> pd.DataFrame:
        """`forecast.csv`."""
        if (table := self._folder.table("forecast")) is None:
            raise UserError(f"{self.workdir} has no forecast. Run --mode=forecast there first.")
        return table

    def plot(
        self,
        quantity: str,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        *,
        split: str | None = None,
        layer: int | None = None,
        weight_variance: float | None = None,
    ) -> Figure:
        """A quantity against time, or any other figure by its name, such as `gap_output_rms`.

        Args:
          ax: Your own axes, which keep your style: one for each panel, or one for the last panel,
            which is the test split or the last layer.
          split, layer, weight_variance: Draw only those panels.
        """
        results, focus = self._results, Focus(split, layer, weight_variance)
        if focus != Focus():
            results = dataclasses.replace(results, focus=focus)
        onto = [] if ax is None else list(np.ravel(np.array(ax, object)))
        return contents.named(results, quantity).draw(onto)

    def predictions(
        self,
        width: int | None = None,
        *,
        tau: float | None = None,
        step: int | None = None,
        split: str = "test",
        ensemble: str | None = None,
        weight_variance: float | None = None,
    ) -> Predictions:
        """The ensemble's outputs at each point of `data`, in the units of its `y`.

        Args:
          width: One of the run's widths, or None for the infinite ensemble.
          tau, step: When. The default is the last measurement, or the last of `taus` for the
            infinite ensemble, which can be solved at any τ.
          ensemble: `trained`, `infinite`, `matched`, `twin`, `nngp`, `extrapolated` or `lazy`. By
            default `trained` with a width, and without one the run's limit.
          weight_variance: Needed only where the run has several.
        """
        return self._lookup(weight_variance).predictions(ensemble, width, When(tau, step), split)

    def kernels(
        self,
        split: str = "train",
        *,
        width: int | None = None,
        index: int | None = None,
        tau: float | None = None,
        step: int | None = None,
        weight_variance: float | None = None,
    ) -> KernelPair:
        """`.nngp` and `.ntk` between the points of `split` and the training points.

        Args:
          width: Needed where each width has its own kernel, and for a member's.
          index: That member's own kernels, in place of the infinite network's.
          tau, step: When, for a member. Any time but 0 and the last needs `finite.keep=all`.
        """
        lookup = self._lookup(weight_variance)
        if index is None:
            return lookup.kernels(split, width)
        if width is None:
            raise UserError("A member's kernels need its width too.")
        record, step = lookup.measured(width, When(tau, step))
        x = self.data.split(checked_split(split)).x
        return KernelPair(*self._restorer.kernels(record, index, step, x, self.data.train.x))

    def spectrum(
        self, *, width: int | None = None, weight_variance: float | None = None
    ) -> pd.DataFrame:
        """Each `eigenvalue` of the NTK, largest first, with its `target_power`, `‖vᵀY‖²`."""
        return self._lookup(weight_variance).spectrum(width)

    def batches(self, *, weight_variance: float | None = None) -> np.ndarray:
        """`(steps, batch size)`: the rows of `data.train` that each update took."""
        return self._lookup(weight_variance).batches()

    def member(
        self,
        width: int,
        index: int = 0,
        *,
        tau: float | None = None,
        step: int | None = None,
        weight_variance: float | None = None,
    ) -> tuple[nn.Module, dict[str, Params]]:
        """One network from its checkpoint, as `module, variables` for `module.apply(variables, x)`.

        Any time but 0 and the last needs `finite.keep=all`.
        """
        record, step = self._lookup(weight_variance).measured(width, When(tau, step))
        return self._restorer.member(record, index, step)

    @functools.cached_property
    def _results(self) -> RunView:
        return RunView(Conclusions.read(self._plan.limits, self._folder))

    @functools.cached_property
    def _restorer(self) -> Restorer:
        return Restorer(self._plan.setup, self.data.canonical())

    @functools.cached_property
    def _lookups(self) -> dict[float, Lookup]:
        """Each keeps its limit once that is solved."""
        return {
            variance: Lookup(
                self._plan.setup,
                self._plan.limits,
                self.data,
                self._folder,
                variance,
                self._restorer.measure,
            )
            for variance in self._plan.setup.weight_variances
        }

    def _lookup(self, weight_variance: float | None) -> Lookup:
        swept = tuple(self._lookups)
        if weight_variance is None and len(swept) == 1:
            return self._lookups[swept[0]]
        if weight_variance not in swept:
            raise UserError(f"weight_variance must be one of this run's: {swept}.")
        return self._lookups[weight_variance]


def run(
    config: ConfigDict | Mapping[str, object],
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
      mode: `all`, `train`, `analyze`, `report` or `forecast`.

    Raises:
      UserError: For any mistake in the config, the data or the folder.
    """
    if mode not in config_lib.MODES:
        raise UserError(f"mode must be one of {', '.join(config_lib.MODES)}, not {mode!r}.")
    source = {} if train is None else {"data.name": experiment.ARRAYS}
    settings, folder = config_lib.parse(config, source), Folder.at(workdir)
    plan = Plan.from_config(settings, folder.rules())
    with explaining_disk_errors():
        data = experiment.load_data(plan, folder, mode in config_lib.STARTING_MODES, train, test)
        experiment.execute(plan, folder, mode, data)
    return Run(folder, plan.as_trained(folder))


def load(
    workdir: str | os.PathLike,
    *,
    module: Callable[..., nn.Module] | None = None,
    optimizer: Callable[..., optax.GradientTransformation] | None = None,
) -> Run:
    """Opens a run's folder, and changes nothing in it.

    Args:
      module, optimizer: The run's `model.module` and `finite.optimizer`, if they were your own
        code, which no folder holds. The table, the figures and trained predictions need neither.
    """
    folder = Folder.at(workdir)
    given = {"model.module": module, "finite.optimizer": optimizer}
    code = {key: value for key, value in given.items() if value is not None}
    plan = Plan.from_config(
        config_lib.parse_stored(folder.header()["config"], code), folder.rules()
    )
    compatibility.check_settings(folder, plan.settings)
    plan = plan.as_trained(folder)
    if optimizer is not None:
        identity.check_optimizer(plan.setup, folder.data(), folder)
    return Run(folder, plan)

"""`Run`: the results of one experiment, read from its folder as tables, figures and arrays.

A run trains an ensemble of networks, its members, at each width. A member's twin is the infinitely
wide network that starts from the same outputs and takes the same steps. A gap is the difference in
some quantity between the finite networks and their limit.
"""

import dataclasses
import functools
import os
from collections.abc import Sequence

import flax.linen as nn
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import configs
from ntk_vs_finite.analysis import forecast
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.lookup import KernelPair, Lookup, Predictions, When, checked_split
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite.restore import Restorer
from ntk_vs_finite.models.layers import architectures
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.report.runs import contents, latex
from ntk_vs_finite.report.runs.view import PanelFilter, RunView
from ntk_vs_finite.store.folder import Folder


@dataclasses.dataclass(frozen=True)
class Run:
    """The results of an experiment, read from its folder as they are asked for.

    Get one from `run` or `load`. Any request that the run cannot answer raises `UserError`.

    Several methods take a time, as `tau` or as `step`. `tau` is the time of gradient flow, one of
    the config's `taus`, and `step` is the number of optimiser updates. Give at most one of them. In
    shapes, `k` is the number of the network's outputs. In next-token prediction, each position of
    each sequence in turn counts as a point.
    """

    _folder: Folder
    _plan: Plan = dataclasses.field(repr=False)

    @property
    def workdir(self) -> str:
        """The absolute path of the run's folder, or its URL in a bucket."""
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
        """The table `results.csv`, with a row for each ensemble, width, time and quantity.

        Its columns are `ensemble`, `weight_variance`, `width`, `step`, `tau`, `split`, `layer`,
        `quantity`, `value` and `stderr`.
        """
        return self._folder.results()

    def summary(self, tolerance: float | None = None) -> pd.DataFrame:
        """Returns `summary.csv`, the table that opens the report.

        It has a row for the outputs' distance from their limit, for the test loss or accuracy, and
        for each estimator: I(Z;X|D), the Fisher path length and the Gibbs information. `finite` is
        the value at the widest `width`, `limit` that at infinite width, and `gap` their difference,
        each with a `_stderr`. `width_needed` has the 95% interval `width_low` to `width_high`.
        Where a cell is empty, `verdict` says why.

        Args:
          tolerance: The share of its scale within which a gap counts as closed, such as 0.02. By
            default it is the run's `report.tolerance`. The folder is not changed.
        """
        return self._view_at(tolerance).conclusions.summary_table.copy()

    def summary_latex(self, tolerance: float | None = None) -> str:
        """Returns the summary as a LaTeX `tabular`, named and rounded as in the report.

        It needs the package `booktabs`. A dagger marks a width needed that lies beyond the trained
        widths, and comments below the table give the remarks on its rows.

        Args:
          tolerance: As for `summary`.
        """
        return latex.summary(self._view_at(tolerance))

    @property
    def layer_names(self) -> dict[int, str]:
        """Which array of your module each numbered hidden layer is, as "the input of Dense_1".

        It is empty for the built-in layers, and for a module that marks its own hidden layers.
        """
        return dict(enumerate(self._folder.layer_names(), start=1))

    @property
    def convergence(self) -> pd.DataFrame:
        """How fast each gap from the limit shrinks with width, and the width that closes it.

        This is `convergence.csv`, with each row's `verdict` in words and the fit behind it.
        """
        return self._view.conclusions.verdicts

    @property
    def notes(self) -> list[str]:
        """The warnings that the report shows, about the table and about the data."""
        return [*self._folder.notes(), *self._folder.summary().notes]

    @functools.cached_property
    def data(self) -> Dataset:
        """The data as the networks saw it, after splitting, subsetting and standardising.

        It has `.train` and `.test`, each with inputs `.x`, targets `.y` and class `.labels`. For
        token ids, `.vocabulary` says what each id stands for. Of a long text, the two splits hold
        only the sequences on which the networks were measured.
        """
        return self._folder.data()

    @property
    def regimes(self) -> pd.DataFrame:
        """The table `regimes.csv`, which says whether ever wider networks go on learning features.

        It is empty for a run with fewer than three widths.
        """
        return self._view.conclusions.regimes

    @property
    def scaling(self) -> pd.DataFrame:
        """The table `scaling.csv`: whether each parameter tensor keeps its part in training.

        A tensor's `verdict` is `dies` or `grows` if that part changes with width as it should not.
        Multiplying its learning rate by width to the power `rate_exponent` would mend it.
        """
        if (table := self._view.conclusions.scaling) is None:
            raise UserError(
                f"{self.workdir} has no scaling.csv. The tensors' effects are measured when this "
                "release begins to train a width, or when a module's checkpoints are imported "
                "with step 0."
            )
        return table

    @property
    def forecast(self) -> pd.DataFrame:
        """The table `forecast.csv`: the width needed, as predicted without training any network."""
        if (table := self._folder.table("forecast")) is None:
            forecast.check(self._plan.limits)  # It says why, if this run cannot have one.
            raise UserError(
                f"{self.workdir} has no forecast yet. Run the same command with --mode=forecast."
            )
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
        """Draws one of the report's figures.

        Args:
          quantity: A quantity to draw against time, such as `loss`, or the name of any other figure
            of the report, such as `gap_output_rms`.
          ax: Your own axes to draw on, which keep your style. Give one for each panel, or one for
            the last panel, which is the test split, the last layer or the last estimator. By
            default a new figure is made.
          split: Draws only the panel of this split, `train` or `test`.
          layer: Draws only the panel of this hidden layer, counted from 1.
          weight_variance: Draws only the panels of this σw².

        Returns:
          The Matplotlib figure.
        """
        view, panel_filter = self._view, PanelFilter(split, layer, weight_variance)
        if panel_filter != PanelFilter():
            view = dataclasses.replace(view, panel_filter=panel_filter)
        axes = [] if ax is None else list(np.ravel(np.array(ax, object)))
        return contents.find(view, quantity).draw(axes)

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
        """Returns an ensemble's outputs at each point of a split, in the units of `data`.

        Args:
          width: One of the run's widths, or None for the infinite ensemble.
          tau: The time. By default it is the last measurement, or the last of `taus` for the
            `infinite` ensemble, which can be solved at any τ.
          step: The time as a number of updates, in place of `tau`.
          split: `train` or `test`.
          ensemble: `trained`, `infinite`, `matched`, `twin`, `nngp`, `extrapolated` or `lazy`. By
            default it is `trained` if a width is given, and otherwise the limit that the networks
            approach.
          weight_variance: Which of the run's σw². It is needed only if the run has several.

        Returns:
          The ensemble's `.mean`, `(points, k)`, and its `.variance` between members, `(points,)`,
            averaged over the outputs. `.members` has each member's outputs, `(members, points, k)`,
            or is None for an ensemble that is known only by its moments.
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
        """Returns the NNGP kernel and the NTK between the points of a split and the training set.

        Args:
          split: `train` or `test`.
          width: One of the run's widths. It is needed for a member's kernels, and wherever the
            infinite network's kernel depends on the width.
          index: The member whose empirical kernels are wanted, counted from 0. By default the
            kernels are those of the infinite network.
          tau: The time, for a member's kernels. By default it is the last measurement. Any time but
            0 and the last needs `finite.keep=all`.
          step: The time as a number of updates, in place of `tau`.
          weight_variance: Which of the run's σw². It is needed only if the run has several.

        Returns:
          `.nngp` and `.ntk`, each `(points, training points)`. Your own module has no `.nngp`.
        """
        lookup = self._lookup(weight_variance)
        if index is None:
            return lookup.kernels(split, width)
        if width is None:
            raise UserError("A member's kernels need its width too. Give width with index.")
        record, step = lookup.measured(width, When(tau, step))
        data = self.data.by_prediction()
        x = data.split(checked_split(split)).x
        return KernelPair(*self._restorer.kernels(record, index, step, x, data.train.x))

    def spectrum(
        self, *, width: int | None = None, weight_variance: float | None = None
    ) -> pd.DataFrame:
        """Returns the spectrum of the infinite network's NTK on the training set.

        Args:
          width: One of the run's widths. It is needed only if the kernel depends on the width.
          weight_variance: Which of the run's σw². It is needed only if the run has several.

        Returns:
          A row for each eigenvector `v`, from the largest `eigenvalue` down, with the power of the
            targets along it, `‖vᵀY‖²`, as `target_power`.
        """
        return self._lookup(weight_variance).spectrum(width)

    def batches(self, *, weight_variance: float | None = None) -> np.ndarray:
        """Returns the minibatches of a run that has a `finite.batch_size`.

        Args:
          weight_variance: Which of the run's σw². It is needed only if the run has several.

        Returns:
          The rows of `data.train` that each update took, `(steps, batch size)`.
        """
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
        """Restores one trained network from its checkpoint.

        Args:
          width: One of the run's widths.
          index: Which member of that width's ensemble, counted from 0.
          tau: The time. By default it is the last measurement. Any time but 0 and the last needs
            `finite.keep=all`.
          step: The time as a number of updates, in place of `tau`.
          weight_variance: Which of the run's σw². It is needed only if the run has several.

        Returns:
          A Flax module and its variables, for `module.apply(variables, x)`.
        """
        record, step = self._lookup(weight_variance).measured(width, When(tau, step))
        return self._restorer.member(record, index, step)

    @functools.cached_property
    def _view(self) -> RunView:
        return RunView(Conclusions.read(self._plan.limits, self._folder))

    def _view_at(self, tolerance: float | None) -> RunView:
        if tolerance is None:
            return self._view
        settings = config_lib.override(self._plan.settings, {"report.tolerance": tolerance})
        plan = Plan.from_config(settings, self._plan.rules, self._plan.observed)
        return RunView(Conclusions.read(plan.limits, self._folder))

    @functools.cached_property
    def _restorer(self) -> Restorer:
        return Restorer(self._plan.setup, self.data.canonical())

    @functools.cached_property
    def _lookups(self) -> dict[float, Lookup]:
        """A `Lookup` for each weight variance, kept because each caches its solved limit."""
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
        variances = tuple(self._lookups)
        if weight_variance is None and len(variances) == 1:
            return self._lookups[variances[0]]
        if weight_variance not in variances:
            raise UserError(f"weight_variance must be one of this run's: {variances}.")
        return self._lookups[weight_variance]

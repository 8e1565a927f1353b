"""A run's tables together with the verdicts that follow from them: all that a report reads.

A gap is the difference in some quantity between the finite networks and a limit. A verdict says how
that gap falls with width, and at which width it is within the tolerance. The regime says whether
the networks learn features or behave as a fixed kernel.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import pandas as pd

from ntk_vs_finite import config
from ntk_vs_finite.analysis import forecast, summary
from ntk_vs_finite.analysis.tables import first_screen, rows
from ntk_vs_finite.analysis.verdicts import convergence, regimes
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.limits import GradientFlow, Limit, LimitChoice, Role, Wording, config_agreement
from ntk_vs_finite.limits.kernel_regime import TWINS
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.scoring.scorer import i_zx_points
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.advice import Advice
from ntk_vs_finite.training.eval_times import EvalTimes
from ntk_vs_finite.width_fits.trends import Exponent


class LimitLine(NamedTuple):
    """How the figures draw a limit that has rows in the table. `Limit` describes the fields."""

    name: str
    label: str
    caption: str
    role: Role
    fitted: bool
    takes_steps: bool

    @property
    def approached(self) -> bool:
        """Whether ever wider networks of this run tend to it."""
        return self.role == Role.APPROACHED


@dataclasses.dataclass(frozen=True)
class RunDescription:
    """What the report says of a run, beside its numbers.

    Attributes:
      settings: The run's config.
      model: The network, in words.
      eval_times: Whether the run is measured at times τ or at steps.
      units: The quantities whose unit under this objective is not the squared loss's.
      sparse_path: Whether the path length is only a lower bound.
      recorded: Whether the user trained the networks.
      rescaled: Whether we trained them, under a parameterisation that scales them with width.
      ensemble_sizes: The numbers of members that the widths have.
      limits: The limits that have rows, those that the networks approach first.
      reference: The role of the limit that the gaps are taken from, if there is one.
      wording: What to call that limit.
      fitted_limit: The limit that was fitted to the trained networks, if there is one.
      i_zx_cap: The most that the lower bound on I(Z;X|D) can be, which is the log of the number of
        test points that it is estimated on.
    """

    settings: config.Settings
    model: str
    eval_times: EvalTimes
    units: dict[str, str]
    sparse_path: bool
    recorded: bool
    rescaled: bool
    ensemble_sizes: tuple[int, ...]
    limits: tuple[LimitLine, ...]
    reference: Role | None
    wording: Wording
    fitted_limit: Limit | None
    i_zx_cap: float

    @property
    def main_limits(self) -> list[LimitLine]:
        """The limits that may be drawn as that of the networks, in order of preference."""
        return [limit for limit in self.limits if limit.role <= Role.IDEALIZED]

    @property
    def contrast_limits(self) -> list[LimitLine]:
        """The other predictors, which are drawn beside the networks."""
        return [limit for limit in self.limits if limit.role == Role.CONTRAST]

    @property
    def has_fitted_limit(self) -> bool:
        """Whether a limit was fitted to the trained networks."""
        return self.fitted_limit is not None

    @property
    def phrase_for_averages(self) -> str:
        """What to call the limit for which the verdict on an average names a width."""
        return ((self.fitted_limit and self.fitted_limit.wording) or self.wording).phrase

    @property
    def gaps_from_same_width(self) -> bool:
        """Whether the gaps are taken from networks of the same width, such as linearisations."""
        return self.reference == Role.SAME_WIDTH

    def why_no_fitted_limit(self, quantity: str) -> str | None:
        """Returns why the run's fitted limit may lack a quantity, or None if the run has none."""
        return self.fitted_limit.why_not_quantity(quantity) if self.fitted_limit else None


@dataclasses.dataclass(frozen=True)
class Conclusions:
    """Every table of an analysed run. A table that the run lacks is None.

    Attributes:
      run: The run, in words.
      data: A summary of its data.
      table: `results.csv`.
      training: `widths.csv`.
      modes: `modes.csv`.
      first_steps: `first_steps.csv`.
      forecast: `forecast.csv`, with the widths needed at the run's present tolerance.
      regimes: `regimes.csv`.
      verdicts: `convergence.csv`, with each verdict in words and the fits behind it.
      notes: The warnings that go with the tables.
      header: `config.json`.
      scaling: `scaling.csv`.
      mismatched: Whether the limit is that of other networks, since the config failed its check.
      layer_names: `layers.json`, which says which array of a user's module each hidden layer is.
    """

    run: RunDescription
    data: DataSummary
    table: pd.DataFrame
    training: pd.DataFrame | None
    modes: pd.DataFrame | None
    first_steps: pd.DataFrame | None
    forecast: pd.DataFrame | None
    regimes: pd.DataFrame
    verdicts: pd.DataFrame
    notes: list[str]
    header: dict[str, object]
    scaling: pd.DataFrame | None = None
    mismatched: bool = False
    layer_names: Sequence[str] = ()

    @classmethod
    def read(cls, limits: LimitChoice, folder: Folder) -> Self:
        """Reads the folder's tables, and fits the verdicts at the tolerance in the settings.

        Raises:
          UserError: If the run has not been analysed, or a table is damaged.
        """
        settings, data, table = limits.problem.settings, folder.summary(), folder.results()
        training, modes, first_steps = map(folder.table, ("widths", "modes", "first_steps"))
        members, tolerance = settings.finite.members, settings.report.tolerance
        if (forecasts := folder.table("forecast")) is not None:
            forecasts = forecast.with_widths(forecasts, tolerance * data.target_rms)
        regime, advice = folder.table("regimes"), Advice.from_setup(limits.problem.setup)
        if regime is None or list(regime) != regimes.COLUMNS:  # An earlier release wrote it.
            regime = regimes.table(table, first_steps, training, members, advice)

        ensembles = set(table.ensemble)
        present = [limit for limit in limits.chosen if {limit.name, limit.counterpart} & ensembles]
        # The words for the kernel regime are true in any regime, so one such variance decides.
        shown = regimes.KERNEL if regimes.KERNEL in set(regime.regime) else regimes.FEATURES
        present = [limit.in_regime(shown) for limit in present]
        run, notes = _describe(limits, present, data), folder.notes()
        sources, limit_errors = _gap_sources(present), folder.table("limit_errors")
        sources = sources._replace(
            unpaired=sources.solved and limits.problem.setup.lacks_start,
            mismatched=config_agreement.has_failed(notes) and not sources.fitted,
            i_zx_cap=run.i_zx_cap,
        )
        verdicts = convergence.verdicts(
            table, members, tolerance, data.target_rms, regime, sources, limit_errors, advice
        )
        if limits.problem.rate_by_member and not limits.why_no_twins and training is not None:
            verdicts["verdict"] += (
                " Each width has its own learning rate. To compare them at one, set "
                f"finite.learning_rate={training.learning_rate.min():.3g} in a new folder."
            )
        tables = (table, training, modes, first_steps, forecasts, regime, verdicts)
        details = (folder.table("scaling"), sources.mismatched, folder.layer_names())
        return cls(run, data, *tables, notes, folder.header(), *details)

    @functools.cached_property
    def final_verdicts(self) -> dict[float, summary.FinalVerdicts]:
        """The verdicts that sum up the run, by weight variance, or under 0 if it has none."""
        column, fitted = self.run.eval_times.column, self.run.has_fitted_limit
        return summary.final_verdicts(self.table, self.verdicts, column, fitted)

    @functools.cached_property
    def growth_per_doubling(self) -> dict[float, dict[Key, Estimate]]:
        """The estimators that grow without end, with the nats that each doubling of width adds.

        They are `i_zx_lower`, and `gibbs_i_xt` of any layer, at the time of `final_verdicts` and
        under the same weight variances.
        """
        approached = [limit.name for limit in self.run.limits if limit.approached]
        table = self.table[self.table.ensemble.isin(["trained", *approached])]
        variances, column = table.weight_variance.fillna(0), self.run.eval_times.column
        rich = self.regimes[self.regimes.regime == regimes.FEATURES].weight_variance.fillna(0)
        growth = {}
        for variance, final in self.final_verdicts.items():
            agree = bool(self.run.settings.model.center) or variance in set(rich)
            at_variance = table[variances == variance]
            growth[variance] = summary.endless_growth(at_variance, column, final.time, agree)
        return growth

    @functools.cached_property
    def summary_table(self) -> pd.DataFrame:
        """`summary.csv`: the widest networks beside their limit, as `first_screen` describes."""
        run, variances = self.run, self.table.weight_variance.fillna(0)
        trained, out_of_range = (self.table.ensemble == "trained").any(), self.out_of_range
        # The gaps are from the limit under the networks' own steps, so that one is quoted first.
        limits = sorted(run.main_limits, key=lambda limit: not limit.takes_steps)
        return first_screen.table(
            first_screen.SummaryInputs(
                results=self.table[variances == variance],
                out_of_range=out_of_range[variances == variance],
                time_column=run.eval_times.column,
                final=final,
                growth=self.growth_per_doubling[variance],
                limits=[limit.name for limit in limits if limit.approached or not trained],
                gaps_from_same_width=run.gaps_from_same_width,
                why_no_limit=run.why_no_fitted_limit,
                mismatched=self.mismatched,
                i_zx_cap=run.i_zx_cap,
                score="loss" if self.data.context else "accuracy",
            )
            for variance, final in self.final_verdicts.items()
        )

    @functools.cached_property
    def move_exponents(self) -> dict[tuple[float, int, int], Exponent]:
        """The power of width by which the first updates move each layer.

        `summary.move_exponents` describes the keys.
        """
        if self.first_steps is None:
            return {}
        return summary.move_exponents(self.first_steps, self.run.settings.finite.members)

    @property
    def out_of_range(self) -> pd.Series:
        """Whether each row of `table` is a corrected value that its quantity cannot take."""
        return rows.out_of_range(self.table, self.data.test_predictions, len(self.data.classes))

    def write(self, folder: Folder) -> None:
        """Saves the tables that depend on the tolerance, and the regime."""
        if self.forecast is not None:
            folder.write_table("forecast", self.forecast)
        folder.write_table("regimes", self.regimes)
        folder.write_table("convergence", self.verdicts[convergence.COLUMNS])
        folder.write_table("summary", self.summary_table)


def _reference(present: list[Limit]) -> Limit | None:
    """The limit that the table's gaps were taken from."""
    return next((limit for limit in present if limit.wording), None)


def _gap_sources(present: list[Limit]) -> convergence.GapSources:
    reference = _reference(present)
    comparable = sorted((limit for limit in present if limit.wording), key=lambda x: x.role)
    flows = (limit for limit in present if isinstance(limit, GradientFlow))
    return convergence.GapSources(
        scales=tuple(limit.name for limit in comparable),
        fitted=next((limit.name for limit in present if limit.fitted), None),
        flow=next((limit.name for limit in flows if limit.role == Role.APPROACHED), None),
        same_width=reference is not None and reference.role == Role.SAME_WIDTH,
        solved=reference is not None and reference.role == Role.APPROACHED and not reference.fitted,
    )


def _describe(limits: LimitChoice, present: list[Limit], data: DataSummary) -> RunDescription:
    setup, reference = limits.problem.setup, _reference(present)
    unpaired = TWINS if limits.includes(GradientFlow) else Wording("Networks of several widths")
    lines = (
        LimitLine(x.name, x.label, x.caption, x.role, x.fitted, x.takes_steps) for x in present
    )
    return RunDescription(
        settings=limits.problem.settings,
        model=setup.model.description,
        eval_times=setup.eval_times,
        units=setup.recipe.objective.units,
        sparse_path=setup.sparse_path,
        recorded=setup.recorded,
        rescaled=not setup.recorded and (setup.model.rich or setup.exponents is not None),
        ensemble_sizes=setup.ensemble_sizes,
        limits=tuple(sorted(lines, key=lambda line: line.role)),
        reference=reference.role if reference else None,
        wording=(reference and reference.wording) or unpaired,
        fitted_limit=next((limit for limit in present if limit.fitted), None),
        i_zx_cap=math.log(i_zx_points(setup.recipe.objective, data.test_predictions)),
    )

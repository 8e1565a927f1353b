"""Puts the runs of a sweep in one unit.

A run that standardises its targets reports losses and distances in standard deviations of its own
training set. Those differ from run to run, so a sweep converts them back to the targets' units.
"""

import dataclasses
import functools
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.store.data_summary import DataSummary

_TARGET_UNITS = "target units"
# These rest on a noise of variance 1, or on a prior of a fixed size, so no factor converts them.
_UNCONVERTIBLE = ["marginal_log_likelihood", "log_evidence", "i_zy_lower", "i_zx_observed"]
_UNCONVERTIBLE += ["param_distance_sq"]


class Unit(NamedTuple):
    """A unit of the sweep's tables. A run's value times `factor` is in the unit called `name`."""

    name: str
    factor: float = 1.0


@dataclasses.dataclass(frozen=True)
class SweepUnits:
    """The units that a sweep's runs share.

    Attributes:
      data: A summary of each run's data.
    """

    data: list[DataSummary]

    def convert(self, run_unit: str, run_data: DataSummary) -> Unit:
        """Returns the sweep's unit for one of a run's quantities, and the factor that leads to it.

        Args:
          run_unit: The quantity's unit as `QUANTITIES` spells it, such as `target units²`.
          run_data: The run's entry in `data`.
        """
        if _TARGET_UNITS not in run_unit:
            return Unit(run_unit)
        name, factor = self._target_unit(run_data)
        power = 2 if f"{_TARGET_UNITS}²" in run_unit else 1
        return Unit(run_unit.replace(_TARGET_UNITS, name), factor**power)

    def conversion_note(self) -> str:
        """Returns two sentences on what was converted, or an empty string if nothing was."""
        names = {"".join(run.targets): None for run in self.data if len(run.target_deviation) == 1}
        if not names:
            return ""
        target = f"“{'” or “'.join(names)}”" if all(names) else "the target"
        return (
            f"Losses and distances are in the original units of {target}. Each run's own page has "
            "them in standard deviations of its training targets."
        )

    def unconverted_note(self, quantities: Container[str]) -> str:
        """Returns a sentence on those `quantities` that keep each run's scale, if any do."""
        names = [name for name in _UNCONVERTIBLE if name in quantities]
        if not names or len({tuple(run.target_deviation) for run in self.data}) < 2:
            return ""
        return (
            f"No factor converts {', '.join(names)}: these stay those of each run's standardised "
            "targets."
        )

    def warnings(self) -> list[str]:
        """Returns a warning for each set of several targets whose scales differ between runs."""
        target_sets = {tuple(run.targets) for run in self.data if len(run.target_deviation) > 1}
        return [
            "Losses and distances could not be put in one unit. Each run standardises "
            f"its {len(targets)} targets by its own training set, those deviations differ "
            f"by up to {100 * spread:.2g}% between runs, and a loss adds the targets up. "
            "Their unit is marked “own target SD”. To compare them exactly, scale the data "
            "yourself and set data.standardize=False, or take one data.target at a time."
            for targets in sorted(target_sets)
            if (spread := self._deviation_spread(list(targets)))
        ]

    def _target_unit(self, run: DataSummary) -> Unit:
        if len(run.target_deviation) > 1:  # A loss adds them up, so no one factor undoes them all.
            return Unit("own target SD" if self._deviation_spread(run.targets) else "target SD")
        named = len(run.targets) == 1 and not run.classes and self._targets_differ
        return Unit(f"“{run.targets[0]}” units" if named else _TARGET_UNITS, *run.target_deviation)

    @functools.cached_property
    def _targets_differ(self) -> bool:
        return len({tuple(run.targets) for run in self.data}) > 1

    def _deviation_spread(self, targets: list[str]) -> float:
        """Returns the largest share by which a target's deviation differs between two runs."""
        runs = (run for run in self.data if run.targets == targets and run.target_deviation)
        deviations = np.array([run.target_deviation for run in runs])
        spread = float((deviations.max(0) / deviations.min(0)).max() - 1)
        return spread if spread > 1e-9 else 0.0

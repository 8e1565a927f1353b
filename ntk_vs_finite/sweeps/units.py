"""One unit for all runs. A run's own follows the deviation of its training targets."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.scoring.quantities import QUANTITIES
from ntk_vs_finite.store.folder import DataSummary
from ntk_vs_finite.training.objectives import Objective

_TARGET = "target units"
# These rest on a noise of variance 1, or on a prior of a fixed size, so no factor converts them.
_BOUND_TO_SCALE = ("marginal_log_likelihood", "log_evidence", "i_zy_lower", "param_distance_sq")


class Unit(NamedTuple):
    """A run's figure times `factor` is in the unit of that `name`."""

    name: str
    factor: float = 1.0


@dataclasses.dataclass(frozen=True)
class Units:
    """For the runs on `data`."""

    data: list[DataSummary]

    def of(self, quantity: str, objective: Objective, own: DataSummary) -> Unit:
        unit = objective.units.get(quantity, QUANTITIES[quantity].unit)
        if _TARGET not in unit:
            return Unit(unit)
        name, factor = self._of_targets(own)
        return Unit(unit.replace(_TARGET, name), factor ** (2 if f"{_TARGET}²" in unit else 1))

    def _of_targets(self, own: DataSummary) -> Unit:
        """A loss adds up its targets, so one factor cannot undo the scales of several."""
        if len(own.target_deviation) > 1:
            return Unit("own target SD" if self._spread(own.targets) else "target SD")
        named = len(own.targets) == 1 and not own.classes and self._several_targets
        return Unit(f"“{own.targets[0]}” units" if named else _TARGET, *own.target_deviation)

    @functools.cached_property
    def _several_targets(self) -> bool:
        return len({tuple(own.targets) for own in self.data}) > 1

    def _spread(self, targets: list[str]) -> float:
        """By what share those targets' deviations differ between runs, at the most."""
        each = [own.target_deviation for own in self.data if own.targets == targets]
        deviations = np.array([found for found in each if found])
        spread = float((deviations.max(0) / deviations.min(0)).max() - 1)
        return spread if spread > 1e-9 else 0.0

    def statement(self) -> str:
        """What was converted, if anything was."""
        names = {"".join(own.targets): None for own in self.data if len(own.target_deviation) == 1}
        if not names:
            return ""
        whose = f"“{'” or “'.join(names)}”" if all(names) else "the target"
        return (
            f"Losses and distances are in the original units of {whose}. Each run's own page has "
            "them in standard deviations of its training targets."
        )

    def warnings(self) -> Iterator[str]:
        scaled = {tuple(own.targets) for own in self.data if len(own.target_deviation) > 1}
        for targets in sorted(scaled):
            if spread := self._spread(list(targets)):
                yield (
                    "Losses and distances could not be put in one unit. Each run standardises "
                    f"its {len(targets)} targets by its own training set, those deviations differ "
                    f"by up to {100 * spread:.2g}% between runs, and a loss adds the targets up. "
                    "Their unit is marked “own target SD”. To compare them exactly, scale the data "
                    "yourself and set data.standardize=False, or take one data.target at a time."
                )

    def left_alone(self, present: set[str]) -> str:
        """What depends on each run's scale, and cannot be converted."""
        names = [name for name in _BOUND_TO_SCALE if name in present]
        if not names or len({tuple(own.target_deviation) for own in self.data}) < 2:
            return ""
        return (
            f"No factor converts {', '.join(names)}: these stay those of each run's standardised "
            "targets."
        )

"""One run of a sweep, as the sweep's tables read it."""

import dataclasses
import functools

from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.sweeps.combinations import Combination
from ntk_vs_finite.limits import LimitChoice
from ntk_vs_finite.scoring.quantities import QUANTITIES
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    """A run of a sweep that has gone through the command's stages. Its files are read on demand.

    Attributes:
      combination: Its values of the swept keys.
      folder: Its folder.
      limits: The limits that were chosen for it.
    """

    combination: Combination
    folder: Folder
    limits: LimitChoice

    @functools.cached_property
    def data(self) -> DataSummary:
        """A summary of its data."""
        return self.folder.summary()

    @functools.cached_property
    def conclusions(self) -> Conclusions:
        """Its tables and verdicts. A run that has only been trained or forecast has none."""
        return Conclusions.read(self.limits, self.folder)

    def unit(self, quantity: str) -> str:
        """Returns the quantity's unit under this run's objective."""
        objective = self.limits.problem.setup.recipe.objective
        return objective.units.get(quantity, QUANTITIES[quantity].unit)

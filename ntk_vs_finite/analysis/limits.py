"""The limits of a run at one weight variance. Each is solved once, when it is first asked for."""

import dataclasses
import functools

from ntk_vs_finite import values
from ntk_vs_finite.analysis import quantities
from ntk_vs_finite.analysis.quantities import Estimates, Key
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.infinite.limit import FlowLimit, Limit, Moments
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.store.kept import NOWHERE, Shelf
from ntk_vs_finite.study import Study


@dataclasses.dataclass(frozen=True)
class Limits:
    """`data` is in canonical order. A `width` matters only where the kernels grow with it.

    Costly work is kept on the `shelf`. What the reader should know is added to `notes`.
    """

    study: Study
    data: Dataset
    weight_variance: float
    shelf: Shelf = NOWHERE
    notes: list[str] = dataclasses.field(default_factory=list)
    _stepped: dict[object, Limit] = dataclasses.field(default_factory=dict, init=False)
    _gibbs: dict[values.Width, Estimates] = dataclasses.field(default_factory=dict, init=False)

    @property
    def model(self) -> Layered:
        if (model := self.study.model.analytic) is None:
            raise UserError(f"This run has no kernel: {self.study.model.why_no_kernel}.")
        model.check_code()
        return model

    def network(self, width: values.Width = 1) -> InfiniteNetwork:
        return InfiniteNetwork.of(self.model, self.weight_variance, width, self.shelf)

    @functools.cached_property
    def solver(self) -> solvers.Solver:
        return solvers.for_analysis(self.study.settings, self.model, self.data, self.notes)

    @property
    def why_no_twins(self) -> str | None:
        """Why the networks have no twins. It follows from the settings, never from the machine."""
        return self.study.why_no_twins

    @functools.cached_property
    def closed_form(self) -> FlowLimit:
        return self.solver.under_flow(self.network(), self.study.recipe)

    def under_steps(self, width: values.Width, rate: float) -> Limit:
        network, recipe = self.network(width), self.study.recipe.at(rate)
        if self.study.closed_form and not solvers.takes_steps(recipe):
            return self.closed_form
        if (network, recipe) not in self._stepped:
            self._stepped.clear()  # Each holds its kernels.
            self._stepped[network, recipe] = self.solver.under_steps(network, recipe)
        return self._stepped[network, recipe]

    def posterior(self, width: values.Width = 1) -> Moments | None:
        """The Bayesian network's, with the ridge as the variance of the noise. None with a note."""
        return self.solver.posterior(self.network(width), self.study.recipe.ridge)

    def constants(self, limit: Limit, width: values.Width = 1) -> Estimates:
        """What never moves at infinite width."""
        found = dict(self._gibbs_layers(width if self.model.parameterization.nngp_by_width else 1))
        if self.study.recipe.objective.quadratic:
            found[Key("fisher_trace")] = Estimate(limit.fisher_trace)
        return found

    def _gibbs_layers(self, width: values.Width) -> Estimates:
        if width not in self._gibbs:
            layers = self.solver.gibbs(self.network(width))
            found: Estimates = {}
            for layer, information in enumerate(layers, start=1):
                found |= quantities.gibbs_layer(layer, information, bool(self.data.classes))
            self._gibbs[width] = found
        return self._gibbs[width]

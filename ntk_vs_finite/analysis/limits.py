"""The limits of a run at one weight variance. Each is solved once, when it is first asked for."""

import dataclasses
import functools

from ntk_vs_finite.analysis import quantities
from ntk_vs_finite.analysis.quantities import Estimates, Key
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import neurons
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.infinite.limit import FlowLimit
from ntk_vs_finite.infinite.spectral import Spectral
from ntk_vs_finite.study import Study


@dataclasses.dataclass(frozen=True)
class Limits:
    """`data` is in canonical order."""

    study: Study
    data: Dataset
    weight_variance: float

    @functools.cached_property
    def network(self) -> InfiniteNetwork:
        model = self.study.model.analytic
        assert model is not None
        model.check_code()
        return InfiniteNetwork(model, self.weight_variance)

    @functools.cached_property
    def closed_form(self) -> FlowLimit:
        return Spectral(self.network, self.data, self.study.recipe, self.study.settings.seed)

    @functools.cached_property
    def constants(self) -> Estimates:
        """What never moves at infinite width."""
        found: Estimates = {}
        layers = neurons.of_layers(self.network, self.data, self.study.settings.seed)
        for layer, information in enumerate(layers, start=1):
            found |= quantities.gibbs_layer(layer, information, bool(self.data.classes))
        return found | {Key("fisher_trace"): Estimate(self.closed_form.fisher_trace)}

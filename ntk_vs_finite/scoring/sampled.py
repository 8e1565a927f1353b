"""The errors of a limit whose variances come from draws, and the bias that their noise brings."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators import estimate, mixture
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.outputs import GaussianOutputs
from ntk_vs_finite.scoring.quantities import Estimates

POINTS = 2048  # Of each split. How a replicate changes a mean over points is seen on so many.


@dataclasses.dataclass(frozen=True)
class _Thinned(GaussianOutputs):
    """On some of the points. I(Z;X|D) still tells each of those from the `whole` test set."""

    whole: Gaussian

    @functools.cached_property
    def _i_zx(self) -> tuple[Estimate, Estimate]:
        return mixture.i_zx(self.whole, self.seed, POINTS)


def with_errors(
    scored: Estimates, outputs: GaussianOutputs, replicates: Mapping[str, np.ndarray] | None
) -> Estimates:
    """What `outputs` has `scored`, as for infinitely many draws. `Moments` has `replicates`."""
    if replicates is None:
        return scored
    rows = {split: evenly_spaced(len(outputs.data.split(split)), POINTS) for split in SPLITS}
    train, test = (outputs.data.split(split).take(rows[split]) for split in SPLITS)
    data = dataclasses.replace(outputs.data, train=train, test=test)

    def thinned(z: Gaussian, split: str) -> Gaussian:
        return Gaussian(z.mean[rows[split]], z.variance[rows[split]])

    def score(variances: Mapping[str, np.ndarray]) -> Estimates:
        z = {split: outputs.z[split]._replace(variance=variances[split]) for split in SPLITS}
        few, untrained = {s: thinned(z[s], s) for s in SPLITS}, thinned(outputs.untrained, "test")
        return quantities.score(_Thinned(data, outputs.seed, few, untrained, z["test"]))

    base, groups = score({s: outputs.z[s].variance for s in SPLITS}), len(replicates["test"])
    others = [score({split: replicates[split][g] for split in SPLITS}) for g in range(groups)]
    found = {}
    for key, whole in scored.items():
        changes = [other[key].value - base[key].value for other in others]
        shift = estimate.from_sample(Estimate(0.0), changes, groups, debias=True)
        found[key] = Estimate(whole.value + shift.value, draws=np.hypot(whole.draws, shift.draws))
    return found

"""Finds the errors of scored quantities by scoring again on parts of the sample: the jackknife.

A member is one network of a finite ensemble, and a draw is one random sample of an infinite one.
Each replicate of the jackknife leaves out one group of them.
"""

import dataclasses
import functools
from collections.abc import Callable, Container, Mapping

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators import estimate, mixture
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.outputs import GaussianOutputs
from ntk_vs_finite.scoring.quantities import Estimates

# Selects some of an ensemble's networks along the first axis of an array.
MemberSubset = np.ndarray | slice
# Scores the networks that are selected.
SubsetScore = Callable[[MemberSubset], Estimates]

ALL = slice(None)

# The replicates of sampled variances are scored on at most this many points of each split.
_REPLICATE_POINTS = 2048


def jackknife_members(score: SubsetScore, members: int, debiased: Container[str] = ()) -> Estimates:
    """Scores a finite ensemble, with errors from leaving out each group of members in turn.

    Args:
      score: Scores any subset of the members.
      members: The size of the ensemble.
      debiased: The quantities from which the bias of a small ensemble is also removed.
    """
    if members < estimate.MIN_MEMBERS:
        return {k: dataclasses.replace(v, error_unknown=True) for k, v in score(ALL).items()}
    replicates, estimates = [score(subset) for subset in estimate.leave_out(members)], {}
    for key, whole in score(ALL).items():
        jackknife = estimate.debiased_jackknife if key.quantity in debiased else estimate.jackknife
        estimates[key] = jackknife(whole, [r[key].value for r in replicates], members)
    return estimates


def jackknife_draws(score: SubsetScore, draws: int, debiased: Container[str]) -> Estimates:
    """Scores an infinite ensemble from a sample of its networks.

    It takes the same arguments as `jackknife_members`. The errors count as sampling errors, which
    do not cancel against those of the real networks.
    """
    replicates = [score(subset) for subset in estimate.leave_out(draws)]
    return {
        key: estimate.from_sample(
            whole, [r[key].value for r in replicates], draws, key.quantity in debiased
        )
        for key, whole in score(ALL).items()
    }


@dataclasses.dataclass(frozen=True)
class _ThinnedOutputs(GaussianOutputs):
    """The outputs on a subset of the points. I(Z;X|D) still uses the `whole_test` set's mixture."""

    whole_test: Gaussian

    @functools.cached_property
    def _i_zx(self) -> tuple[Estimate, Estimate]:
        return mixture.i_zx(self.whole_test, self.seed, _REPLICATE_POINTS)

    @property
    def _i_zx_observed(self) -> Estimate:
        return mixture.i_zx_observed(self.whole_test, self.seed, _REPLICATE_POINTS)


def jackknife_variances(
    scored: Estimates, outputs: GaussianOutputs, replicates: Mapping[str, np.ndarray]
) -> Estimates:
    """Adds the errors, and removes the bias, that come from a limit's sampled variances.

    Args:
      scored: The quantities of `outputs`.
      outputs: A limit whose variances were estimated from random draws.
      replicates: For each split, `(groups, points)` variances with one group of draws left out.
    """
    rows = {s: evenly_spaced(len(outputs.data.split(s)), _REPLICATE_POINTS) for s in SPLITS}
    train, test = (outputs.data.split(split).take(rows[split]) for split in SPLITS)
    data = dataclasses.replace(outputs.data, train=train, test=test)

    def thinned(z: Gaussian, split: str) -> Gaussian:
        return Gaussian(z.mean[rows[split]], z.variance[rows[split]])

    def score(variances: Mapping[str, np.ndarray]) -> Estimates:
        z = {split: outputs.z[split]._replace(variance=variances[split]) for split in SPLITS}
        few, untrained = {s: thinned(z[s], s) for s in SPLITS}, thinned(outputs.untrained, "test")
        return quantities.score(_ThinnedOutputs(data, outputs.seed, few, untrained, z["test"]))

    base, groups = score({s: outputs.z[s].variance for s in SPLITS}), len(replicates["test"])
    others = [score({split: replicates[split][g] for split in SPLITS}) for g in range(groups)]
    corrected = {}
    for key, whole in scored.items():
        changes = [other[key].value - base[key].value for other in others]
        shift = estimate.from_sample(Estimate(0.0), changes, groups, debias=True)
        error = np.hypot(whole.draws, shift.draws)
        corrected[key] = Estimate(whole.value + shift.value, draws=error)
    return corrected

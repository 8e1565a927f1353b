"""The Gibbs information of an infinitely wide layer, from the pooled neurons of several networks.

The Gibbs information is the mutual information of the input X, or of the label Y, with a neuron T
that is chosen by the softmax of the layer's activations `t(x)`.

In one network it converges slowly with width, since the softmax runs over few neurons. The neurons
of several networks are draws from nearly one distribution, so together they make a wider layer. A
choice from that layer is a choice of a network `m`, and then of one of its neurons `n`:

    P(m, n | x) = P(m | x) · softmax(t_m(x))_n,        P(m | x) ∝ Σ_n exp t_m(x)_n

So each network need only give the sum on the right, and its own joint distribution of neurons and
inputs, or a sample of neurons from that.
"""

import dataclasses
import functools
from typing import Generic, NamedTuple, Self

import numpy as np
from scipy import special

from ntk_vs_finite.estimators import estimate, gibbs
from ntk_vs_finite.estimators.array import Array
from ntk_vs_finite.estimators.estimate import Estimate

# A stored measurement describes each layer by this many neurons, on at most this many points.
SAMPLE_NEURONS, SAMPLE_POINTS = 32, 128

_PARTITIONS = 8  # The networks are divided into pools of each size in this many random ways.
# Where a layer has a limit, the later doublings of its pool add about half as much, or less.
_ENDLESS_RATIO = 0.75
_NEGLIGIBLE_GROWTH = 0.03  # In nats for each doubling.


class LayerSummary(NamedTuple, Generic[Array]):
    """What pooling needs to know of one network's layer.

    Attributes:
      log_partition: `(points,)`, the log of the mean of `exp t` over all its neurons.
      joint: `(neurons, points)`, the probability of each neuron and point, up to a constant.
    """

    log_partition: Array
    joint: Array


def summarize(activations: Array, neurons: int | None = None) -> LayerSummary[Array]:
    """Describes one network's layer, in JAX or in NumPy.

    Args:
      activations: `(points, ...)`. Each entry of a row is one neuron.
      neurons: If given, only this many neurons are kept. They are a systematic sample in
        proportion to how often each is chosen, so the rare and very active ones are not missed.
    """
    xp, t = activations.__array_namespace__(), activations.reshape(len(activations), -1)
    log_q = gibbs.log_shares(t, axis=1)
    log_partition, joint = t.max(1) - log_q.max(1), xp.exp(log_q).T
    if neurons is not None:
        cumulative = xp.cumsum(joint.sum(1))
        quantiles = (xp.arange(neurons) + 0.5) / neurons * cumulative[-1]
        joint = joint[(cumulative < quantiles[:, None]).sum(1)]
        joint = joint / joint.mean(1, keepdims=True)
    return LayerSummary(log_partition, joint)


@dataclasses.dataclass(frozen=True)
class NeuronPool:
    """One layer of several networks that have the same width, on the same points.

    Attributes:
      log_partitions: `(networks, points)`, as in `LayerSummary`.
      joints: `(networks, neurons, points)`, as in `LayerSummary`.
      classes: `(points, classes)`, one-hot.
    """

    log_partitions: np.ndarray
    joints: np.ndarray
    classes: np.ndarray

    @classmethod
    def from_activations(
        cls, activations: np.ndarray, classes: np.ndarray, neurons: int | None = None
    ) -> Self:
        """Pools `(networks, points, ...)` activations. `neurons` is as in `summarize`."""
        summaries = (summarize(t.astype(np.float64), neurons) for t in activations)
        log_partitions, joints = map(np.stack, zip(*summaries, strict=True))
        return cls(log_partitions, joints, classes)

    def information(self) -> tuple[Estimate, Estimate]:
        """Estimates I(X;T) and I(Y;T) in nats, for a pool of infinitely many such networks.

        A jackknife over the networks gives the errors, and removes the bias of a finite pool.
        """
        networks = len(self.joints)
        replicates = np.transpose([self._pooled(subset) for subset in estimate.leave_out(networks)])
        i_xt, i_yt = (
            estimate.debiased_jackknife(Estimate(float(whole)), column, networks)
            for whole, column in zip(self._pooled(np.arange(networks)), replicates, strict=True)
        )
        return i_xt, i_yt

    def information_alone(self) -> tuple[Estimate, Estimate]:
        """Returns I(X;T) and I(Y;T) of each network by itself, averaged over the networks."""
        alone = np.transpose([self._pooled(np.array([m])) for m in range(len(self.joints))])
        return estimate.from_members(alone[0]), estimate.from_members(alone[1])

    def endless_growth(self) -> Estimate | None:
        """Tests whether I(X;T) keeps rising as more neurons are pooled, so that it has no limit.

        That happens where `exp t` has no finite mean, as in a gated layer. The test compares what a
        doubling of the pool adds among the smaller pools and among the larger ones.

        Returns:
          The nats that each doubling adds among the larger pools, with a rough error, if that is
          neither negligible nor dying away. Otherwise None.
        """
        networks, rng = len(self.joints), np.random.default_rng(0)
        middle = max(2, round(networks**0.5))
        orders = [rng.permutation(networks) for _ in range(_PARTITIONS)]
        pools = np.concatenate([o[: networks - networks % middle] for o in orders])
        in_between = np.mean([self._pooled(pool)[0] for pool in pools.reshape(-1, middle)])
        information = [self.information_alone()[0].value, in_between, self._pooled(orders[0])[0]]
        doublings = np.log2([middle, networks / middle])
        early, late = np.diff(information) / doublings
        # I(X;T) cannot pass log(points), so each rise is judged as a share of what room is left.
        room = np.log(len(self.classes)) - np.array(information)
        dies_away = late * room[:2].sum() < _ENDLESS_RATIO * early * room[1:].sum()
        if dies_away or late < _NEGLIGIBLE_GROWTH:
            return None
        return Estimate(float(late), draws=float(abs(late - early)))

    @functools.cached_property
    def _joint_log_joint(self) -> np.ndarray:
        return special.xlogy(self.joints, self.joints)

    def _pooled(self, networks: np.ndarray) -> np.ndarray:
        """Returns I(X;T) and I(Y;T) of the layer that is made of the selected networks."""
        shares = special.softmax(self.log_partitions[networks], axis=0)[..., None]
        joints = self.joints[networks]
        mass = joints @ (shares * self.classes)
        q_log_q = self._joint_log_joint[networks] @ shares + joints @ special.xlogy(shares, shares)
        sums = gibbs.Tally(mass.reshape(-1, mass.shape[-1]).T, q_log_q.ravel())
        return np.array(gibbs.information(sums, self.classes.sum(0)))

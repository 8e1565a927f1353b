"""Extrapolates the measurements of finite ensembles to infinite width.

Smooth averages over the members approach their limit as `a + b/width`, in the kernel regime and
under feature learning alike. This module says which quantities follow that law in each regime, and
applies it to them and to the outputs.

A member is one network of an ensemble. Data in canonical order is sorted by `Dataset.canonical`, so
that the order of a file's rows does not matter.
"""

import collections
import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import decoders, estimate, gaussian, pooled_gibbs
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.scoring import quantities, resampling
from ntk_vs_finite.scoring.quantities import QUANTITIES, Estimates, Key
from ntk_vs_finite.scoring.resampling import MemberSubset
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective
from ntk_vs_finite.width_fits import expansion, trends
from ntk_vs_finite.width_fits.series import WidthSeries

MIN_WIDTHS = 4

# These are smooth functions of the outputs or of the layers, so their averages follow the law.
_SMOOTH = (
    "loss",
    "ensemble_loss",
    "marginal_log_likelihood",
    "i_zx_observed",
    "i_zy_lower",
    "i_zy_fitted",
    "path_length",
    "param_distance_sq",
    "fisher_trace",
    "output_move",
    "kernel_alignment",
)
_DRIFTS = ("feature_drift", "learned_drift")
# These count points. They are smooth only on average over members that keep their spread.
_ACCURACIES = ("accuracy", "ensemble_accuracy")
_COUNTS = (*_ACCURACIES, "gen_gap", "i_y_yhat", "i_xbar_yhat")
# These are sums over the parameters, so they may grow with their number while the outputs converge.
_PARAMETER_SUMS = ("param_distance_sq", "fisher_trace")

_SPREAD = "wider members agree ever more closely, so it grows without end"
_NOT_POOLED = "it keeps rising with the number of neurons, or too few of them were kept to pool"
_NO_LAW = "it is not known to follow a + b/width"
NOT_APPROACHED = "it is not seen to approach a possible value as a + b/width"

_ROUNDING = 1e-9


def follows_law(quantity: str, kernel_regime: bool) -> bool:
    """Whether a quantity's limit, where it has one, is the `a` of its own `a + b/width`."""
    if kernel_regime:
        return quantity in (*_SMOOTH, *_COUNTS, *quantities.NEED_VARIANCE)
    return quantity in (*_SMOOTH, *_DRIFTS)


@dataclasses.dataclass(frozen=True)
class Extrapolator:
    """Applies `a + b/width` to the quantities that follow it in one run.

    Attributes:
      kernel_regime: Whether the networks are in the kernel regime, and do not learn features.
      members_agree: Whether all members become one network at infinite width.
      weight_decay: Whether training shrinks the parameters.
    """

    kernel_regime: bool
    members_agree: bool
    weight_decay: bool = False

    @property
    def note(self) -> str:
        """Tells the reader of the table what this limit leaves out."""
        if self.members_agree:
            return (
                "The information that the output carries about the input, I(Z;X|D), has no limit "
                "here: wider members agree ever more closely, so it grows without end. Any other "
                "quantity that does not level off with width gets no limit either."
            )
        return (
            "These members differ from one another at any width, so the extrapolated limit gives "
            "averages over them, but no outputs for a single member to approach. A quantity that "
            "does not level off with width gets no limit."
        )

    def why_not(self, quantity: str) -> str | None:
        """Returns why this run's limit lacks the quantity, if a cause is known beforehand."""
        if quantity in quantities.NEED_VARIANCE and self.members_agree:
            return _SPREAD
        if quantity in ("gibbs_i_xt", "gibbs_i_yt", "gibbs_i_xbar_t"):
            return _NOT_POOLED
        if self.kernel_regime:
            if quantity in _DRIFTS:
                return "what the layers learn falls as width^−½, and not as 1/width"
            if quantity == "param_distance_sq" and self.weight_decay:
                return "weight decay moves every parameter, so it grows without end"
        elif quantity in (*_ACCURACIES, *quantities.DISTANCES):
            return None  # They are taken from the extrapolated outputs.
        return None if follows_law(quantity, self.kernel_regime) else _NO_LAW

    def averages(self, trained: Mapping[int, Estimates], members: int) -> Estimates:
        """Extrapolates each quantity that follows the law and was measured at every width.

        A quantity is left out if it is seen to change without end. So is a value outside its
        quantity's range, such as a late training loss below 0, since that refutes the law.

        Args:
          trained: The real networks' quantities at one time, by width.
          members: The size of each ensemble.
        """
        limits = {}
        for key in next(iter(trained.values()), ()):
            name = key.quantity
            if self.why_not(name) or not follows_law(name, self.kernel_regime):
                continue
            by_width = {w: by_key.get(key, estimate.UNDEFINED) for w, by_key in trained.items()}
            series = WidthSeries.from_estimates(by_width, members)
            if not (np.isfinite(series.values).all() and _approaches_a_limit(name, series)):
                continue
            limit = expansion.fit(series, self.kernel_regime).limit
            # An estimate of information that is near zero may be negative, as the networks' own is.
            slack = 3 * limit.stderr if name.startswith(("i_zx", "i_zd")) else _ROUNDING
            if QUANTITIES[name].allows(limit.value, slack):
                limits[key] = limit
        return limits

    def moments(self, outputs: Mapping[int, np.ndarray]) -> Gaussian:
        """Returns the limit's mean and variance, from `(members, points, k)` outputs by width.

        The variance at one point is noisy. Where it would come out negative, it is 0.
        """
        weights = expansion.limit_weights(list(outputs), self.kernel_regime)
        means, variances, _ = zip(*map(gaussian.from_members, outputs.values()), strict=True)
        mean, variance = np.tensordot(weights, means, 1), np.tensordot(weights, variances, 1)
        if self.members_agree:
            return Gaussian(mean, np.zeros(len(mean)))
        return Gaussian(mean, np.maximum(variance, 0))


def _approaches_a_limit(quantity: str, series: WidthSeries) -> bool:
    """Whether nothing suggests that the quantity goes on changing with width.

    One that can grow while the outputs converge gets no benefit of the doubt. For any other, a
    slight misfit is taken for a higher order in 1/width.
    """
    if quantity in _PARAMETER_SUMS:
        return not (expansion.runs_away(series) or trends.fit(series).likely_grows)
    suspect = quantity in quantities.NEED_VARIANCE or expansion.is_rejected(series)
    return not (suspect and expansion.runs_away(series))


def limit_outputs(outputs: Mapping[int, np.ndarray]) -> np.ndarray:
    """Returns the feature-learning limit's `(points, k)` outputs, from each width's members."""
    means = [z.mean(0) for z in outputs.values()]
    return np.tensordot(expansion.limit_weights(list(outputs)), means, 1)


def limit_accuracies(measured: Mapping[int, Measurement], data: Dataset) -> Estimates:
    """Scores the extrapolated outputs as a classifier. Returns nothing for data without classes.

    In the limit all members are one network, so a member's accuracy equals that of their mean.

    Args:
      measured: The real networks' measurement at one step, by width.
      data: The data, in canonical order.
    """

    def score(subset: MemberSubset) -> Estimates:
        accuracies: Estimates = {}
        for split in SPLITS:
            z = limit_outputs({width: now[split][subset] for width, now in measured.items()})
            correct = (decoders.predicted_classes(z) * data.one_hot(data.split(split))).sum(1)
            accuracies |= {Key(n, split): Estimate(float(correct.mean())) for n in _ACCURACIES}
        return accuracies

    if not data.classes:
        return {}
    measured = _equally_large(measured)
    accuracies = resampling.jackknife_members(score, _members(measured))
    return quantities.with_derived(accuracies, len(data.train))


def limit_gibbs(measured: Mapping[int, Measurement], data: Dataset) -> Estimates:
    """Extrapolates each hidden layer's Gibbs information from the members' pooled neurons.

    The neurons are known only on a sample of the points. So the sample says how much pooling adds,
    and that is added to the members' own information on all the points.

    Args:
      measured: The real networks' measurement at one time, by width.
      data: The data, in canonical order.

    Returns:
      Each layer's information or, if that has no limit, its `gibbs_growth`. It is empty unless
      every width has a sample of its neurons, and enough members to pool.
    """
    if _members(measured) < estimate.MIN_MEMBERS:
        return {}
    if not all("neuron_sample" in now and "gibbs" in now for now in measured.values()):
        return {}
    classes = data.one_hot(data.train)[evenly_spaced(len(data.train), pooled_gibbs.SAMPLE_POINTS)]
    limits: Estimates = {}
    for index in range(min(now["log_partition"].shape[1] for now in measured.values())):
        layer, i_xt, i_yt = index + 1, {}, {}
        for width, now in sorted(measured.items()):
            summary = now["log_partition"][:, index], now["neuron_sample"][:, index]
            pool = pooled_gibbs.NeuronPool(*summary, classes)
            unpooled = map(estimate.from_members, now["gibbs"][:, layer].T)
            terms = zip(unpooled, pool.information(), pool.information_alone(), strict=True)
            i_xt[width], i_yt[width] = (exact + (pooled - alone) for exact, pooled, alone in terms)
        if growth := pool.endless_growth():  # The last pool is that of the widest networks.
            limits[Key("gibbs_growth", layer=layer)] = growth
            continue
        information = tuple(
            expansion.fit(WidthSeries.from_estimates(by_width, _members(measured))).limit
            for by_width in (i_xt, i_yt, {w: i_xt[w] - i_yt[w] for w in i_xt})
        )
        limits |= quantities.gibbs_layer(layer, information, bool(data.classes))
    return limits


def distances_from_limit(
    objective: Objective, measured: Mapping[int, Measurement]
) -> dict[int, Estimates]:
    """Returns, by width, the RMS distances of the members' outputs from the extrapolated ones.

    The extrapolated outputs are noisy, and were fitted to these same members. The expected effect
    of both on the squared distance is subtracted.

    Args:
      objective: Says in which coordinates outputs are compared.
      measured: The real networks' measurement at one step, by width.
    """
    weights, measured = expansion.limit_weights(list(measured)), _equally_large(measured)
    coordinates: dict[Key, dict[int, np.ndarray]] = collections.defaultdict(dict)
    for (width, now), split in itertools.product(measured.items(), SPLITS):
        for name, z in objective.comparable(now[split]).items():
            coordinates[Key(name, split)][width] = z

    def mean_squares(subset: MemberSubset) -> Estimates:
        """Scores all widths at once. Each key holds its width in the field for a layer."""
        squares = {}
        for key, by_width in coordinates.items():
            outputs = {width: z[subset] for width, z in by_width.items()}
            limit = limit_outputs(outputs)
            raw = np.array([np.square(z - limit).mean() for z in outputs.values()])
            for width, square in zip(
                outputs, _without_fit_bias(raw, outputs, weights), strict=True
            ):
                squares[key._replace(layer=width)] = Estimate(float(square))
        return squares

    squares = resampling.jackknife_members(mean_squares, _members(measured))
    return {
        width: {key: squares[key._replace(layer=width)].sqrt() for key in coordinates}
        for width in measured
    }


def _without_fit_bias(
    squares: np.ndarray, outputs: Mapping[int, np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """Corrects each width's mean squared distance from a limit that has these weights on them."""
    if all(len(z) > 1 for z in outputs.values()):
        variances = np.array([z.var(0, ddof=1).mean() / len(z) for z in outputs.values()])
        return squares - (weights**2 @ variances - 2 * weights * variances)
    # A single network shows no variance, but only its proportion to 1/width is needed.
    variances = 1 / np.array(list(outputs))
    return squares / (1 - 2 * weights + weights**2 @ variances / variances)


def _members(measured: Mapping[int, Measurement]) -> int:
    """Returns the size of the smallest ensemble."""
    return min(len(now["train"]) for now in measured.values())


def _equally_large(measured: Mapping[int, Measurement]) -> dict[int, Measurement]:
    """Returns the outputs of as many members at each width, so that one jackknife serves all."""
    members = _members(measured)
    return {w: {split: now[split][:members] for split in SPLITS} for w, now in measured.items()}

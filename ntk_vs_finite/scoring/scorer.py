"""Computes the quantities of one ensemble, whether it is finite or infinite, real or twin.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np
from scipy import special

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import decoders, estimate, gaussian, gibbs, mixture
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.scoring import quantities, resampling
from ntk_vs_finite.scoring.outputs import GaussianOutputs
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.scoring.resampling import MemberSubset, SubsetScore
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective
from ntk_vs_finite.training.recipe import Recipe

# A classifier's I(Z;X|D) uses at most this many test points, since its cost grows as their square.
I_ZX_POINTS = 2048

# These are measured for each network, and only need to be averaged.
_PER_NETWORK = ("path_length", "param_distance_sq", "fisher_trace", "sharpness")
# These are smooth functions of the ensemble's moments, so the jackknife can remove their bias.
_I_ZX = ("i_zx_lower", "i_zx_upper", "i_zx_observed")
_SMOOTH = (*_I_ZX, "ensemble_loss", "i_zd_upper", "i_zy_fitted")


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Scores every ensemble of a run with the same estimators.

    Attributes:
      data: The data, in the order of the ensembles' outputs.
      recipe: How the networks are trained. Its objective decides which quantities apply.
      seed: Fixes the draws of the estimators that sample.
    """

    data: Dataset
    recipe: Recipe
    seed: int

    def score_members(
        self, now: Measurement, start: Measurement, constants: Estimates | None = None
    ) -> Estimates:
        """Scores a finite ensemble at one time, with errors from a jackknife over its members.

        Args:
          now: The measurement at that time, with `(members, points, k)` outputs for each split.
          start: The same networks' measurement before training. It is empty if that is unknown.
          constants: Quantities that twins take from their limit, having no layers to measure.
        """
        scores = self._score_outputs(now, start) | _averaged(now, estimate.from_members)
        for layer in range(1, now["gibbs"].shape[1] if "gibbs" in now else 0):
            i_xt, i_yt = map(estimate.from_members, now["gibbs"][:, layer].T)
            information = (i_xt, i_yt, i_xt - i_yt)
            scores |= quantities.gibbs_layer(layer, information, bool(self.data.classes))
        # The Langevin bounds are for a loss in [0, 1], which here is the error rate.
        if "negrea" in now and self.data.classes:
            negrea, haghifam = (estimate.from_members(now[name]) for name in ("negrea", "haghifam"))
            scale = 1 / (len(self.data.train) * math.sqrt(2))
            scores[Key("gen_bound_negrea", "test")] = (negrea * (1 / 8)).sqrt()
            scores[Key("gen_bound_haghifam", "test")] = haghifam.sqrt() * scale
        return self._with_derived(scores | (constants or {}))

    def score_limit(
        self, ensembles: Iterable[Moments | NetworkSample], constants: Estimates
    ) -> Iterator[Estimates]:
        """Yields the quantities of an infinite ensemble at each of several times.

        Args:
          ensembles: The ensemble at each time, as Gaussian moments or as a sample of networks.
          constants: Quantities that never change in this limit. They are added at every time.
        """
        outputs = None
        for ensemble in ensembles:
            if isinstance(ensemble, NetworkSample):
                yield self._with_derived(self._score_sample(ensemble) | constants)
                continue
            if ensemble.outputs is not outputs:  # Times that share their outputs are scored once.
                outputs = ensemble.outputs
                view = GaussianOutputs(self._by_prediction, self.seed, outputs, ensemble.untrained)
                scores = quantities.score(view)
                if ensemble.replicates is not None:
                    scores = resampling.jackknife_variances(scores, view, ensemble.replicates)
            totals = {Key(name): value for name, value in ensemble.totals.items()}
            yield self._with_derived(scores | totals | constants)

    def score_values(self, ensemble: Moments | Measurement, constants: Estimates) -> Estimates:
        """Scores an infinite ensemble or a sample of networks quickly, without any jackknife.

        A sample must hold the networks' initial test outputs as `untrained`.
        """
        if isinstance(ensemble, Moments):
            return next(self.score_limit([ensemble._replace(replicates=None)], constants))
        means = _averaged(ensemble, lambda values: Estimate(float(values.mean())))
        if len(ensemble["train"]) == 1:
            ensemble = _doubled(ensemble)
        scores = self._subset_score(ensemble, {"test": ensemble["untrained"]})(resampling.ALL)
        return self._with_derived(scores | means | constants)

    def output_grads(self, outputs: np.ndarray) -> np.ndarray:
        """Returns `∂loss/∂z` at the `(networks, points, k)` training outputs, in the same shape."""
        objective, data = self.recipe.objective, self._by_prediction
        with on_host():
            return np.asarray(
                _output_grads(objective, outputs, objective.targets(data, data.train))
            )

    def mean_residual(self, outputs: np.ndarray) -> np.ndarray:
        """Returns `−∂loss/∂z` as `(points, k)`, averaged over the networks' training outputs."""
        return -self.output_grads(outputs).mean(0)

    def training_loss(self, outputs: np.ndarray) -> float:
        """Returns the mean loss per point of `(networks, points, k)` training outputs."""
        return float(np.mean(self.training_losses(outputs)))

    def training_losses(self, outputs: np.ndarray) -> np.ndarray:
        """Returns each network's mean loss per point, from `(networks, points, k)` outputs."""
        return self._losses(outputs, "train")

    @functools.cached_property
    def _by_prediction(self) -> Dataset:
        """The data with a row for each prediction, as the stored outputs have."""
        return self.data.by_prediction()

    def _losses(self, outputs: np.ndarray, split: str) -> np.ndarray:
        """Returns each network's mean loss on a split."""
        objective, data = self.recipe.objective, self._by_prediction
        with on_host():
            targets = objective.targets(data, data.split(split))
            return np.asarray(_mean_losses(objective, outputs, targets))

    def _with_derived(self, scores: Estimates) -> Estimates:
        return quantities.with_derived(scores, self.data.train_predictions)

    def _score_outputs(self, now: Measurement, start: Measurement) -> Estimates:
        """Scores a finite ensemble's outputs. Of too few members, only their averages are taken."""
        members, _, outputs = now["train"].shape
        if members < estimate.MIN_MEMBERS:
            each = self._score_each_network(now)
            return quantities.with_gen_gap({k: estimate.from_members(v) for k, v in each.items()})
        debiased = set(_I_ZX)
        # `i_zd_upper` divides by a sample variance. With too few members, the inverse of that has
        # infinite variance, so no bias can be estimated.
        if (members - 2) * outputs > 4:
            debiased.add("i_zd_upper")
        score = self._subset_score(now, start or now)
        scores = resampling.jackknife_members(score, members, debiased)
        # Of these quantities, only that one compares the outputs with the initial ones.
        return {k: v for k, v in scores.items() if start or k.quantity != "i_zd_upper"}

    def _score_sample(self, sample: NetworkSample) -> Estimates:
        """Scores an infinite ensemble from draws of it, or from the single network that it is."""
        now, draws = sample._asdict(), len(sample.train)
        means = _averaged(now, estimate.from_draws)
        if draws == 1:  # A variance needs two networks, and two copies give the right one: zero.
            now = _doubled(now)
            return self._subset_score(now, {"test": now["untrained"]})(resampling.ALL) | means
        score = self._subset_score(now, {"test": sample.untrained})
        return resampling.jackknife_draws(score, draws, _SMOOTH) | means

    def _subset_score(self, now: Measurement, start: Measurement) -> SubsetScore:
        """Returns a function that scores the outputs of any subset of the networks."""
        scale = {split: self._variance_scale(start, split) for split in SPLITS}
        if not self.recipe.objective.quadratic:
            return self._classifier_score(now, scale["test"])

        def score(subset: MemberSubset) -> Estimates:
            z = {split: gaussian.from_members(now[split][subset], scale[split]) for split in SPLITS}
            untrained = gaussian.from_members(start["test"][subset])
            return quantities.score(GaussianOutputs(self._by_prediction, self.seed, z, untrained))

        return score

    def _variance_scale(self, start: Measurement, split: str) -> np.ndarray:
        """Returns a typical variance at each point. A variance far below it is rounding error."""
        data = self._by_prediction
        if self.recipe.center or split not in start:
            return np.full(len(data.split(split)), np.square(data.train.y).mean())
        return start[split].var(0).mean(-1)

    def _classifier_score(self, now: Measurement, variance_scale: np.ndarray) -> SubsetScore:
        """Returns the subset score for an objective that is not the squared loss.

        The formulas for a Gaussian ensemble do not apply, so each network is scored by itself.
        """
        objective, data = self.recipe.objective, self._by_prediction
        per_network = self._score_each_network(now)
        log_probs = {split: objective.log_probs(now[split]) for split in SPLITS}
        rows = evenly_spaced(len(data.test), i_zx_points(objective, len(data.test)))
        logits = objective.identified(now["test"][:, rows])

        def score(subset: MemberSubset) -> Estimates:
            scores = {key: Estimate(float(v[subset].mean())) for key, v in per_network.items()}
            for split, split_log_probs in log_probs.items():
                if split_log_probs is not None:
                    scores |= _score_mean_probs(split_log_probs[subset], data, split)
            z = gaussian.from_members(logits[subset], variance_scale[rows])
            lower, upper = mixture.i_zx(z, self.seed)
            scores |= {Key("i_zx_lower", "test"): lower, Key("i_zx_upper", "test"): upper}
            return quantities.with_gen_gap(scores)

        return score

    def _score_each_network(self, now: Measurement) -> dict[Key, np.ndarray]:
        """Returns each network's loss, accuracy and class information, as `(networks,)` arrays."""
        data, scores = self._by_prediction, {}
        for split in SPLITS:
            scores[Key("loss", split)] = self._losses(now[split], split)
            if (labels := data.split(split).labels) is not None:
                predicted = decoders.logits(now[split]).argmax(-1)
                scores[Key("accuracy", split)] = (predicted == labels).mean(1)
        if (log_probs := self.recipe.objective.log_probs(now["train"])) is not None:
            classes = data.one_hot(data.train)
            i_x, i_y = np.transpose([gibbs.from_probs(np.exp(p), classes) for p in log_probs])
            scores |= {Key("i_y_yhat"): i_y, Key("i_xbar_yhat"): i_x - i_y}
        return scores


def i_zx_points(objective: Objective, test_predictions: int) -> int:
    """Returns how many of the test predictions I(Z;X|D) is estimated on."""
    return test_predictions if objective.quadratic else min(test_predictions, I_ZX_POINTS)


def _averaged(networks: Measurement, average: Callable[[np.ndarray], Estimate]) -> Estimates:
    """Averages each quantity that was measured for every network by itself."""
    known = (name for name in _PER_NETWORK if networks.get(name) is not None)
    return {Key(name): average(networks[name]) for name in known}


def _doubled(network: Measurement) -> Measurement:
    """Returns the outputs of two copies of a single network."""
    return {name: np.repeat(network[name], 2, axis=0) for name in (*SPLITS, "untrained")}


def _score_mean_probs(log_probs: np.ndarray, data: Dataset, split: str) -> Estimates:
    """Scores the ensemble's mean prediction, from `(networks, points, classes)` log probs."""
    log_mean = special.logsumexp(log_probs, axis=0) - math.log(len(log_probs))
    true_class = data.one_hot(data.split(split)).astype(bool)
    accuracy = decoders.predicted_classes(log_mean)[true_class].mean()
    scores = {
        Key("ensemble_loss", split): Estimate(float(-log_mean[true_class].mean())),
        Key("ensemble_accuracy", split): Estimate(float(accuracy)),
    }
    if split == "test":
        observed = mixture.i_zx_observed_classes(np.exp(log_mean))
        scores[Key("i_zx_observed", split)] = Estimate(observed)
    return scores


@functools.partial(jax.jit, static_argnums=0)
def _mean_losses(objective: Objective, z: jax.Array, y: jax.Array) -> jax.Array:
    return jax.vmap(objective.losses, (0, None))(z, y).mean(1)


@functools.partial(jax.jit, static_argnums=0)
def _output_grads(objective: Objective, z: jax.Array, y: jax.Array) -> jax.Array:
    return objective.gradients(z, y)

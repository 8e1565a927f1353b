"""Any ensemble into its estimates: finite or infinite, real or twin."""

import dataclasses
import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator

import jax
import numpy as np
from scipy import special

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import decoders, estimate, gaussian, gibbs, mixture
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.scoring import quantities, sampled
from ntk_vs_finite.scoring.outputs import GaussianOutputs
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective
from ntk_vs_finite.training.recipe import Recipe

I_ZX_POINTS = 2048  # Of logits. Its cost grows with their square, in each jackknife replicate.

_AVERAGED = ("path_length", "param_distance_sq", "fisher_trace", "sharpness")

Kept = np.ndarray | slice  # Some of the members.


@dataclasses.dataclass(frozen=True)
class Scorer:
    """`constants` are estimates that an ensemble takes from its limit, having none of its own."""

    data: Dataset
    recipe: Recipe
    seed: int

    @functools.cached_property
    def _predicted(self) -> Dataset:
        """The data with a row for each prediction, as the stored outputs have."""
        return self.recipe.task.by_prediction(self.data)

    def score_limit(
        self, times: Iterable[Moments | NetworkSample], constants: Estimates
    ) -> Iterator[Estimates]:
        outputs = None
        for ensemble in times:
            if isinstance(ensemble, NetworkSample):
                yield self._with_derived(self._of_sample(ensemble) | constants)
                continue
            if ensemble.outputs is not outputs:
                outputs = ensemble.outputs
                view = GaussianOutputs(self._predicted, self.seed, outputs, ensemble.untrained)
                scored = sampled.with_errors(quantities.score(view), view, ensemble.replicates)
            totals = {Key(name): value for name, value in ensemble.totals.items()}
            yield self._with_derived(scored | totals | constants)

    def score_members(
        self, now: Measurement, start: Measurement, constants: Estimates | None = None
    ) -> Estimates:
        """With the jackknife's errors."""
        members, _, outputs = now["train"].shape
        debiased = {"i_zx_lower", "i_zx_upper"}
        if (members - 2) * outputs > 4:  # Below that, one over a sample variance has no variance.
            debiased.add("i_zd_upper")
        found = jackknifed(self._of_outputs(now, start), members, debiased)
        found |= {Key(name): estimate.from_members(now[name]) for name in _AVERAGED if name in now}
        for layer in range(1, now["gibbs"].shape[1] if "gibbs" in now else 0):
            i_xt, i_yt = map(estimate.from_members, now["gibbs"][:, layer].T)
            information = (i_xt, i_yt, i_xt - i_yt)
            found |= quantities.gibbs_layer(layer, information, bool(self.data.classes))
        if "negrea" in now and self.data.classes:  # They bound a loss in [0, 1]: the error rate.
            negrea, haghifam = (estimate.from_members(now[name]) for name in ("negrea", "haghifam"))
            scale = 1 / (len(self.data.train) * math.sqrt(2))
            found[Key("gen_bound_negrea", "test")] = (negrea * (1 / 8)).sqrt()
            found[Key("gen_bound_haghifam", "test")] = haghifam.sqrt() * scale
        return self._with_derived(found | (constants or {}))

    def residual(self, outputs: np.ndarray) -> np.ndarray:
        """`−∂loss/∂z`, `(N, k)`, averaged over `(networks, N, k)` training outputs."""
        return -self.gradients(outputs).mean(0)

    def gradients(self, outputs: np.ndarray) -> np.ndarray:
        """`∂loss/∂z` at each of the `(networks, N, k)` training outputs."""
        objective = self.recipe.objective
        with on_host():
            targets = objective.targets(self._predicted, self._predicted.train)
            return np.asarray(_gradients(objective, outputs, targets))

    def training_loss(self, outputs: np.ndarray) -> float:
        """The mean over `(networks, N, k)` training outputs."""
        objective = self.recipe.objective
        with on_host():
            targets = objective.targets(self._predicted, self._predicted.train)
            return float(np.mean(np.asarray(_losses(objective, outputs, targets))))

    def _with_derived(self, found: Estimates) -> Estimates:
        return quantities.with_derived(found, len(self.data.train))

    def _of_sample(self, sample: NetworkSample) -> Estimates:
        """The infinite ensemble, from draws of it, or from the one network that it is."""
        now, count = sample._asdict(), len(sample.train)
        found = {Key(name): estimate.from_draws(now[name]) for name in _AVERAGED if name in now}
        if count == 1:  # Two equal networks have the moments of any number of them.
            now = {name: np.repeat(array, 2, axis=0) for name, array in now.items()}
            return self._of_outputs(now, {"test": now["untrained"]})(slice(None)) | found
        score = self._of_outputs(now, {"test": sample.untrained})
        whole, replicates = score(slice(None)), [score(kept) for kept in estimate.leave_out(count)]
        return {
            key: estimate.from_sample(
                value, [each[key].value for each in replicates], count, key.quantity in _SMOOTH
            )
            for key, value in whole.items()
        } | found

    def _of_outputs(self, now: Measurement, start: Measurement) -> Callable[[Kept], Estimates]:
        """What scores any subset of the networks."""
        scale = {split: self._usual_variance(start, split) for split in SPLITS}
        if not self.recipe.objective.quadratic:
            return self._as_classifiers(now, scale["test"])

        def as_gaussian(kept: Kept) -> Estimates:
            z = {split: gaussian.from_members(now[split][kept], scale[split]) for split in SPLITS}
            untrained = gaussian.from_members(start["test"][kept])
            return quantities.score(GaussianOutputs(self._predicted, self.seed, z, untrained))

        return as_gaussian

    def _usual_variance(self, start: Measurement, split: str) -> np.ndarray:
        """At each point. Far below it a variance is rounding."""
        if self.recipe.center or split not in start:
            return np.full(
                len(self._predicted.split(split)), np.square(self._predicted.train.y).mean()
            )
        return start[split].var(0).mean(-1)

    def _as_classifiers(self, now: Measurement, scale: np.ndarray) -> Callable[[Kept], Estimates]:
        """Under an objective that is no Gaussian likelihood, each network is scored by itself."""
        objective, each = self.recipe.objective, self._one_by_one(now)
        log_probs = {split: objective.log_probs(now[split]) for split in SPLITS}
        rows = evenly_spaced(len(self._predicted.test), I_ZX_POINTS)
        identified = objective.identified(now["test"][:, rows])

        def score(kept: Kept) -> Estimates:
            found = {key: Estimate(float(values[kept].mean())) for key, values in each.items()}
            for split in SPLITS:
                if (own := log_probs[split]) is not None:
                    found |= _of_mean_chances(own[kept], self._predicted, split)
            bounds = mixture.i_zx(gaussian.from_members(identified[kept], scale[rows]), self.seed)
            keys = (Key("i_zx_lower", "test"), Key("i_zx_upper", "test"))
            return quantities.with_gen_gap(found | dict(zip(keys, bounds, strict=True)))

        return score

    def _one_by_one(self, now: Measurement) -> dict[Key, np.ndarray]:
        objective, each = self.recipe.objective, {}
        for name in SPLITS:
            split = self._predicted.split(name)
            with on_host():
                targets = objective.targets(self._predicted, split)
                each[Key("loss", name)] = np.asarray(_losses(objective, now[name], targets))
            if split.labels is not None:
                named = decoders.logits(now[name]).argmax(-1)
                each[Key("accuracy", name)] = (named == split.labels).mean(1)
        if (log_probs := objective.log_probs(now["train"])) is not None:
            classes = self._predicted.one_hot(self._predicted.train)
            i_x, i_y = np.transpose([gibbs.from_probs(np.exp(own), classes) for own in log_probs])
            each |= {Key("i_y_yhat"): i_y, Key("i_xbar_yhat"): i_x - i_y}
        return each


# Smooth functions of the ensemble's moments, whose bias in a sample the jackknife takes off.
_SMOOTH = ("ensemble_loss", "i_zx_lower", "i_zx_upper", "i_zd_upper", "i_zy_fitted")


def jackknifed(
    score: Callable[[Kept], Estimates], members: int, debiased: Container[str] = ()
) -> Estimates:
    """What `score` gives for all the members, with the errors that their subsets imply.

    The quantities named in `debiased` also lose the bias that a small ensemble gives them.
    """
    replicates, estimates = [score(kept) for kept in estimate.leave_out(members)], {}
    for key, whole in score(slice(None)).items():
        jackknife = estimate.debiased_jackknife if key.quantity in debiased else estimate.jackknife
        estimates[key] = jackknife(whole, [each[key].value for each in replicates], members)
    return estimates


def _of_mean_chances(log_probs: np.ndarray, data: Dataset, split: str) -> Estimates:
    """The loss and the accuracy of the mean of `(networks, points, classes)` chances."""
    log_mean = special.logsumexp(log_probs, axis=0) - math.log(len(log_probs))
    right = data.one_hot(data.split(split)).astype(bool)
    return {
        Key("ensemble_loss", split): Estimate(float(-log_mean[right].mean())),
        Key("ensemble_accuracy", split): Estimate(float(decoders.named(log_mean)[right].mean())),
    }


@functools.partial(jax.jit, static_argnums=0)
def _losses(objective: Objective, z: jax.Array, y: jax.Array) -> jax.Array:
    """Each member's mean."""
    return jax.vmap(objective.losses, (0, None))(z, y).mean(1)


@functools.partial(jax.jit, static_argnums=0)
def _gradients(objective: Objective, z: jax.Array, y: jax.Array) -> jax.Array:
    return objective.gradients(z, y)


def distances(objective: Objective, one: Measurement, other: Measurement) -> Estimates:
    """How far each member's outputs in one ensemble lie from those in another.

    It gives `output_rms` and, for outputs that stand for class probabilities, `probability_rms`.
    """
    estimates = {}
    for split in SPLITS:
        theirs = objective.comparable(other[split])
        for name, ours in objective.comparable(one[split]).items():
            squares = np.square(ours - theirs[name]).mean((1, 2))
            estimates[Key(name, split)] = estimate.from_members(squares).sqrt()
    return estimates


def rms(name: str, objective: Objective, one: Measurement, other: Measurement) -> Estimates:
    """The `output_rms` between two ensembles, under another name."""
    between = distances(objective, one, other)
    return {Key(name, split): between[Key("output_rms", split)] for split in SPLITS}


def ntk_distance(name: str, now: Measurement, kernel: np.ndarray | None) -> Estimates:
    """The members' mean relative distance of their own NTKs from `kernel`, if both are known."""
    if kernel is None or "ntk" not in now:
        return {}
    change, size = (np.linalg.norm(each, axis=(-2, -1)) for each in (now["ntk"] - kernel, kernel))
    return {Key(name): estimate.from_members(change / size)}

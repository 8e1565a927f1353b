"""Any ensemble into its estimates: finite or infinite, real or twin."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from ntk_vs_finite.analysis import quantities
from ntk_vs_finite.analysis.outputs import GaussianOutputs
from ntk_vs_finite.analysis.quantities import Estimates, Key
from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import decoders, estimate, gaussian, gibbs
from ntk_vs_finite.infinite.kernels import on_host
from ntk_vs_finite.infinite.limit import Moments
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective

_AVERAGED = ("path_length", "param_distance_sq", "fisher_trace")


@dataclasses.dataclass(frozen=True)
class Scorer:
    """`constants` are estimates that an ensemble takes from its limit, having none of its own."""

    data: Dataset
    objective: Objective
    seed: int

    def of_moments(self, times: Iterable[Moments], constants: Estimates) -> Iterator[Estimates]:
        outputs = None
        for moments in times:
            if moments.outputs is not outputs:
                outputs = moments.outputs
                view = GaussianOutputs(self.data, self.seed, outputs, moments.untrained)
                scored = quantities.score(view)
            totals = {Key(name): value for name, value in moments.totals.items()}
            yield self._with_derived(scored | totals | constants)

    def of_members(
        self, now: Measurement, start: Measurement, constants: Estimates | None = None
    ) -> Estimates:
        """With the jackknife's errors."""
        found = self._as_gaussian(now, start) if self.objective.quadratic else self._one_by_one(now)
        found |= {Key(name): estimate.of_members(now[name]) for name in _AVERAGED if name in now}
        for layer in range(1, now["gibbs"].shape[1] if "gibbs" in now else 0):
            i_xt, i_yt = map(estimate.of_members, now["gibbs"][:, layer].T)
            information = (i_xt, i_yt, i_xt - i_yt)
            found |= quantities.gibbs_layer(layer, information, bool(self.data.classes))
        if "negrea" in now and self.data.classes:  # They bound a loss in [0, 1]: the error rate.
            negrea, haghifam = (estimate.of_members(now[name]) for name in ("negrea", "haghifam"))
            scale = 1 / (len(self.data.train) * math.sqrt(2))
            found[Key("gen_bound_negrea", "test")] = (negrea * (1 / 8)).sqrt()
            found[Key("gen_bound_haghifam", "test")] = haghifam.sqrt() * scale
        return self._with_derived(found | (constants or {}))

    def _with_derived(self, found: Estimates) -> Estimates:
        return quantities.with_derived(found, len(self.data.train))

    def _as_gaussian(self, now: Measurement, start: Measurement) -> Estimates:
        scale = {split: start[split].var(0).mean(-1) for split in SPLITS}

        def score(kept: np.ndarray | slice) -> Estimates:
            z = {split: gaussian.of_members(now[split][kept], scale[split]) for split in SPLITS}
            untrained = gaussian.of_members(start["test"][kept])
            return quantities.score(GaussianOutputs(self.data, self.seed, z, untrained))

        members = len(now["train"])
        replicates = [score(kept) for kept in estimate.leave_out(members)]
        return {
            key: estimate.jackknife(whole, [each[key].value for each in replicates], members)
            for key, whole in score(slice(None)).items()
        }

    def _one_by_one(self, now: Measurement) -> Estimates:
        """Under an objective that is no Gaussian likelihood, each member is scored by itself."""
        each: dict[Key, np.ndarray] = {}
        for name in SPLITS:
            split = self.data.split(name)
            with on_host():
                targets = self.objective.targets(self.data, split)
                each[Key("loss", name)] = np.asarray(_losses(self.objective, now[name], targets))
            if split.labels is not None:
                named = decoders.logits(now[name]).argmax(-1)
                each[Key("accuracy", name)] = (named == split.labels).mean(1)
        if (chances := self.objective.chances(now["train"])) is not None:
            classes = self.data.one_hot(self.data.train)
            i_x, i_y = np.transpose([gibbs.of_chances(own, classes) for own in chances])
            each |= {Key("i_y_yhat"): i_y, Key("i_xbar_yhat"): i_x - i_y}
        return {key: estimate.of_members(values) for key, values in each.items()}


@functools.partial(jax.jit, static_argnums=0)
def _losses(objective: Objective, z: jax.Array, y: jax.Array) -> jax.Array:
    """Each member's mean."""
    return jax.vmap(objective.losses, (0, None))(z, y).mean(1)


def rms(name: str, one: Measurement, other: Measurement) -> Estimates:
    """The root mean square distance between each member's outputs in two ensembles."""
    squares = {split: np.square(one[split] - other[split]).mean((1, 2)) for split in SPLITS}
    return {Key(name, split): estimate.of_members(each).sqrt() for split, each in squares.items()}


def ntk_distances(now: Measurement, start: Measurement, infinite: np.ndarray | None) -> Estimates:
    """Each member's empirical NTK against its own start, and against the infinite one."""
    references = {"ntk_drift": start.get("ntk"), "ntk_error": infinite}
    return {
        Key(name): estimate.of_members(
            np.linalg.norm(now["ntk"] - kernel, axis=(-2, -1))
            / np.linalg.norm(kernel, axis=(-2, -1))
        )
        for name, kernel in references.items()
        if kernel is not None and "ntk" in now
    }

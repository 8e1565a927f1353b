"""The figures of a finite ensemble, real or twin, with the jackknife's errors."""

import math

import numpy as np
from scipy import special

from ntk_vs_finite.analysis import quantities
from ntk_vs_finite.analysis.quantities import Figures, Key
from ntk_vs_finite.analysis.view import View
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators import estimate, gaussian, gibbs

Record = dict[str, np.ndarray]  # A measurement: each array's first axis is the members.
SPLITS = ("train", "test")


def figures(now: Record, start: Record, data: Dataset, objective: str, seed: int) -> Figures:
    found = _as_gaussian(now, start, data, seed) if objective == "squared" else _softmax(now, data)
    for name in ("path_length", "param_distance_sq", "fisher_trace"):
        if name in now:
            found[Key(name)] = estimate.of_members(now[name])
    for layer in range(1, now["gibbs"].shape[1] if "gibbs" in now else 0):
        i_xt, i_yt = map(estimate.of_members, now["gibbs"][:, layer].T)
        found |= quantities.gibbs_layer(layer, (i_xt, i_yt, i_xt - i_yt), bool(data.classes))
    if "negrea" in now and data.classes:  # They bound a loss in [0, 1]: here, the error rate.
        negrea, haghifam = (estimate.of_members(now[name]) for name in ("negrea", "haghifam"))
        found[Key("gen_bound_negrea", "test")] = (negrea * (1 / 8)).sqrt()
        found[Key("gen_bound_haghifam", "test")] = haghifam.sqrt() * (
            1 / (len(data.train) * math.sqrt(2))
        )
    return found


def _as_gaussian(now: Record, start: Record, data: Dataset, seed: int) -> Figures:
    scale = {split: start[split].var(0).mean(-1) for split in SPLITS}

    def score(kept: np.ndarray | slice) -> Figures:
        z = {split: gaussian.of_members(now[split][kept], scale[split]) for split in SPLITS}
        return quantities.score(View(data, seed, z, gaussian.of_members(start["test"][kept])))

    members = len(now["train"])
    replicates = [score(kept) for kept in estimate.leave_out(members)]
    return {
        key: estimate.jackknife(whole, [replicate[key].value for replicate in replicates], members)
        for key, whole in score(slice(None)).items()
    }


def _softmax(now: Record, data: Dataset) -> Figures:
    """Under cross-entropy each member is scored by itself."""
    each: dict[Key, np.ndarray] = {}
    for split in SPLITS:
        labels = data.split(split).labels
        right = special.log_softmax(now[split], axis=-1)[:, np.arange(now[split].shape[1]), labels]
        each[Key("loss", split)] = -right.mean(1)
        each[Key("accuracy", split)] = (now[split].argmax(-1) == labels).mean(1)
    classes = data.one_hot(data.train)
    i_x, i_y = np.transpose(
        [gibbs.of_chances(special.softmax(z, -1), classes) for z in now["train"]]
    )
    each |= {Key("i_y_yhat"): i_y, Key("i_xbar_yhat"): i_x - i_y}
    return {key: estimate.of_members(values) for key, values in each.items()}


def rms(name: str, one: Record, other: Record) -> Figures:
    """The root mean square distance between each member's outputs in two ensembles."""
    return {
        Key(name, split): estimate.of_members(
            np.square(one[split] - other[split]).mean((1, 2))
        ).sqrt()
        for split in SPLITS
    }


def ntk_distances(now: Record, start: Record, infinite: np.ndarray | None) -> Figures:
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

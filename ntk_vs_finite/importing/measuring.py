"""A user's arrays, checked, into one member's part of a `Measurement`."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import first_line
from ntk_vs_finite.estimators import features, gibbs
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.importing import row_order


def checked(name: str, given: ArrayLike, points: int) -> np.ndarray:
    """With a row for each point. Raises ValueError."""
    try:
        array = np.asarray(given)
        if array.dtype.kind in "cSU":
            raise TypeError(f"it holds {array.dtype}")
        array = array.astype(np.float64 if array.dtype == np.float64 else np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is no array of real numbers: {first_line(error)}") from None
    if array.shape[:1] != (points,) or not array.size:
        raise ValueError(
            f"{name} has the shape {array.shape}, but needs a row for each of {points} points."
        )
    if not (finite := np.isfinite(array).reshape(points, -1).all(1)).all():
        raise ValueError(f"{name} has NaN or infinity, first in row {finite.argmin()}.")
    return array


def outputs(name: str, given: ArrayLike, points: int, k: int) -> np.ndarray:
    array = checked(name, given, points)
    if array.size != points * k:
        raise ValueError(f"{name} has the shape {array.shape}, but the data needs {(points, k)}.")
    return array.reshape(points, k)


def of_layers(
    layers: Sequence[np.ndarray],
    starts: Iterable[np.ndarray] | None,
    data: Dataset,
    targets: np.ndarray,
) -> dict[str, np.ndarray]:
    """All in `Split.order`. `starts` are the same layers at step 0, if those were given."""
    classes, rows = data.one_hot(data.train), evenly_spaced(len(targets), features.ALIGNMENT_POINTS)
    information, alignments = [(0.0, 0.0)], []
    with np.errstate(invalid="ignore", divide="ignore"):
        for h in (layer.astype(np.float64) for layer in layers):
            i_xt, i_yt = gibbs.information(gibbs.tally_layer(h, classes), classes.sum(0))
            information.append((float(i_xt), float(i_yt)))
            alignments.append(features.alignment(h[rows], targets[rows]))
        found = {"gibbs": np.array(information), "kernel_alignment": np.array(alignments)}
        if starts is None:
            return found
        change, size = np.transpose([_moved(h, h0) for h, h0 in zip(layers, starts, strict=True)])
        return found | {"feature_drift": change / size, "feature_size": size}


def _moved(h: np.ndarray, h0: np.ndarray) -> list[float]:
    """The RMS of the change, and of the start."""
    if h.shape != h0.shape:
        raise ValueError(f"a hidden layer has the shape {h.shape}, and at step 0 had {h0.shape}.")
    if h is not h0 and row_order.layer_is_permuted(h, h0):
        raise ValueError(
            "hidden has its rows in another order than at step 0, as from a loader that shuffles. "
            "This call stored nothing. Evaluate without shuffling and add the step again, or begin "
            "again from step 0 if that was shuffled too."
        )
    return [np.sqrt(np.square(array, dtype=np.float64).mean()) for array in (h - h0, h0)]

"""Evidence that a network's outputs or activations are not in the order of the data's rows.

Every check is a pure function of arrays, and needs no description of the network. Correctly ordered
rows may show no structure at all, so a check reports a fault only if the rows look randomly ordered
and something else that was recorded shows that the right order would not have.

Outputs have the shape `(points, columns)`. Several networks may stand side by side as more columns.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.spatial import distance

from ntk_vs_finite.estimators.permutation import (
    MIN_POINTS,
    SIGNIFICANT,
    Agreement,
    agreement,
    best_correlation,
    centered,
    mantel_score,
    rank_agreement,
    ranks,
)
from ntk_vs_finite.estimators.subsets import evenly_spaced

MAX_POINTS = 384  # The checks look at no more rows of a split, or columns of a layer, than this.
MIN_UNITS = 16  # A narrower layer can lose its resemblance to inputs and targets by chance.
_MIN_TRAIN_POINTS = 24  # On fewer, a fit to the targets cannot be told from chance.
_RIDGES = (1e-3, 3e-2, 1.0)


class SplitGeometry:
    """The inputs and targets of one split, and how similar its inputs are to each other.

    Args:
      x: `(points, ...)`, the inputs. They should be distinct, since rows count as independent.
      y: `(points, outputs)`, the targets.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x, self.y = x.reshape(len(x), -1).astype(np.float64), y
        distances = distance.pdist(self.x, "sqeuclidean")
        self._bandwidth = np.median(distances) if distances.any() else 1.0
        self._kernel = np.exp(-distance.squareform(distances) / self._bandwidth)
        self._eigenvalues, self._eigenvectors = np.linalg.eigh(self._kernel)
        # Deep or pooled networks may respond to little but the size and the mean of an input.
        summaries = centered(ranks(np.stack([np.square(self.x).sum(1), self.x.mean(1)], axis=1)))
        self._similarities = (self._kernel, summaries @ summaries.T)

    def input_score(self, values: np.ndarray) -> float:
        """By how many standard deviations `values` follow the inputs better than shuffled rows."""
        values = ranks(values)
        return max(mantel_score(similarity, values) for similarity in self._similarities)

    def explain(self, outputs: np.ndarray) -> bool:
        """Whether the outputs clearly depend on the inputs or on the targets of their rows."""
        return (
            agreement(outputs, self.targets_like(outputs)).significant
            or self.input_score(outputs) > SIGNIFICANT
        )

    def targets_like(self, outputs: np.ndarray) -> np.ndarray:
        """The targets, repeated for each of the networks that stand side by side in `outputs`."""
        return np.tile(self.y, outputs.shape[1] // self.y.shape[1])

    def kernel_from(self, other: "SplitGeometry") -> np.ndarray:
        """The Gaussian kernel between the other split's inputs (rows) and these (columns)."""
        return np.exp(-distance.cdist(other.x, self.x, "sqeuclidean") / self._bandwidth)

    def regress(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Kernel ridge regression from the inputs to the outputs, with the best of a few ridges.

        Returns:
          The coefficient of each point, and the prediction of each point from all the others.
        """
        outputs, vectors, fits = centered(outputs), self._eigenvectors, []
        rotated = vectors.T @ outputs
        for ridge in _RIDGES:
            inverse = 1 / (self._eigenvalues + ridge)
            coefficients = vectors @ (inverse[:, None] * rotated)
            fits.append((coefficients, coefficients / (np.square(vectors) @ inverse)[:, None]))
        coefficients, errors = min(fits, key=lambda fit: np.linalg.norm(fit[1]))
        return coefficients, outputs - errors


def ignores_inputs(
    points: SplitGeometry,
    outputs: np.ndarray,
    other: SplitGeometry,
    other_outputs: np.ndarray,
    kernel: np.ndarray,
) -> bool:
    """Whether the outputs ignore their inputs, although those on the other split follow theirs.

    A regression on the other split should predict these outputs about as well as it predicts its
    own left-out points.

    Args:
      points, outputs: The split that is checked, and the outputs on it.
      other, other_outputs: The other split, and the same networks' outputs on it.
      kernel: `other.kernel_from(points)`.
    """
    # Ranks over both splits tame outliers, and keep the two on one scale.
    outputs, other_outputs = np.split(ranks(np.vstack([outputs, other_outputs])), [len(outputs)])
    if not (spread := np.linalg.norm(centered(outputs))):
        return False
    coefficients, left_out = other.regress(other_outputs)
    predicted, reference = kernel @ coefficients, rank_agreement(left_out, other_outputs)
    # Far from the other split the predictions flatten, and can explain only that much less.
    explicable = float(np.linalg.norm(centered(predicted)) / spread)
    expected = dataclasses.replace(reference, correlation=min(reference.correlation, explicable))
    observed = rank_agreement(predicted, outputs)
    return observed.falls_short_of(expected) and not points.explain(outputs)


def ignores_targets(
    train: SplitGeometry, start: np.ndarray, now: np.ndarray, quadratic: bool
) -> bool:
    """Whether training outputs have moved far, but neither towards the targets nor smoothly.

    Gradient flow on the squared loss under a fixed kernel gives `move · y >= move · now`. The right
    side does not depend on the order of the rows, so it says how well the move must follow `y`.

    Args:
      train: The training split.
      start, now: The outputs on it at step 0 and at a later step.
      quadratic: Whether the loss is the squared error. Logits move further for the same targets.
    """
    move, y = now.astype(np.float64) - start, train.targets_like(now)
    move_size, y_size, start_size, size = (
        float(np.linalg.norm(centered(values))) for values in (move, y, start, now)
    )
    if len(y) < _MIN_TRAIN_POINTS or not move_size or not y_size or _has_outliers(move):
        return False
    # The inequality fails where a large rate overshoots or diverges.
    overshoots = agreement(start, now).correlation < -0.2
    if overshoots or (quadratic and size > 1.25 * max(start_size, y_size)):
        return False
    # One step can also give a chaotic network wholly new outputs. Their sorted values then
    # neither stay put, nor come closer to the targets, nor spread out as logits do.
    fitted = _sorted_distance(now, y) < 0.7 * _sorted_distance(start, y)
    if not (_same_values(start, now) or fitted or size > 1.5 * start_size):
        return False
    of_means = len(y) * move.mean(0) @ (now.mean(0) - y.mean(0))
    bound = (np.vdot(centered(move), centered(now)) + min(of_means, 0)) / (move_size * y_size)
    expected = min(bound if quadratic else bound / 2, 0.9 * best_correlation(move, y))
    observed = agreement(move, y)
    return observed.falls_short_of(Agreement(expected)) and not train.explain(now)


def disagree(
    points: SplitGeometry, pair: Sequence[np.ndarray], reference_pair: Sequence[np.ndarray]
) -> bool:
    """Whether two sets of outputs are unrelated row by row, although a like pair is not.

    Args:
      points: The split that is checked.
      pair: Outputs on it, at two steps or of two networks.
      reference_pair: Outputs that should be related no more closely, as on the other split.
    """
    return rank_agreement(*pair).falls_short_of(rank_agreement(*reference_pair)) and not all(
        map(points.explain, pair)
    )


def generalizes(train: SplitGeometry, outputs: np.ndarray) -> bool:
    """Whether training outputs follow their inputs for another reason than fitting the targets.

    A network that only memorises smooth targets is smooth on the training points alone.
    """
    return train.input_score(without_targets(train, outputs)) > SIGNIFICANT


def may_be_rewritten(train: SplitGeometry, before: np.ndarray, now: np.ndarray) -> bool:
    """Whether training, and not a new order, may have made `now` unrelated to `before`.

    Args:
      train: The training split.
      before, now: The outputs on it at an earlier and at a later step, `(points, columns)`.
    """
    follows_targets = agreement(now, train.targets_like(now)).correlation > 0.5
    return len(now) < _MIN_TRAIN_POINTS or follows_targets or not _same_values(before, now)


def without_targets(train: SplitGeometry, outputs: np.ndarray) -> np.ndarray:
    """What is left of training outputs after a linear regression on the targets."""
    y, outputs = centered(train.y), centered(outputs)
    return outputs - y @ np.linalg.lstsq(y, outputs, rcond=1e-8)[0]


def layers_ignore_inputs(
    train: SplitGeometry, layers: Sequence[np.ndarray], outputs: np.ndarray, outputs_score: float
) -> bool:
    """Whether all hidden layers ignore the inputs, although outputs computed from them do not.

    Args:
      train: The training split.
      layers: One network's activations on it, each `(points, units)`.
      outputs: The outputs on it of networks like this one.
      outputs_score: `train.input_score(outputs)`.
    """
    layers = [layer for layer in layers if np.ptp(layer, axis=0).astype(bool).sum() >= MIN_UNITS]
    if not layers or outputs_score < 2 * SIGNIFICANT:
        return False
    outputs = centered(outputs)
    return not any(
        train.input_score(layer) > SIGNIFICANT
        or mantel_score(outputs @ outputs.T, layer) > SIGNIFICANT
        for layer in layers
    )


def layer_is_permuted(now: np.ndarray, start: np.ndarray) -> bool:
    """Whether a hidden layer's rows resemble other rows of step 0, and not their own.

    Args:
      now, start: The layer's activations at a later step and at step 0, `(points, ...)`.
    """
    now, start = centered(some_units(now)), centered(some_units(start))
    if len(now) < MIN_POINTS or min(now.any(0).sum(), start.any(0).sum()) < MIN_UNITS:
        return False
    rows = evenly_spaced(len(now), MAX_POINTS)
    cosines = _unit_rows(now[rows]) @ _unit_rows(start).T
    same_row, best = cosines[np.arange(len(rows)), rows].mean(), cosines.max(1).mean()
    return bool(
        best > 0.8
        and same_row < best / 2
        and len(np.unique(cosines.argmax(1))) > len(rows) / 2
        and mantel_score(start[rows] @ start[rows].T, now[rows]) < SIGNIFICANT
    )


def some_units(layer: np.ndarray) -> np.ndarray:
    """A layer of any shape as `(points, units)`, with at most `MAX_POINTS` of its units."""
    layer = layer.reshape(len(layer), -1)
    return layer[:, evenly_spaced(layer.shape[1], MAX_POINTS)]


def _same_values(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the sorted columns are closer than those of two samples of one distribution."""
    return bool(_sorted_distance(a, b) < 0.7 * np.linalg.norm(centered(a)) / len(a) ** 0.5)


def _sorted_distance(a: np.ndarray, b: np.ndarray) -> float:
    """The distance between two arrays with each column sorted, which no row order changes."""
    return float(np.linalg.norm(np.sort(a, axis=0) - np.sort(b, axis=0)))


def _has_outliers(values: np.ndarray) -> bool:
    """Whether a few rows hold most of the variance, by their participation ratio."""
    shares = np.square(centered(values)).sum(1)
    return bool(shares.sum() ** 2 / np.square(shares).sum() < len(values) / 6)


def _unit_rows(values: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    return np.divide(values, norms, out=np.zeros_like(values), where=norms > 0)

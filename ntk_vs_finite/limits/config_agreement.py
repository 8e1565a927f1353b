"""Whether recorded networks are what their config says. If not, their twins are another's."""

import math
from collections.abc import Iterator

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import permutation
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import TrainedEnsemble, WidthRecord

_POINTS = 128
_RESOLVED = 1e-4  # Modes below this share of the largest are left to finite width and rounding.
_ERRORS = 4  # A ratio must miss 1 by so many standard errors, and by more than these factors:
_OF_VARIANCE, _OF_MOVE = 1.4, 1.25
_ALIGNED = 0.7  # The least cosine between the moves of a wide network and of its twin.
_SO = "Until it does, the twins, the gaps and the verdict are not those of your networks."


def check_initial_outputs(solver: KernelSolver, ensemble: TrainedEnsemble) -> Iterator[str]:
    """The initial outputs should be draws from the config's NNGP kernel."""
    record, setup, z = ensemble.record, ensemble.record.setup, ensemble.start["train"]
    if setup.recipe.center:
        if np.abs(z).max() > 1e-4 * np.abs(solver.data.train.y).max():
            yield f"The initial outputs do not fit model.center: they are not zero. {_SO}"
        return
    if solver.problem.kernel is None:
        return
    rows, width = evenly_spaced(z.shape[1], _POINTS), record.folder.width
    sizes, vectors = np.linalg.eigh(solver.kernel(width).on_train(solver.data.train.x[rows]).nngp)
    kept = sizes > _RESOLVED * sizes[-1]
    sizes, along = sizes[kept], setup.model.gain(width) * vectors[:, kept].T @ z[:, rows]
    power = np.square(along).mean(2) / sizes  # `(members, modes)`, each of mean 1.
    for what, weights in (
        ("", sizes / sizes.sum()),
        (" in its finer modes", np.full(len(sizes), 1 / len(sizes))),
    ):
        chance = math.sqrt(2 * (weights @ weights) / (len(z) * z.shape[2]))
        if _misses(ratios := power @ weights, _OF_VARIANCE, chance):
            yield (
                f"The initial outputs do not fit the config's NNGP kernel: at width "
                f"{values.first_width(width)} their variance is {ratios.mean():.3g} times the "
                f"kernel's{what}. Check that the config describes your layers, "
                f"model.parameterization, model.weight_variances and model.bias_variance. {_SO}"
            )
            return


def check_first_steps(ensemble: TrainedEnsemble, step: int, twins: Measurement) -> Iterator[str]:
    """By the first recorded step, each network should have moved as its twin has.

    Raises:
      UserError: If only the order of the rows can explain that they have not.
    """
    record, start = ensemble.record, ensemble.start
    if (now := ensemble.measurement(step)) is None:
        return
    _check_row_order(record, start, step, now, twins)
    own, theirs = ((z - start["train"]).reshape(len(z), -1) for z in (now["train"], twins["train"]))
    if not theirs.any(1).all():
        return
    along = (own * theirs).sum(1)
    ratios, rate = along / np.square(theirs).sum(1), record.header.learning_rate
    where = f"by step {step}, at width {values.first_width(record.folder.width)}, the outputs have"
    if ratios.mean() > 0 and _misses(ratios, _OF_MOVE):
        loss = "half the squared error, summed over all training points"
        if not record.setup.recipe.objective.summed:
            loss = "the mean over the points"
        yield (
            f"The first steps do not fit finite.learning_rate={rate:g}: {where} moved "
            f"{ratios.mean():.3g} times as far as their twins', as under a rate of about "
            f"{rate * ratios.mean():.3g}. Check that the config has your rate, given that its "
            f"objective is {loss}, and your model.parameterization. {_SO}"
        )
    elif not along.sum() > _ALIGNED * np.linalg.norm(own) * np.linalg.norm(theirs):
        yield (
            f"The first steps do not fit finite.learning_rate={rate:g} and the recipe: {where} not "
            "moved the way that their twins' have. Check that the config has your objective and "
            f"optimiser, and the Recorder your targets and batches. {_SO}"
        )


def wrong_row_order(evidence: str) -> UserError:
    """The error for rows that are out of order. `evidence` names the call and what it shows."""
    return UserError(
        f"finish(): {evidence}. So the rows seem to be in another order than in the Recorder's "
        "data, as from a loader that shuffles. Nothing was removed. Evaluate without shuffling, "
        "add each affected member again from step 0, and finish again."
    )


def _check_row_order(
    record: WidthRecord, start: Measurement, step: int, now: Measurement, twins: Measurement
) -> None:
    """Networks that move as their twins do on the training rows must do so on the test rows."""

    def columns(z: np.ndarray) -> np.ndarray:
        """`(members, points, outputs)` as `(points, members · outputs)`."""
        return z.swapaxes(0, 1).reshape(z.shape[1], -1)

    if permutation.misses_prediction(
        observed=columns(now["test"] - start["test"]),
        predicted=columns(twins["test"] - twins["untrained"]),
        reference_observed=columns(now["train"] - start["train"]),
        reference_predicted=columns(twins["train"] - start["train"]),
    ):
        raise wrong_row_order(
            f"the test outputs of add(width={record.folder.width}, step={step}) have not moved "
            "row by row as their twins' have, although the train outputs have"
        )


def _misses(ratios: np.ndarray, factor: float, chance: float = 0.0) -> bool:
    """Whether the members' mean is clearly not 1. `chance` is its least relative error."""
    mean = ratios.mean()
    if not mean > 0:
        return True
    error = max(chance, ratios.std(ddof=1) / math.sqrt(len(ratios)) / mean)
    return abs(math.log(mean)) > max(math.log(factor), _ERRORS * error)

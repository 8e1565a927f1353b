"""Checks that recorded networks are what their config says.

A user who trains with their own code describes the networks in a config, and the twins are computed
from that description. If it is wrong, the gaps compare the networks with the limit of other ones.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. A gap is how far the members lie from their twins.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import permutation
from ntk_vs_finite.estimators.estimate import MIN_MEMBERS
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.solution import NetworkSample
from ntk_vs_finite.limits.base import LimitSnapshot
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import TrainedEnsemble, WidthRecord

_POINTS = 128  # The initial outputs are checked on at most this many training points.
# Modes with less than this share of the top eigenvalue are dominated by finite width and rounding.
_MIN_EIGENVALUE_SHARE = 1e-4
# A ratio counts as wrong only if it misses 1 by this many standard errors, and by a factor too.
_STANDARD_ERRORS = 4
_VARIANCE_FACTOR, _MOVE_FACTOR = 1.4, 1.25
_MIN_COSINE = 0.7  # The moves of a wide network and of its twin are at least this well aligned.
_MIN_WIDTH = 32  # Narrower networks stray too far from their twins to show how they are scaled.
_KERNEL_SPREAD = 2.0  # One network's NTK differs from the limit's by about this share over √width.
_NEAR_ZERO = 0.25  # Initial outputs below this share of the targets hardly change the first update.
# Every warning of a failed check ends with this sentence, by which `has_failed` knows it.
CONSEQUENCE = (
    "Until they agree, the limit, the gaps and the verdict are not those of your networks."
)


def has_failed(notes: Iterable[str]) -> bool:
    """Returns whether a run's warnings say that its config does not describe its networks."""
    return any(note.endswith(CONSEQUENCE) for note in notes)


def check_initial_outputs(solver: KernelSolver, ensemble: TrainedEnsemble) -> Iterator[str]:
    """Yields a warning if the initial outputs do not look like draws from the config's NNGP kernel.

    Under `model.center` they are expected to be zero instead.

    Args:
      solver: Gives the config's kernel, and the data.
      ensemble: The recorded networks of one width, ideally the widest.
    """
    record, setup, z = ensemble.record, ensemble.record.setup, ensemble.start["train"]
    if setup.recipe.center:
        if np.abs(z).max() > 1e-4 * np.abs(solver.data.train.y).max():
            yield f"The initial outputs do not fit model.center: they are not zero. {CONSEQUENCE}"
        return
    if solver.problem.kernel is None:
        return
    rows, width = evenly_spaced(z.shape[1], _POINTS), record.folder.width
    nngp = solver.kernel(width).on_train(solver.data.train.x[rows]).nngp
    eigenvalues, eigenvectors = np.linalg.eigh(nngp)
    resolved = eigenvalues > _MIN_EIGENVALUE_SHARE * eigenvalues[-1]
    eigenvalues = eigenvalues[resolved]
    projections = setup.model.gain(width) * eigenvectors[:, resolved].T @ z[:, rows]
    power = np.square(projections).mean(2) / eigenvalues  # `(members, modes)`, each of mean 1.
    # Weighting the modes by their eigenvalues tests the total variance. Weighting them equally
    # tests the kernel's shape.
    for where, weights in (
        ("", eigenvalues / eigenvalues.sum()),
        (" along its smaller eigenvalues", np.full(len(eigenvalues), 1 / len(eigenvalues))),
    ):
        sampling_error = math.sqrt(2 * (weights @ weights) / (len(z) * z.shape[2]))
        if _differs_from_one(ratios := power @ weights, _VARIANCE_FACTOR, sampling_error):
            yield (
                f"The initial outputs do not fit the config's NNGP kernel: at width "
                f"{values.first_width(width)} their variance is {ratios.mean():.3g} times the "
                f"kernel's{where}. Check that the config describes your layers, "
                "model.parameterization, model.weight_variances and model.bias_variance. "
                f"{CONSEQUENCE}"
            )
            return


def first_twins(
    ensemble: TrainedEnsemble, snapshots: Sequence[LimitSnapshot]
) -> tuple[int, Measurement] | None:
    """Returns the first step after 0 at which an ensemble has twins, and those twins, or None."""
    paired = ((s.step, s.counterparts.get(ensemble.width)) for s in snapshots)
    return next(((step, twins) for step, twins in paired if step and twins), None)


def check_first_steps(ensemble: TrainedEnsemble, step: int, twins: Measurement) -> Iterator[str]:
    """Yields a warning if the networks' outputs have not moved as their twins' have.

    Args:
      ensemble: The recorded networks of one width, ideally the widest.
      step: An early recorded step, by which a wide network is still close to its twin.
      twins: The twins' outputs at that step, `(members, points, k)` for each split.

    Raises:
      UserError: If the difference can only be explained by test rows in another order.
    """
    if (mismatch := _mismatch(ensemble, step, twins)) is None:
        return
    setup, rate = ensemble.record.setup, ensemble.record.header.learning_rate
    scaling = ""
    if setup.scales_optimizer:
        scaling = (
            "Your loop must also rescale its optimiser, as ntk_vs_finite.scale_to_width does. "
        )
    if mismatch.ratio is not None:
        loss = "half the squared error, summed over all training points"
        if not setup.recipe.objective.summed:
            loss = "the mean over the points"
        yield (
            f"The first steps do not fit finite.learning_rate={rate:g}: {mismatch.description}, as "
            f"under a rate of about {rate * mismatch.ratio:.3g}. Check that the config has your "
            f"rate, given that its objective is {loss}, and your model.parameterization. "
            f"{scaling}{CONSEQUENCE}"
        )
    else:
        yield (
            f"The first steps do not fit finite.learning_rate={rate:g} and the recipe: "
            f"{mismatch.description}. Check that the config has your objective and optimiser, and "
            f"that you passed your targets and batches. {scaling}{CONSEQUENCE}"
        )


def check_rich_first_step(
    ensemble: TrainedEnsemble, lazy: NetworkSample, data: Dataset
) -> Iterator[str]:
    """Yields a warning if μP networks have not taken the first update of their lazy limit.

    Features cannot matter after one update. But that limit starts at zero, so networks that start
    far from zero cannot be checked against it.

    Args:
      ensemble: The recorded networks of one width, ideally the widest.
      lazy: The one network of the lazy limit, after its first update.
      data: The data, with one point for each prediction.
    """
    if not (start := ensemble.start_of(1)):
        return
    if np.square(start["train"]).mean() <= _NEAR_ZERO**2 * np.square(data.train.y).mean():
        twins = {split: start[split] + getattr(lazy, split) for split in SPLITS}
        yield from check_first_steps(ensemble, 1, twins | {"untrained": start["test"]})


def check_width_scaling(
    ensembles: Sequence[TrainedEnsemble], snapshots: Sequence[LimitSnapshot]
) -> Iterator[str]:
    """Yields a note if the user's loop does not rescale an optimiser such as Adam as the twins do.

    At the base width no rescaling is needed, so every width is checked and not only the widest.

    Args:
      ensembles: The recorded networks, narrowest first.
      snapshots: The limit, with twins for each of those widths.

    Raises:
      UserError: If the networks' moves can only be explained by test rows in another order.
    """
    evidence = []
    if len({ensemble.record.header.learning_rate for ensemble in ensembles}) > 1:
        evidence.append("rate_factor gives each width its own rate")
    else:
        for ensemble in reversed(ensembles):
            is_wide = ensemble is ensembles[-1] or ensemble.width >= _MIN_WIDTH
            first = first_twins(ensemble, snapshots)
            if is_wide and first and (mismatch := _mismatch(ensemble, *first)) is not None:
                evidence.append(mismatch.description)
    if evidence:
        setup = ensembles[-1].record.setup
        yield (
            f"Your loop does not seem to rescale finite.optimizer={setup.finite.optimizer} with "
            f"width as its limit does: {evidence[0]}. So this run has no twins and no gaps. Train "
            "with the optimiser of ntk_vs_finite.scale_to_width(…, parameterization='ntk', "
            f"base_width={setup.base_width}), and check that the config has your network, rate and "
            "objective, and that you passed your batches."
        )


def wrong_row_order(evidence: str) -> UserError:
    """Returns the error for recorded outputs whose rows are not in the order of the data.

    Args:
      evidence: A clause that names the Recorder's call and says what its outputs show.
    """
    return UserError(
        f"finish(): {evidence}. So the rows seem to be in another order than in the Recorder's "
        "data, as from a loader that shuffles. Nothing was removed. Evaluate without shuffling, "
        "add each affected member again from step 0, and finish again."
    )


class _Mismatch(NamedTuple):
    """How the networks' moves differ from their twins'. `ratio` is set if only the size differs."""

    description: str
    ratio: float | None = None


def _mismatch(ensemble: TrainedEnsemble, step: int, twins: Measurement) -> _Mismatch | None:
    """Compares the moves of networks and of their twins, and returns None if they agree."""
    record, start = ensemble.record, ensemble.start_of(step)
    if (now := ensemble.measurement(step)) is None:
        return None
    _check_row_order(record, start, step, now, twins)
    moves, twin_moves = (
        (z - start["train"]).reshape(len(z), -1) for z in (now["train"], twins["train"])
    )
    if not twin_moves.any(1).all():
        return None
    overlaps = (moves * twin_moves).sum(1)
    ratios = overlaps / np.square(twin_moves).sum(1)
    where = f"by step {step}, at width {values.first_width(record.folder.width)}, the outputs have"
    # Too few networks cannot show their own spread, so that of a typical finite kernel is assumed.
    spread = 0.0 if len(ratios) >= MIN_MEMBERS else _KERNEL_SPREAD / math.sqrt(ensemble.width)
    if (ratio := ratios.mean()) > 0 and _differs_from_one(ratios, _MOVE_FACTOR, spread):
        return _Mismatch(f"{where} moved {ratio:.3g} times as far as their twins'", ratio)
    if not overlaps.sum() > _MIN_COSINE * np.linalg.norm(moves) * np.linalg.norm(twin_moves):
        return _Mismatch(f"{where} not moved the way that their twins' have")
    return None


def _check_row_order(
    record: WidthRecord, start: Measurement, step: int, now: Measurement, twins: Measurement
) -> None:
    """Raises UserError if networks follow their twins on the training rows but not test rows."""

    def columns(z: np.ndarray) -> np.ndarray:
        """Reshapes `(members, points, outputs)` to `(points, members · outputs)`."""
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


def _differs_from_one(ratios: np.ndarray, factor: float, min_error: float = 0.0) -> bool:
    """Whether the mean of the members' ratios misses 1 by `factor`, and by more than its error."""
    mean = ratios.mean()
    if not mean > 0:
        return True
    relative_error = min_error
    if len(ratios) >= MIN_MEMBERS:
        relative_error = max(min_error, ratios.std(ddof=1) / math.sqrt(len(ratios)) / mean)
    elif (
        mean < 1
    ):  # The mean of so few squares falls far short of 1 far more often than it passes it.
        relative_error *= 1 + min_error
    return abs(math.log(mean)) > max(math.log(factor), _STANDARD_ERRORS * relative_error)

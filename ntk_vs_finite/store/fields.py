"""The names of the arrays in a checkpoint. They are part of the folder's format.

A measurement is all that analysis learns of a finite network.
"""

from typing import TypeVar

import jax
import numpy as np
from etils import epath

from ntk_vs_finite.store import checkpoints

Measurement = dict[str, np.ndarray]
State = TypeVar("State")

# What a measurement may hold of each member. Only the outputs are always there.
MEASURED = {
    "train": "(points, k): the outputs, with the points in `Split.order`",
    "test": "(points, k): the same",
    "path_length": "The Fisher length of the path so far",
    "param_distance_sq": "‖θ − θ₀‖²",
    "fisher_trace": "Tr JᵀJ",
    "gibbs": "(1 + layers, 2): I(X;T) and I(Y;T) of layer l in row l. Row 0 is unused",
    "ntk": "(n, n): the empirical NTK on `jacobian.ntk_rows`",
    "sharpness": "The largest eigenvalue of the objective's Hessian",
    "output_move": "The RMS of what the parameters' move does to the training outputs",
    "feature_drift": "(layers,): ‖h − h₀‖/‖h₀‖ of each hidden layer",
    "learned_drift": "(layers,): the same against a copy that has only decayed",
    "feature_size": "(layers,): the RMS of h₀",
    "kernel_alignment": "(layers,): the centred alignment of h hᵀ with Y Yᵀ",
    "first_moves": "(updates,), at step 0: output_move after each update of `Schedule.coord_check_steps`",
    "first_drifts": "(updates, layers), at step 0: the same of feature_drift",
    "negrea": "The running sum of Negrea et al.'s bound",
    "haghifam": "The running sum of Haghifam et al.'s bound",
}
# NaN in any other means that training has overflowed.
MAY_BE_UNDEFINED = {
    "sharpness",
    "output_move",
    "feature_drift",
    "learned_drift",
    "feature_size",
    "kernel_alignment",
    "first_moves",
    "first_drifts",
}

# Each part of a member's state in Python, and in a checkpoint. The first that fits holds, and what
# follows it is the path to an array inside that part, as in `shift.layer_1.kernel`.
_STATE = (
    ("start.", "start."),
    ("shift.", "shift."),
    ("optimizer.bounds.", "bounds."),
    ("optimizer.", "optimizer."),
    ("probe.", "probe."),
    ("running.", "running."),
    ("anchor.", "anchor."),
    ("length.", "length."),
    ("losses.", "losses."),
    ("rose.", "rose."),
)


def save_measurement(path: epath.Path, measurement: Measurement) -> None:
    if unknown := measurement.keys() - MEASURED.keys():
        raise KeyError(f"The folder's format has no place for {', '.join(sorted(unknown))}.")
    checkpoints.save(path, measurement)


def save_state(path: epath.Path, state: object) -> None:
    checkpoints.save(path, by_name(state))


def restore_state(path: epath.Path, like: State, members: int) -> State | None:
    """In the shapes and the sharding of `like`. None, with a warning, if it is damaged."""
    shapes = by_name(like)
    arrays = checkpoints.restore(path, shapes, members)
    if arrays is None:
        return None
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in shapes])


def by_name(state: object) -> dict[str, jax.Array]:
    """The state's arrays, in the order of its leaves."""
    return {_on_disk(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _on_disk(path: jax.tree_util.KeyPath) -> str:
    in_python = jax.tree_util.keystr(path, simple=True, separator=".") + "."
    for ours, saved in _STATE:
        if in_python.startswith(ours):
            return (saved + in_python.removeprefix(ours)).removesuffix(".")
    raise KeyError(f"The folder's format has no place for {in_python}")

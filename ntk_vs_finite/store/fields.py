"""The names of the arrays in checkpoints, which are part of the folder's format.

There are two kinds of checkpoint. A measurement holds all that analysis learns of the networks at
one step. A state holds what training needs to resume: parameters, optimiser state and running sums.

Each checkpoint belongs to one group: some members (networks of an ensemble) that train together.
The coordinate check is a few trial updates from the start, which show how far each layer moves.
"""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
from etils import epath

from ntk_vs_finite.store import checkpoints

Measurement = dict[str, np.ndarray]
State = TypeVar("State")

# The arrays that a measurement may hold, with their shapes for one member. Each is saved with a
# first axis over the members. Only the outputs, `train` and `test`, are always there.
MEASURED = {
    "train": "(points, k): the outputs, with the points in `Split.order`",
    "test": "(points, k): the outputs on the test set",
    "member": "Its index in the ensemble, at a step that only some of a user's networks have",
    "path_length": "The Fisher length of the path so far",
    "param_distance_sq": "‖θ − θ₀‖²",
    "fisher_trace": "Tr JᵀFJ, with F the Fisher information in the outputs",
    "gibbs": "(1 + layers, 2): I(X;T) and I(Y;T) of layer l in row l. Row 0 is unused",
    "neuron_sample": "(layers, neurons, n): `pooled_gibbs.LayerSummary.joint`, in float16",
    "log_partition": "(layers, n): its `log_partition`, on the same n evenly spaced examples",
    "ntk": "(n, n): the empirical NTK on `jacobian.ntk_rows`",
    "sharpness": "The largest eigenvalue of the objective's Hessian",
    "output_move": "The RMS of what the parameters' move does to the training outputs",
    "move_to_targets": "The mean of that change in the training outputs times the targets",
    "feature_drift": "(layers,): ‖h − h₀‖/‖h₀‖ of each hidden layer",
    "learned_drift": "(layers,): the drift from a copy that weight decay alone has moved",
    "feature_size": "(layers,): the RMS of h₀",
    "kernel_alignment": "(layers,): the centred alignment of h hᵀ with Y Yᵀ",
    "first_moves": "(updates,), at step 0: output_move after each update of the coordinate check",
    "first_moves_to_targets": "(updates,), at step 0: move_to_targets after each of them",
    "first_drifts": "(updates, layers), at step 0: feature_drift after each of those updates",
    "effects": "(tensors, 1 + layers), at step 0: what each tensor alone moved in those updates",
    "effects_to_targets": "(tensors,), at step 0: each tensor's own part in move_to_targets",
    "gradient_norms": "(tensors,), at step 0: each tensor's gradient norm, up to a common factor",
    "tensor_sizes": "(tensors,), at step 0: the number of entries in each tensor",
    "tensor_names": "(bytes,), at step 0: the tensors' names in UTF-8, one to a line",
    "negrea": "The running sum of Negrea et al.'s bound",
    "haghifam": "The running sum of Haghifam et al.'s bound",
}
# These may be NaN in a healthy run. In any other array, NaN means that training has overflowed.
MAY_BE_UNDEFINED = {
    "sharpness",
    "output_move",
    "feature_drift",
    "learned_drift",
    "feature_size",
    "kernel_alignment",
    "first_moves",
    "first_drifts",
    "effects",
    "move_to_targets",
    "first_moves_to_targets",
    "effects_to_targets",
    "gradient_norms",
}

# The name of each part of a member's state in Python, and its name in a checkpoint. The first
# prefix that matches is used, and the rest of the path is kept, as in `shift.layer_1.kernel`.
_STATE = (
    ("init_params.", "start."),
    ("delta.", "shift."),
    ("optimizer.bounds.", "bounds."),
    ("optimizer.", "optimizer."),
    ("eigenvector.", "probe."),
    ("running.", "running."),
    ("path_anchor.", "anchor."),
    ("path_length.", "length."),
    ("losses.", "losses."),
    ("loss_rose.", "rose."),
)


def save_measurement(path: epath.Path, measurement: Measurement) -> None:
    """Saves a group's measurement, whose arrays are each `(members, …)`.

    Raises:
      KeyError: For an array that `MEASURED` does not list.
    """
    if unknown := measurement.keys() - MEASURED.keys():
        raise KeyError(f"The folder's format has no place for {', '.join(sorted(unknown))}.")
    checkpoints.save(path, measurement)


def encode_names(names: Sequence[str], members: int) -> np.ndarray:
    """Returns names as the `(members, bytes)` array that a measurement can hold."""
    return np.tile(np.frombuffer("\n".join(names).encode(), np.uint8), (members, 1))


def decode_names(encoded: np.ndarray) -> list[str]:
    """Returns the names in an array from `encode_names`, which may have been read as floats."""
    return encoded[0].astype(np.uint8).tobytes().decode().split("\n")


def save_state(path: epath.Path, state: object) -> None:
    """Saves a group's training state, a pytree of `(members, …)` arrays, under its stored names."""
    checkpoints.save(path, by_name(state))


def restore_state(path: epath.Path, like: State, members: int) -> State | None:
    """Reads what `save_state` saved, or returns None with a warning if it is damaged.

    Args:
      path: The checkpoint's folder.
      like: A state, or its abstract form, with the shapes and shardings wanted.
      members: How many rows of each array are members, and not padding.
    """
    shapes = by_name(like)
    arrays = checkpoints.restore(path, shapes, members)
    if arrays is None:
        return None
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in shapes])


def by_name(state: object) -> dict[str, jax.Array]:
    """Returns a state's arrays by their names in a checkpoint, in the order of its leaves.

    Raises:
      KeyError: For a part of the state that the format has no name for.
    """
    return {_on_disk(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _on_disk(path: jax.tree_util.KeyPath) -> str:
    in_python = jax.tree_util.keystr(path, simple=True, separator=".") + "."
    for python_prefix, saved_prefix in _STATE:
        if in_python.startswith(python_prefix):
            return (saved_prefix + in_python.removeprefix(python_prefix)).removesuffix(".")
    raise KeyError(f"The folder's format has no place for {in_python}")

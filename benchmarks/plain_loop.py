"""A user's training loop in plain Flax and Optax, and every way in which it might save.

It imports nothing from `ntk_vs_finite`. The benchmarks and the tests import its checkpoints.
"""

import functools
import pathlib
from collections.abc import Callable, Collection, Iterator

import flax.linen as nn
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import safetensors.numpy
from flax import serialization, traverse_util
from flax.training.train_state import TrainState


class Mlp(nn.Module):
    """A perceptron with two hidden layers and one output."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.tanh(nn.Dense(self.width)(x))
        return nn.Dense(1)(x)


@functools.partial(jax.jit, static_argnames="output_scale")
def train_step(state: TrainState, x: jax.Array, y: jax.Array, output_scale: float) -> TrainState:
    """Takes one update on half the squared error, summed over the points."""

    def loss(params: optax.Params) -> jax.Array:
        return optax.l2_loss(output_scale * state.apply_fn({"params": params}, x), y).sum()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def train(
    state: TrainState, x: np.ndarray, y: np.ndarray, steps: Collection[int], output_scale: float = 1
) -> Iterator[TrainState]:
    """Yields the state after each of these numbers of updates."""
    for step in range(max(steps) + 1):
        if step in steps:
            yield state
        state = train_step(state, x, y, output_scale)


def _with_manager(state: TrainState, folder: pathlib.Path) -> None:
    with ocp.CheckpointManager(folder) as manager:
        manager.save(int(state.step), args=ocp.args.StandardSave(state))


def _with_named_items(state: TrainState, folder: pathlib.Path) -> None:
    options = ocp.CheckpointManagerOptions(step_prefix="step", step_format_fixed_length=6)
    items = {"state": ocp.args.StandardSave(state), "notes": ocp.args.JsonSave({"loss": 0.0})}
    with ocp.CheckpointManager(folder, options=options) as manager:
        manager.save(int(state.step), args=ocp.args.Composite(**items))


def _with_checkpointer(state: TrainState, folder: pathlib.Path) -> None:
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / str(state.step), {"params": state.params})


def _with_flax_training(state: TrainState, folder: pathlib.Path) -> None:
    from flax.training import checkpoints  # It warns of TensorFlow when it is imported.

    checkpoints.save_checkpoint(folder, state, int(state.step), keep=1000)


def _as_msgpack(state: TrainState, folder: pathlib.Path) -> None:
    (folder / f"{state.step}.msgpack").write_bytes(serialization.to_bytes(state))


def _as_safetensors(state: TrainState, folder: pathlib.Path) -> None:
    flat = traverse_util.flatten_dict(jax.device_get(state.params), sep=".")
    safetensors.numpy.save_file(flat, folder / f"{state.step}.safetensors")


def _as_npz(state: TrainState, folder: pathlib.Path) -> None:
    flat = traverse_util.flatten_dict({"params": state.params}, sep="/")
    np.savez(folder / f"{int(state.step):04d}.npz", **flat)


# For each way of saving, the function that writes a state into a folder, and the checkpoint's name.
FORMATS: dict[str, tuple[Callable[[TrainState, pathlib.Path], None], str]] = {
    "CheckpointManager": (_with_manager, "{step}"),
    "named items": (_with_named_items, "step_{step}"),
    "StandardCheckpointer": (_with_checkpointer, "{step}"),
    "flax.training": (_with_flax_training, "checkpoint_{step}"),
    "msgpack": (_as_msgpack, "{step}.msgpack"),
    "safetensors": (_as_safetensors, "{step}.safetensors"),
    "npz": (_as_npz, "{step}.npz"),
}


def save(state: TrainState, root: pathlib.Path, form: str, width: int, member: int) -> str:
    """Saves a state below `root` in one of `FORMATS`, and returns the pattern that finds it."""
    write, name = FORMATS[form]
    folder = root / f"w{width}" / f"seed{member}"
    folder.mkdir(parents=True, exist_ok=True)
    write(state, folder)
    return f"{root}/w{{width}}/seed{{member}}/{name}"

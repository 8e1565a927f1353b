"""Saves and reads Orbax checkpoints of arrays whose first axis runs over an ensemble's members.

A member is one network of the ensemble. A checkpoint is a flat dict from names such as
`shift.layer_1.kernel` to arrays. It also holds a checksum for each member, since Orbax reads some
damaged arrays back without an error.

Orbax is imported inside the functions. It is slow to import, and a run without finite networks
never needs it.
"""

import asyncio
import functools
import json
import logging
import operator
import re
import threading
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from ntk_vs_finite.errors import UserError, first_line
from ntk_vs_finite.runtime import root_logger
from ntk_vs_finite.store import files, lock

log = logging.getLogger(__name__)

Tree = TypeVar("Tree")
Array = jax.Array | np.ndarray

_saving = threading.Lock()  # Orbax numbers its saves with one counter for the whole process.

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")
# How TensorStore and Orbax, which raise ValueError for everything, speak of a file's contents.
_BAD_CONTENTS = re.compile(
    "^(DATA_LOSS|NOT_FOUND|OUT_OF_RANGE):|Invalid JSON|Sharding of jax.Array cannot be None"
    "|^FAILED_PRECONDITION:.*Not enough data|Error decoding (b-tree node|manifest)"
    "|^TypeHandler lookup failed|is not a valid KeyType"
)


def _named(tree: object) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _checksum(arrays: Mapping[str, Array]) -> Array:
    """Returns the sum of each member's values as unsigned integers, `(members,)`.

    Integer sums do not depend on their order, so every device and sharding gives the same result.
    """
    words = (a.view(f"uint{8 * a.dtype.itemsize}") for a in arrays.values())
    sums = (word.reshape(len(word), -1).sum(1, dtype=np.uint32) for word in words)
    return functools.reduce(operator.add, sums)


@jax.jit
def _intact(arrays: dict[str, jax.Array], checksum: jax.Array, members: int) -> jax.Array:
    return jnp.all((_checksum(arrays) == checksum) | (jnp.arange(len(checksum)) >= members))


_checksum_on_devices = jax.jit(_checksum)


def _checksum_in_place(arrays: Mapping[str, Array]) -> Array:
    """Computes the checksum where the arrays are, with NumPy if they are on one CPU device."""
    example = next(iter(arrays.values()))
    if isinstance(example, np.ndarray):
        return _checksum(arrays)
    if example.sharding.num_devices > 1 or jax.default_backend() != "cpu":
        return _checksum_on_devices(arrays)
    return jax.device_put(_checksum(jax.device_get(arrays)), example.sharding)


@root_logger.preserved()
def save(path: epath.Path, tree: object) -> None:
    """Saves a checkpoint, and replaces any at that path.

    Every process of a job must call it, and writes its own shards. Readers ignore the checkpoint
    until `files.is_committed` is true of it.

    Args:
      path: The checkpoint's folder.
      tree: A pytree of arrays, each `(members, …)`.

    Raises:
      UserError: If it cannot be written, as when the disk is full.
    """
    import orbax.checkpoint as ocp

    lock.confirm(path)
    arrays = _named(tree)
    arrays["checksum"] = _checksum_in_place(arrays)
    # Weights hardly compress, and trying would take most of the time of a save.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False)
    try:
        with _saving:
            ocp.Checkpointer(handler).save(path, args=ocp.args.PyTreeSave(arrays), force=True)
    except (OSError, ValueError) as error:
        if full := _NO_ROOM.search(str(error)):
            raise UserError(
                f"Could not write {path}: {full[0]}. Once there is room on the disk, the same "
                "command resumes."
            ) from None
        # Saving waits for the job's other processes, so the loss of one can also show here.
        lost = " Another process of the job may have died." if jax.process_count() > 1 else ""
        raise UserError(
            f"Could not write {path}: {first_line(error)}.{lost} The same command resumes."
        ) from error


@functools.cache
def _draining_reader() -> type:
    """Returns an Orbax handler that lets all of its reads end before it reports a failed one.

    Orbax reads the arrays concurrently, and closes its event loop at the first failure. Each read
    that was still under way would then print a traceback of its own.
    """
    import orbax.checkpoint as ocp

    class DrainingReader(ocp.BasePyTreeCheckpointHandler):
        async def _maybe_deserialize(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super()._maybe_deserialize(*args, **kwargs)
            except Exception:
                # The loop is Orbax's own, made for this checkpoint.
                while others := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.gather(*others, return_exceptions=True)
                raise

    return DrainingReader


def local_handler() -> Any:
    """Returns an Orbax handler that reads on this process alone, and so leaves no other waiting."""
    import orbax.checkpoint as ocp

    process = jax.process_index()
    this_process_only = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}
    )
    reader = _draining_reader()(multiprocessing_options=this_process_only)
    return ocp.PyTreeCheckpointHandler(
        multiprocessing_options=this_process_only, handler_impl=reader
    )


@root_logger.preserved()
def _load(path: epath.Path, args: Any = None) -> dict[str, Any] | None:
    """Returns a checkpoint's arrays, or None with a warning if it is damaged."""
    if not files.is_committed(path):
        _warn_of_damage(path, "its save did not finish")
        return None
    try:
        return local_handler().restore(path, args=args)
    except Exception as error:
        obstacle = _obstacle_to_reading(path) if _means_damage(error) else error
        if obstacle is None:
            _warn_of_damage(path, first_line(error.__cause__ or error))
            return None
        # Training would go back to an earlier step and remove the later ones, which may be intact.
        raise UserError(
            f"Could not read {path}: {first_line(obstacle)}. Nothing was removed, and the same "
            "command resumes once it can be read. To go on without it, delete it."
        ) from error


def _means_damage(error: BaseException) -> bool:
    """Returns whether an error is known to mean a missing or malformed file, and so will last."""
    if isinstance(error, FileNotFoundError | json.JSONDecodeError | UnicodeDecodeError | KeyError):
        return True
    if isinstance(error, ValueError) and _BAD_CONTENTS.search(str(error)):
        return True
    return error.__cause__ is not None and _means_damage(error.__cause__)


def _obstacle_to_reading(folder: epath.Path) -> OSError | None:
    """Opens each file, and returns the first error. Orbax reports a forbidden file as missing."""
    try:
        for path in folder.iterdir():
            if not path.is_dir():
                path.open("rb").close()
            elif obstacle := _obstacle_to_reading(path):
                return obstacle
    except OSError as error:
        return error
    return None


def read(path: epath.Path) -> dict[str, np.ndarray] | None:
    """Reads a whole checkpoint into NumPy arrays, as is done for measurements.

    Returns:
      The arrays by name. None if there is no checkpoint, or, with a warning, if it is damaged.

    Raises:
      UserError: If it cannot be read for another reason, such as a missing permission.
    """
    arrays = _load(path) if files.is_committed(path) else None
    if arrays is None:
        return None
    checksum = arrays.pop("checksum", None)
    if not arrays or not np.array_equal(checksum, _checksum(arrays)):
        _warn_of_damage(path, "its checksum is wrong")
        return None
    return arrays


def restore(path: epath.Path, like: Tree, members: int) -> Tree | None:
    """Reads a checkpoint onto the devices. Every process of a job must call it.

    Args:
      path: The checkpoint's folder.
      like: A pytree of arrays or of `jax.ShapeDtypeStruct`, with the shapes and shardings wanted.
      members: How many rows of each array are members. The rest are padding, which is cut or filled
        with zeros to fit `like`.

    Returns:
      The arrays in the structure of `like`, or None with a warning if the checkpoint is damaged.

    Raises:
      UserError: If it cannot be read for another reason, such as a missing permission.
    """
    import orbax.checkpoint as ocp

    shapes = _named(like)
    example = next(iter(shapes.values()))
    shapes["checksum"] = jax.ShapeDtypeStruct(
        example.shape[:1], np.uint32, sharding=example.sharding
    )
    restore_args = {
        name: ocp.ArrayRestoreArgs(sharding=s.sharding, global_shape=s.shape, strict=False)
        for name, s in shapes.items()
    }
    arrays = _load(path, ocp.args.PyTreeRestore(shapes, restore_args=restore_args))
    loaded = arrays is not None
    if arrays is None:  # The check runs on all devices, so this process must take part in it.
        arrays = {
            name: jnp.zeros(s.shape, s.dtype, device=s.sharding) for name, s in shapes.items()
        }
    checksum = arrays.pop("checksum")
    if not _intact(arrays, checksum, members) and loaded:
        _warn_of_damage(path, "its checksum is wrong")
        return None
    leaves = [arrays[name] for name in shapes if name != "checksum"]
    return jax.tree.unflatten(jax.tree.structure(like), leaves) if loaded else None


def _warn_of_damage(path: epath.Path, cause: str) -> None:
    log.warning("The checkpoint %s is damaged (%s), so it is ignored.", path, cause)

"""The processes of a `jax.distributed` job: which one leads, and how the others wait for it.

A run on its own is a job of one process, where all of this costs nothing. JAX is imported late,
since `--help` and `--mode=report` reach this file and need none of it.
"""

import functools
import itertools
import pickle
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ntk_vs_finite.errors import UserError, first_line

T = TypeVar("T")

# In effect no limit. The job's heartbeats, and not this, tell that a process has died.
_PATIENCE_MS = 20 * 86_400_000
_BLOCK = 1024  # Messages are padded to whole blocks, so that few programs are compiled.
_meetings = itertools.count()


def check_devices() -> None:
    """Starts JAX's backends, and refuses a `JAX_PLATFORMS` that this machine cannot meet."""
    import jax

    wanted = (jax.config.values["jax_platforms"] or "").split(",")[0]
    cure = "Install JAX for that device, or unset JAX_PLATFORMS to use what there is."
    try:
        found = jax.default_backend()
    except RuntimeError as error:
        raise UserError(f"JAX could not start: {first_line(error)}.") from None
    except AssertionError:  # JAX passes over `cuda` where it sees no GPU, and is left with nothing.
        found = None
    if found is None or (found == "cpu" and wanted not in ("", "cpu")):
        raise UserError(f"JAX_PLATFORMS asks for {wanted}, but JAX finds no such device. {cure}")


def leads() -> bool:
    """Whether this is the first process, which alone holds the folder and writes the table."""
    import jax

    return jax.process_index() == 0


def size() -> int:
    import jax

    return jax.process_count()


def meet() -> None:
    """Waits until every process is here, however long that takes.

    A collective would not do: Gloo, NCCL and JAX's shutdown each give up on a late process.
    """
    if size() > 1:
        import orbax.checkpoint as ocp  # Slow to import, and a closed form alone never needs it.

        barrier = ocp.multihost.get_barrier_sync_fn()
        barrier(key=f"ntk_vs_finite_{next(_meetings)}", timeout_ms=_PATIENCE_MS)


def on_first(work: Callable[[], T]) -> T:
    """Does `work` on the first process alone. All of them wait, and get its result or its error.

    Every process must make the same calls in the same order. The result should be small.
    """
    if size() == 1:
        return work()
    if not leads():
        result, failure = pickle.loads(_broadcast(b""))
        if failure is not None:
            raise UserError(failure)
        return result
    try:
        result = work()
    except Exception as error:
        _broadcast(pickle.dumps((None, _describe(error))))
        raise
    _broadcast(pickle.dumps((result, None)))
    return result


def _describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"The job's first process failed: {type(error).__name__}: {error}"


def _broadcast(message: bytes) -> bytes:
    """The first process's `message`."""
    from jax.experimental import multihost_utils

    meet()
    _connect()
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    padded = np.frombuffer(message.ljust(length + -length % _BLOCK, b"\0"), np.uint32)
    return np.asarray(multihost_utils.broadcast_one_to_all(padded)).tobytes()[:length]


@functools.cache
def _connect() -> None:
    """Runs a collective over each set of devices that will have one, while the processes are level.

    Gloo connects a set at its first collective, and waits only 30 s for the others to get there.
    """
    import jax
    from jax.experimental import multihost_utils

    multihost_utils.process_allgather(np.zeros(1))
    spread = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), "all"), jax.P("all"))
    zeros = np.zeros(jax.device_count(), np.float32)
    array = jax.make_array_from_callback(zeros.shape, spread, zeros.__getitem__)
    multihost_utils.process_allgather(array, tiled=True)

"""Coordinates the processes of a `jax.distributed` job.

All processes train. The first one, the leader, alone holds the folder and analyses the run, while
the others wait for it or take a share of its work. A run on its own is a job of one process.

JAX is imported inside the functions, since `--help` imports this file and should not wait for it.
"""

import functools
import itertools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ntk_vs_finite.errors import UserError, first_line

T = TypeVar("T")

# Twenty days, so in effect no limit. It is the job's heartbeats that detect a dead process.
_BARRIER_TIMEOUT_MS = 20 * 86_400_000
_BLOCK = 1024  # Messages are padded to whole blocks, so that few programs are compiled.
_barrier_ids = itertools.count()
_others_wait = False  # Whether this is the first process, at work inside `on_first`.


class Part(NamedTuple):
    """One process's position among those that share some work.

    Attributes:
      rank: Its index, from 0.
      size: The number of processes that share the work.
    """

    rank: int
    size: int


def check_devices() -> None:
    """Starts JAX's backends, and refuses a `JAX_PLATFORMS` that this machine cannot meet."""
    import jax

    wanted = (jax.config.values["jax_platforms"] or "").split(",")[0]
    cure = "Install JAX for that device, or unset JAX_PLATFORMS to use what there is."
    try:
        backend = jax.default_backend()
    except RuntimeError as error:
        raise UserError(f"JAX could not start: {first_line(error)}.") from None
    except AssertionError:  # JAX passes over `cuda` where it sees no GPU, and is left with nothing.
        backend = None
    if backend is None or (backend == "cpu" and wanted not in ("", "cpu")):
        raise UserError(f"JAX_PLATFORMS asks for {wanted}, but JAX finds no such device. {cure}")


def is_leader() -> bool:
    """Returns whether this is the first process, which holds the folder and writes the table."""
    import jax

    return jax.process_index() == 0


def size() -> int:
    """Returns the number of processes in the job."""
    import jax

    return jax.process_count()


def barrier() -> None:
    """Waits until every process has called it, however long that takes.

    A collective operation would not do, since Gloo and NCCL give up on a process that is late.
    """
    if size() > 1:
        import orbax.checkpoint as ocp  # Slow to import, and a closed form alone never needs it.

        wait = ocp.multihost.get_barrier_sync_fn()
        wait(key=f"ntk_vs_finite_{next(_barrier_ids)}", timeout_ms=_BARRIER_TIMEOUT_MS)


def on_first(work: Callable[[], T]) -> T:
    """Calls `work` on the first process alone, while the others wait.

    Every process must make the same calls in the same order.

    Returns:
      The result of `work`, on every process. It must pickle, and should be small.

    Raises:
      UserError: On the other processes, if `work` fails. The first raises the original error.
    """
    global _others_wait
    if size() == 1:
        return work()
    if not is_leader():
        return _help_until_done()
    _others_wait = True
    try:
        result = work()
    except Exception as error:
        _broadcast(pickle.dumps((None, None, _describe(error, "The job's first process"))))
        raise
    finally:
        _others_wait = False
    _broadcast(pickle.dumps((None, result, None)))
    return result


def available_processes() -> int:
    """Returns how many processes would share the work of a call of `on_all` made here."""
    return size() if _others_wait else 1


def on_all(function: Callable[..., T], *arguments: Any) -> list[T]:
    """Shares work among the processes that are waiting in `on_first`.

    Outside `on_first` no process is waiting, so the caller does all of the work as the only part.

    Args:
      function: Each process calls `function(part, *arguments)` with its own `Part`. It must pickle,
        and so must its result.
      *arguments: Sent to every process.

    Returns:
      The results, in the order of the processes.

    Raises:
      UserError: If the function fails in shared work, on any process.
    """
    if not _others_wait:
        return [function(Part(0, 1), *arguments)]
    task = functools.partial(_take_part, function, arguments)
    _broadcast(pickle.dumps((task, None, None)))
    results, failures = zip(*map(pickle.loads, _gather(task())), strict=True)
    if any(failures):
        raise UserError(next(filter(None, failures)))
    return list(results)


def _help_until_done() -> Any:
    """Runs the tasks that the first process sends, until it sends the result of its work."""
    while True:
        task, result, failure = pickle.loads(_broadcast(b""))
        if failure is not None:
            raise UserError(failure)
        if task is None:
            return result
        _gather(task())


def _take_part(function: Callable[..., Any], arguments: tuple) -> bytes:
    """Returns the pickled result or failure of this process's part. The others wait for either."""
    import jax

    part = Part(jax.process_index(), size())
    try:
        return pickle.dumps((function(part, *arguments), None))
    except Exception as error:
        return pickle.dumps((None, _describe(error, f"The job's process {part.rank}")))


def _describe(error: Exception, who: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{who} failed: {type(error).__name__}: {error}"


def _broadcast(message: bytes) -> bytes:
    """Returns the first process's `message` everywhere, with padding that `pickle` ignores."""
    from jax.experimental import multihost_utils

    barrier()
    _connect()
    blocks = multihost_utils.broadcast_one_to_all(_blocks(message))
    return np.asarray(multihost_utils.broadcast_one_to_all(_padded(message, blocks))).tobytes()


def _gather(message: bytes) -> list[bytes]:
    """Returns every process's `message`, padded to the same length."""
    from jax.experimental import multihost_utils

    barrier()
    blocks = multihost_utils.process_allgather(_blocks(message)).max()
    return [row.tobytes() for row in multihost_utils.process_allgather(_padded(message, blocks))]


def _blocks(message: bytes) -> np.int32:
    return np.int32(-(-len(message) // _BLOCK))


def _padded(message: bytes, blocks: np.ndarray) -> np.ndarray:
    return np.frombuffer(message.ljust(int(blocks) * _BLOCK, b"\0"), np.uint32)


@functools.cache
def _connect() -> None:
    """Runs a first collective operation on each set of devices, while the processes are in step.

    Gloo connects a set at its first collective, and waits only 30 s for the others to get there.
    """
    import jax
    from jax.experimental import multihost_utils

    multihost_utils.process_allgather(np.zeros(1))
    spread = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), "all"), jax.P("all"))
    zeros = np.zeros(jax.device_count(), np.float32)
    array = jax.make_array_from_callback(zeros.shape, spread, zeros.__getitem__)
    multihost_utils.process_allgather(array, tiled=True)

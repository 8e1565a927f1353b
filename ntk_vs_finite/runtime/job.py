"""The processes of a `jax.distributed` job: which one leads, and how the others wait for it.

A run on its own is a job of one process, where all of this costs nothing. JAX is imported late,
since `--help` and `--mode=report` reach this file and need none of it.
"""

import functools
import itertools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ntk_vs_finite.errors import UserError, first_line

T = TypeVar("T")

# In effect no limit. The job's heartbeats, and not this, tell that a process has died.
_PATIENCE_MS = 20 * 86_400_000
_BLOCK = 1024  # Messages are padded to whole blocks, so that few programs are compiled.
_meetings = itertools.count()
_others_wait = False  # Whether this is the first process, at work inside `on_first`.


class Part(NamedTuple):
    """One process among those that share some work."""

    rank: int
    size: int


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


def is_leader() -> bool:
    """Whether this is the first process, which alone holds the folder and writes the table."""
    import jax

    return jax.process_index() == 0


def size() -> int:
    import jax

    return jax.process_count()


def barrier() -> None:
    """Waits until every process is here, however long that takes.

    A collective would not do: Gloo, NCCL and JAX's shutdown each give up on a late process.
    """
    if size() > 1:
        import orbax.checkpoint as ocp  # Slow to import, and a closed form alone never needs it.

        wait = ocp.multihost.get_barrier_sync_fn()
        wait(key=f"ntk_vs_finite_{next(_meetings)}", timeout_ms=_PATIENCE_MS)


def on_first(work: Callable[[], T]) -> T:
    """Does `work` on the first process alone. All of them wait, and get its result or its error.

    Every process must make the same calls in the same order. The result should be small.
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
    """How many processes would take part in `on_all` here."""
    return size() if _others_wait else 1


def on_all(function: Callable[..., T], *arguments: Any) -> list[T]:
    """Each process's `function(part, *arguments)`, all of which must pickle.

    Inside `on_first` the processes that wait take their parts. Elsewhere this one does it all.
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
    while True:
        task, result, failure = pickle.loads(_broadcast(b""))
        if failure is not None:
            raise UserError(failure)
        if task is None:
            return result
        _gather(task())


def _take_part(function: Callable[..., Any], arguments: tuple) -> bytes:
    """A failure is an answer too, since the others wait for one."""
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
    """The first process's `message`, with padding, which `pickle` ignores."""
    from jax.experimental import multihost_utils

    barrier()
    _connect()
    blocks = multihost_utils.broadcast_one_to_all(_blocks(message))
    return np.asarray(multihost_utils.broadcast_one_to_all(_padded(message, blocks))).tobytes()


def _gather(message: bytes) -> list[bytes]:
    """Every process's, with padding too."""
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

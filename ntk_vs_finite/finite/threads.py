"""Trains several widths at once, each in a thread.

One width leaves its device idle while it is traced, compiled and saved, and during its small
matrix products. No width reads another's numbers, so the results do not depend on their order.
"""

import contextlib
from collections.abc import Callable, Iterable
from concurrent import futures

import jax

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import Terminated
from ntk_vs_finite.finite import memory
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.runtime import host
from ntk_vs_finite.training.setup import TrainingSetup

_MAX_THREADS = 3  # More would only wait for Python's global lock.


def count(setup: TrainingSetup, data: Dataset, devices: Devices) -> int:
    """Returns how many widths to train at once. A user's own code is never run in a thread."""
    if devices.mesh.size > 1 or setup.has_user_code or _inside_a_jax_scope():
        return 1
    widths = setup.finite.widths
    shares = [memory.choose_layout(setup, data, width, devices).share for width in widths]
    # Half of the memory stays free, so that each width gets the layout that it would have alone.
    fitting = int(0.5 / max(shares, default=1))
    ensembles = len(widths) * len(setup.weight_variances)
    return max(1, min(fitting, ensembles, max(2, host.cores()), _MAX_THREADS))


def _inside_a_jax_scope() -> bool:
    """Whether a setting such as `with jax.default_prng_impl(…)` holds on this thread alone."""
    with futures.ThreadPoolExecutor(1) as pool:
        return jax.config.values != pool.submit(lambda: jax.config.values).result()


def run(jobs: Iterable[Callable[[], None]], threads: int, halt: Callable[[], None]) -> None:
    """Runs jobs in order, several at a time, and raises the first error among them.

    Args:
      jobs: The functions to call. The next is taken only when a thread is free for it.
      threads: How many run at once. With 1, they all run on the calling thread.
      halt: Is called at the first error, to ask the running jobs to end early with `Terminated`.
    """
    if threads == 1:
        for job in jobs:
            job()
        return
    running: set[futures.Future[None]] = set()
    with futures.ThreadPoolExecutor(threads) as pool:
        try:
            for job in jobs:
                running.add(pool.submit(job))
                if len(running) == threads:
                    running = _wait_for_one(running)
            while running:
                running = _wait_for_one(running)
        except BaseException:
            halt()
            for future in running:  # A job that fails to save must not look like an orderly end.
                with contextlib.suppress(Terminated):
                    future.result()
            raise


def _wait_for_one(running: set[futures.Future[None]]) -> set[futures.Future[None]]:
    """Waits until a job ends, raises its error if it had one, and returns those still running."""
    ended, rest = futures.wait(running, return_when=futures.FIRST_COMPLETED)
    for future in ended:
        future.result()
    return rest

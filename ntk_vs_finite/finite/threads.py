"""Several widths at once, each in a thread.

A width leaves its device idle while it is traced, compiled and saved, and inside its small
products. No width reads another's numbers, so their order changes none.
"""

import contextlib
from collections.abc import Callable, Iterable
from concurrent import futures

import jax

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import Terminated
from ntk_vs_finite.finite import memory
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.runtime import host
from ntk_vs_finite.training.setup import TrainingSetup

_MOST = 3  # More would only wait for Python's lock.


def count(setup: TrainingSetup, data: Dataset, devices: Devices) -> int:
    """How many widths to train at once. The user's own code is never put in a thread."""
    finite = setup.finite
    if devices.mesh.size > 1 or setup.has_user_code or _inside_a_jax_scope():
        return 1
    learners = (Learner.build(setup.model, setup.recipe, data, width) for width in finite.widths)
    plans = (
        memory.plan(each, data, devices, finite.memory_gb, finite.members) for each in learners
    )
    # Half stays free, so that a width is planned as it would be alone.
    fit = int(0.5 / max((plan.share for plan in plans), default=1))
    places = len(finite.widths) * len(setup.weight_variances)
    return max(1, min(fit, places, max(2, host.cores()), _MOST))


def _inside_a_jax_scope() -> bool:
    """A setting such as `with jax.default_prng_impl(…)` holds on its own thread alone."""
    with futures.ThreadPoolExecutor(1) as pool:
        return jax.config.values != pool.submit(lambda: jax.config.values).result()


def run(tasks: Iterable[Callable[[], None]], lanes: int, halt: Callable[[], None]) -> None:
    """Begins each in its turn. At the first error, `halt` asks the others to end early."""
    if lanes == 1:
        for task in tasks:
            task()
        return
    running: set[futures.Future[None]] = set()
    with futures.ThreadPoolExecutor(lanes) as pool:
        try:
            for task in tasks:
                running.add(pool.submit(task))
                if len(running) == lanes:
                    running = _after_the_next(running)
            while running:
                running = _after_the_next(running)
        except BaseException:
            halt()
            for each in running:  # One that fails to save must not pass for an orderly end.
                with contextlib.suppress(Terminated):
                    each.result()
            raise


def _after_the_next(running: set[futures.Future[None]]) -> set[futures.Future[None]]:
    ended, rest = futures.wait(running, return_when=futures.FIRST_COMPLETED)
    for each in ended:
        each.result()
    return rest

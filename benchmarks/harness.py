"""Measures the time and the peak memory of a benchmark."""

import concurrent.futures
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Cost(NamedTuple):
    """What a piece of work took, in seconds and in peak resident memory, and what it returned."""

    seconds: float
    gigabytes: float
    result: Any

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s in {self.gigabytes:.2f} GB"


def timed(work: Callable[[], Any], repeats: int = 1, warm_up: bool = False) -> tuple[float, Any]:
    """Returns the seconds that `work` takes, and its last result.

    Args:
      work: The function to time.
      repeats: How often to time it. The shortest time counts.
      warm_up: Whether to call it once beforehand, which leaves compilation out.
    """
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def cost(contender: Callable[..., tuple[float, Any]], *arguments: Any) -> Cost:
    """Runs a function in a new process, so that the peak memory is its own.

    Args:
      contender: Returns the seconds that it has measured and a result, as `timed` does.
      *arguments: Passed to it. They must pickle.
    """
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(_measure, contender, *arguments).result()


def _measure(contender: Callable[..., tuple[float, Any]], *arguments: Any) -> Cost:
    seconds, result = contender(*arguments)
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return Cost(seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024), result)

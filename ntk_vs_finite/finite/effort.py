"""How hard XLA should try. On a CPU, optimising a program can take longer than it ever saves.

The choice follows from sizes and never from a clock, so a resumed run rounds as it did before.
"""

import functools
import math
import threading
from typing import NamedTuple

import jax


class Effort(NamedTuple):
    """It suits a program that goes over fewer than `numbers` in all."""

    numbers: float
    options: tuple[tuple[str, int], ...] = ()


_SIMPLE = (("xla_cpu_use_fusion_emitters", False), ("xla_cpu_parallel_codegen_split_count", 1))

# Each compiles in under half the time of the next. For each number that they go over, plain code
# loses about 10 ns, and light code 1 to 3 ns.
PLAIN = Effort(4e7, (*_SIMPLE, ("xla_backend_optimization_level", 0)))
LIGHT = Effort(5e8, (*_SIMPLE, ("xla_backend_optimization_level", 1)))
FULL = Effort(math.inf)

_trying = threading.Lock()  # A second thread could read JAX's cache while the first is writing it.


def suited_to(numbers: float) -> Effort:
    return next((effort for effort in (PLAIN, LIGHT) if numbers < effort.numbers), FULL)


def options(effort: Effort) -> dict[str, int]:
    """Those that this XLA still has."""
    with _trying:
        return {name: value for name, value in effort.options if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: int) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True

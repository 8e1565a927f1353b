"""How hard XLA should try. On a CPU, optimising a program can take longer than it ever saves.

The choice follows from sizes and never from a clock, so a resumed run rounds as it did before.
"""

import functools

import jax

# Plain code loses about 10 ns for each number that it goes over, and compiles 1 to 3 s sooner.
_WORTH_OPTIMIZING = 1e8
_PLAIN = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


def is_slight(numbers: float) -> bool:
    """Whether a CPU program that goes over so many numbers in all is best left plain."""
    return numbers < _WORTH_OPTIMIZING


@functools.cache
def plain_options() -> dict[str, int]:
    """Empty under an XLA that no longer has them."""
    try:
        jax.jit(lambda: 0, compiler_options=_PLAIN).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _PLAIN

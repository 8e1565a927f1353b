"""How much of the host's memory each solver needs, and the refusal of a run that lacks it.

The memory that is free decides only whether a run goes ahead. It never changes how the run is
solved, so that one config gives one table on every machine where it fits.
"""

from collections.abc import Callable

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.kernels import Kernel, blocks
from ntk_vs_finite.runtime import host

BASIS = 6144  # The most vectors of the iterative solver, which decomposes a matrix of that size.


def bytes_needed(train: int, test: int, matrices: int) -> float:
    """Returns the exact solver's peak memory in bytes.

    The peak is reached either in the eigendecomposition or in the Gibbs information of a hidden
    layer.

    Args:
      train, test: The numbers of training and test points.
      matrices: How many whole kernels the Gibbs information holds at once.
    """
    return 8 * max(7 * train**2 + 6 * train * test, (matrices + 4) * train**2) + 1e9


def exact_bytes(kernel: Kernel, data: Dataset) -> float:
    """Returns the exact solver's peak memory for this kernel and data set, in bytes."""
    return bytes_needed(
        len(data.train), len(data.test), kernel.gibbs_matrices(data.train.x.shape[1:])
    )


def check_closed_form(kernel: Kernel, data: Dataset) -> None:
    """Checks that the whole kernel can be held and decomposed, as the exact solver does.

    Raises:
      UserError: If it needs more memory than is free, or has more rows than LAPACK can decompose.
        The message gives a size that would fit.
    """
    train, test, free = len(data.train), len(data.test), host.free_memory()
    matrices, needed = kernel.gibbs_matrices(data.train.x.shape[1:]), exact_bytes(kernel, data)
    if needed <= free and train <= algebra.MAX_EIGH_ROWS:
        return
    problem = (
        f"The closed form on {train:,} training and {test:,} test points needs "
        f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free."
    )
    if train > algebra.MAX_EIGH_ROWS:
        problem += (
            f" On any machine, LAPACK can decompose a kernel of at most {algebra.MAX_EIGH_ROWS:,} "
            "points."
        )
    fits = _points_that_fit(
        min(train, algebra.MAX_EIGH_ROWS), lambda n: bytes_needed(n, min(test, n), matrices), free
    )
    raise _refusal(problem, fits, f" and data.test_size={min(test, fits)}")


def check_kernel(data: Dataset) -> None:
    """Checks that the NTK and the NNGP kernel among the training points can both be held.

    That is all that training needs, to set its step size from the NTK's largest eigenvalue.

    Raises:
      UserError: If they need more memory than is free.
    """
    train, free = len(data.train), host.free_memory()
    # Where inputs repeat, both are built on the distinct ones and then copied out.
    copies = 2 if len(blocks.distinct_rows(data.train.x)[0]) == train else 4

    def needed(points: int) -> float:
        return 8 * copies * points**2 + 1e9

    if needed(train) > free:
        raise _refusal(
            f"The kernel on {train:,} training points, which sets the step size, needs "
            f"{needed(train) / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free.",
            _points_that_fit(train, needed, free),
        )


def basis_size(points: int) -> int:
    """Returns the most vectors in the iterative solver's basis, for `points` training points."""
    return min(points, BASIS)


def iterative_bytes(points: int) -> float:
    """Returns the bytes that the iterative solver needs for `points` training points.

    They hold its basis, and some thousands of vectors for inputs, results and draws. The kernel is
    not counted, since any block of it that finds no room is computed again when it is needed.
    """
    return 8 * points * (basis_size(points) + 3000) + 1e9


def check_iterative(data: Dataset, kernel: Kernel | None = None) -> None:
    """Checks that the iterative solver's vectors can be held.

    Args:
      data: The training and test points.
      kernel: If given, there must also be room for it to draw initial outputs.

    Raises:
      UserError: If they need more memory than is free.
    """
    train, test, free = len(data.train), len(data.test), host.free_memory()
    if (needed := _iterative_total(kernel, train, test)) > free:
        raise _refusal(
            f"The iterative solver on {train:,} training points needs {needed / 1e9:,.1f} GB of "
            f"memory for its vectors, and {free / 1e9:.1f} GB is free.",
            _points_that_fit(train, lambda n: _iterative_total(kernel, n, test), free),
            " and infinite.solver=iterative",
        )


def iterative_alternative(data: Dataset, kernel: Kernel | None) -> str:
    """Returns a sentence for the exact solver's refusals: whether `check_iterative` would pass."""
    needed = _iterative_total(kernel, len(data.train), len(data.test))
    verdict = "would fit" if needed <= host.free_memory() else "does not fit either"
    return f"infinite.solver=iterative needs {needed / 1e9:,.1f} GB for all points, and {verdict}."


def _iterative_total(kernel: Kernel | None, train: int, test: int) -> float:
    """Returns the bytes of the iterative solver's vectors, and of the kernel's draws if given."""
    return iterative_bytes(train) + (kernel.draw_bytes(train, test) if kernel else 0.0)


def _points_that_fit(points: int, needed: Callable[[int], float], free: float) -> int:
    """Returns a size up to `points` that fits, rounded down to two digits, or 0 if none does."""
    while points >= 2 and needed(points) > 0.9 * free:
        points = int(points * 0.95)
    return points - points % 10 ** max(0, len(str(points)) - 2) if points >= 2 else 0


def _refusal(problem: str, train_size: int, other_settings: str = "") -> UserError:
    if not train_size:
        return UserError(f"{problem} Free some memory, or use a larger machine.")
    return UserError(
        f"{problem} A run with data.train_size={train_size}{other_settings} would fit."
    )

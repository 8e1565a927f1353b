"""How much of the host's memory each solver needs, and the refusal of a run that lacks it.

The memory that is free decides only whether a run goes ahead. It never changes how the run is
solved, so that one config gives one table on every machine where it fits.
"""

import math
from collections.abc import Callable

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import algebra, kernels
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.layers import LayerContext, kernel, sequential
from ntk_vs_finite.runtime import host

BASIS = 6144  # The most vectors of the iterative solver, which decomposes a matrix of that size.
_TILE_ARRAYS = 8  # Both kernels, before a layer and after it, and temporaries.


def bytes_needed(train: int, test: int, positions: int) -> float:
    """Returns the exact solver's peak memory in bytes.

    The peak is reached either in the eigendecomposition or in the Gibbs information of a hidden
    layer, which holds one kernel for each of the layer's `positions`.

    Args:
      train, test: The numbers of training and test points.
      positions: The most positions that a hidden layer has. A dense layer has one.
    """
    return 8 * max(7 * train**2 + 6 * train * test, (positions + 4) * train**2) + 1e9


def exact_bytes(model: Layered, data: Dataset) -> float:
    """Returns the exact solver's peak memory for this network and data set, in bytes."""
    return bytes_needed(len(data.train), len(data.test), _positions(model, data))


def check_closed_form(model: Layered, data: Dataset) -> None:
    """Checks that the whole kernel can be held and decomposed, as the exact solver does.

    Raises:
      UserError: If it needs more memory than is free, or has more rows than LAPACK can decompose.
        The message gives a size that would fit.
    """
    train, test, free = len(data.train), len(data.test), host.free_memory()
    positions, needed = _positions(model, data), exact_bytes(model, data)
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
        min(train, algebra.MAX_EIGH_ROWS), lambda n: bytes_needed(n, min(test, n), positions), free
    )
    raise _refusal(problem, fits, f" with data.test_size={min(test, fits)}")


def check_kernel(data: Dataset) -> None:
    """Checks that the NTK and the NNGP kernel among the training points can both be held.

    That is all that training needs, to set its step size from the NTK's largest eigenvalue.

    Raises:
      UserError: If they need more memory than is free.
    """
    train, free = len(data.train), host.free_memory()
    # Where inputs repeat, both are built on the distinct ones and then copied out.
    copies = 2 if len(kernels.distinct(data.train.x)[0]) == train else 4

    def needed(points: int) -> float:
        return 8 * copies * points**2 + 1e9

    if needed(train) > free:
        raise _refusal(
            f"The kernel on {train:,} training points, which sets the step size, needs "
            f"{needed(train) / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free.",
            _points_that_fit(train, needed, free),
        )


def basis_size(points: int) -> int:
    """Returns the most vectors in the iterative solver's basis, for so many training points."""
    return min(points, BASIS)


def iterative_bytes(points: int) -> float:
    """Returns the bytes that the iterative solver needs for so many training points.

    They hold its basis, and some thousands of vectors for inputs, results and draws. The kernel is
    not counted, since any block of it that finds no room is computed again when it is needed.
    """
    return 8 * points * (basis_size(points) + 3000) + 1e9


def check_iterative(data: Dataset) -> None:
    """Checks that the iterative solver's vectors can be held.

    Raises:
      UserError: If they need more memory than is free.
    """
    train, free = len(data.train), host.free_memory()
    if (needed := iterative_bytes(train)) > free:
        raise _refusal(
            f"The iterative solver on {train:,} training points needs {needed / 1e9:,.1f} GB of "
            f"memory for its vectors, and {free / 1e9:.1f} GB is free.",
            _points_that_fit(train, iterative_bytes, free),
            " with infinite.solver=iterative",
        )


def iterative_alternative(data: Dataset) -> str:
    """Returns a sentence for the exact solver's refusals: whether the iterative one would fit."""
    needed = iterative_bytes(len(data.train))
    verdict = "would fit" if needed <= host.free_memory() else "does not fit either"
    return f"infinite.solver=iterative needs {needed / 1e9:,.1f} GB for all points, and {verdict}."


def check_tile(network: kernels.AnalyticKernel, x: np.ndarray) -> None:
    """Tiles shrink as images grow, but none is smaller than one pair of points."""
    layers = network.model.layers
    size = network.formula(layers, (), x, len(x)).size
    entries = kernel.entries_per_pair(layers, x.shape[1:]) * (size**2 + 2 * size)
    needed, free = 8 * _TILE_ARRAYS * entries, host.free_memory()
    if needed > free:
        raise UserError(
            f"The kernel of inputs of shape {x.shape[1:]} needs {needed / 1e9:,.1f} GB of memory "
            f"for its smallest tile, and {free / 1e9:.1f} GB is free. Use smaller images, or "
            "layers that do not mix positions, as pooling and attention do."
        )


def _positions(model: Layered, data: Dataset) -> int:
    """The most positions that any hidden layer has."""
    context = LayerContext(data.train.x.shape[1:], model.widths(1, 1))
    shapes = (sequential.output_shape(hidden.before, context) for hidden in model.hidden_layers)
    return max(map(math.prod, shapes), default=1)


def _points_that_fit(points: int, needed: Callable[[int], float], free: float) -> int:
    """At most `points`, rounded down to two digits. Zero if not even two points would fit."""
    while points >= 2 and needed(points) > 0.9 * free:
        points = int(points * 0.95)
    return points - points % 10 ** max(0, len(str(points)) - 2) if points >= 2 else 0


def _refusal(problem: str, train_size: int, other_settings: str = "") -> UserError:
    if not train_size:
        return UserError(f"{problem} Free some memory, or use a larger machine.")
    return UserError(f"{problem} data.train_size={train_size}{other_settings} would fit.")

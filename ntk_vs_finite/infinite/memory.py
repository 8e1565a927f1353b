"""Whether the kernel and the closed form fit in the host's memory."""

import math
from collections.abc import Callable

import numpy as np

from ntk_vs_finite import host
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import kernels
from ntk_vs_finite.models import kernel, layer
from ntk_vs_finite.models.layered import Layered

BASIS = 6144  # The most vectors of the iterative solver, which decomposes a matrix of that size.
_TILE_ARRAYS = 8  # Both kernels, before a layer and after it, and temporaries.


def bytes_needed(train: int, test: int, positions: int) -> float:
    """The peak: the eigensolver's or the spectrum's arrays, or else a Gibbs layer's kernel."""
    return 8 * max(7 * train**2 + 6 * train * test, (positions + 4) * train**2) + 1e9


def check_closed_form(model: Layered, data: Dataset) -> None:
    """What analysis needs."""
    place = layer.Place(data.train.x.shape[1:], model.widths(1, 1))
    shapes = (layer.output_shape(hidden.before, place) for hidden in model.hidden_layers)
    positions = max(map(math.prod, shapes), default=1)
    train, test, free = len(data.train), len(data.test), host.free_memory()
    needed = bytes_needed(train, test, positions)
    if needed <= free:
        return
    fits = _points_that_fit(train, lambda n: bytes_needed(n, min(test, n), positions), free)
    raise UserError(
        f"The closed form on {train:,} training and {test:,} test points needs "
        f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
        f"data.train_size={fits} with data.test_size={min(test, fits)} would fit."
    )


def check_kernel(data: Dataset) -> None:
    """What training needs: the two kernels among the training points, for the NTK's λmax."""
    train, free = len(data.train), host.free_memory()
    # Where inputs repeat, both are built on the distinct ones and then copied out.
    copies = 2 if len(kernels.distinct(data.train.x)[0]) == train else 4

    def needed(points: int) -> float:
        return 8 * copies * points**2 + 1e9

    if needed(train) > free:
        raise UserError(
            f"The kernel on {train:,} training points, which sets the step size, needs "
            f"{needed(train) / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
            f"data.train_size={_points_that_fit(train, needed, free)} would fit."
        )


def iterative_bytes(points: int, basis: int) -> float:
    """Beside the kernel: the basis, and some thousands of vectors for inputs, results and draws."""
    return 8 * points * (min(points, basis) + 3000) + 1e9


def basis_size(points: int) -> int:
    """As many vectors as fit beside the others, in half of the machine's memory."""
    return int(np.clip(host.total_memory() / (16 * points) - 3000, BASIS // 6, BASIS))


def check_iterative(data: Dataset) -> None:
    """The kernel itself need not fit."""
    train, free = len(data.train), host.free_memory()
    if (needed := iterative_bytes(train, basis_size(train))) > free:
        raise UserError(
            f"The iterative solver on {train:,} training points needs {needed / 1e9:,.1f} GB of "
            f"memory for its vectors, and {free / 1e9:.1f} GB is free. Lower data.train_size."
        )


def check_tile(network: kernels.InfiniteNetwork, x: np.ndarray) -> None:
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


def _points_that_fit(points: int, needed: Callable[[int], float], free: float) -> int:
    """Rounded down to two digits."""
    while points > 2 and needed(points) > 0.9 * free:
        points = int(points * 0.95)
    return max(2, points - points % 10 ** (len(str(points)) - 2) if points > 9 else points)

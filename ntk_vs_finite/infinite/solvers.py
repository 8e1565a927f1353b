"""Which solver takes which recipe, and the curvature that sizes its steps."""

import numpy as np
from scipy import linalg

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.infinite import memory, spectrum
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.infinite.limit import FlowLimit, Limit
from ntk_vs_finite.infinite.spectral import Spectral
from ntk_vs_finite.infinite.stepped import Stepped
from ntk_vs_finite.training.batches import Batches
from ntk_vs_finite.training.recipe import Recipe


def under_flow(network: InfiniteNetwork, data: Dataset, recipe: Recipe, seed: int) -> FlowLimit:
    """For the squared loss, whatever the batches."""
    return Spectral(network, data, recipe, seed)


def takes_steps(recipe: Recipe) -> bool:
    """Whether the limit must be walked through each update, and not mode by mode."""
    return bool(recipe.batch_size) or not recipe.objective.quadratic


def under_steps(network: InfiniteNetwork, data: Dataset, recipe: Recipe, seed: int) -> Limit:
    return (Stepped if takes_steps(recipe) else Spectral)(network, data, recipe, seed)


def curvature(
    network: InfiniteNetwork, data: Dataset, recipe: Recipe, batches: Batches | None
) -> float:
    """The largest that the objective has at infinite width: on the whole set, or on a batch."""
    x = data.train.x
    if batches is None:
        memory.check_kernel(data)
        return recipe.curvature(spectrum.largest_eigenvalue(network, x), len(x), len(x))
    blocks = (network.train(x[rows]).ntk for rows in np.unique(np.sort(batches.first_few), axis=0))
    largest = max(
        linalg.eigvalsh(block, subset_by_index=[len(block) - 1] * 2)[0] for block in blocks
    )
    return recipe.curvature(float(largest), batches.size, len(x))

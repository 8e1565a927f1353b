"""How the branches of a residual network are scaled, so that it has a limit in depth.

A residual block gives `h + scale · branch(h)`. With `L` blocks and `scale = L^(−α)`, the untrained
network stays of one size at any depth if `α ≥ ½` (Hayou et al. 2021). To keep learning, each block
must also change the outputs by about `1/L` in a step. That takes `L^(2α−1)` times the learning rate
under gradient descent, and `L^(α−1)` times under Adam (Bordelon et al. 2023; Yang et al. 2023).

Both follow from two rules. A branch holds its parameters divided by `√rate`, so that plain gradient
descent trains it `rate` times as fast, and so every kernel describes that training. And an
optimiser such as Adam, whose steps ignore the size of the gradient, has that size put back.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax


@dataclasses.dataclass(frozen=True)
class Branch:
    """The two factors of a residual branch. The defaults describe a branch that is not scaled.

    Attributes:
      scale: The factor on the branch's output.
      rate: The factor on the learning rate of its parameters under gradient descent.
    """

    scale: float = 1.0
    rate: float = 1.0

    @classmethod
    def for_depth(cls, depth: int, exponent: float) -> Self:
        """Returns the branch that is multiplied by `depth^(−exponent)`.

        Below an exponent of ½ no rate gives a limit in depth, so the rate is left as it is. An
        exponent of 0 is thus the ordinary residual network, under any optimiser.
        """
        blocks = float(max(depth, 1))
        return cls(blocks**-exponent, blocks ** max(2 * exponent - 1, 0))

    def within(self, outer: "Branch") -> "Branch":
        """Returns the combined factors of this branch, when it lies inside the branch `outer`."""
        return Branch(self.scale * outer.scale, self.rate * outer.rate)

    @property
    def unit(self) -> float:
        """The factor from a parameter as it is stored to the weight that the branch uses."""
        return math.sqrt(self.rate)

    @property
    def gradient_size(self) -> float:
        """The factor by which the scaling multiplies the gradient of a stored parameter."""
        return self.scale * self.unit


# The scaled branches of a network, each with the name of a top-level group of its parameters.
NamedBranches = tuple[tuple[str, Branch], ...]


def by_tensor(branches: NamedBranches, function: Callable[[Branch], float], like: Any) -> Any:
    """Returns a tree in the form of the parameters `like`, with `function` of each one's branch.

    A name also covers the groups that extend it, so `layer_2` covers `layer_2_keys`. Parameters
    that no name covers count as part of a branch that is not scaled.
    """
    by_name = dict(branches)

    def of_tensor(path: jax.tree_util.KeyPath, _: object) -> float:
        group = jax.tree_util.keystr(path[:1], simple=True)
        return function(by_name.get(group) or by_name.get(group.rpartition("_")[0], Branch()))

    return jax.tree.map_with_path(of_tensor, like)

"""The factors that rescale an optimiser's gradients and updates at one width."""

from typing import NamedTuple

import jax
import optax

from ntk_vs_finite.models.branches import NamedBranches, by_tensor
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.scaling.exponents import Exponents


class OptimizerFactors(NamedTuple):
    """Rescales what an optimiser sees and what it returns, so that it acts alike at every width.

    Each factor is a tree in the form of the parameters, with a number for each tensor.

    Attributes:
      gradient: Multiplies the gradient of the loss before the optimiser sees it.
      update: Multiplies the optimiser's update.
      initial: Multiplies the initial parameters before the optimiser sees them.
    """

    gradient: Params
    update: Params
    initial: Params

    @classmethod
    def ones_like(cls, params: Params) -> "OptimizerFactors":
        """Returns the factors that leave an optimiser of these parameters as it is."""
        ones = jax.tree.map(lambda _: 1.0, params)
        return cls(ones, ones, ones)

    def with_branches(self, branches: NamedBranches, relative_steps: bool) -> "OptimizerFactors":
        """Returns the factors for a network whose residual branches are scaled.

        The optimiser sees a branch's gradient at the size that it would have without the scaling,
        and its update is multiplied by the size that was taken out. This changes nothing under
        gradient descent, and makes Adam's steps shrink with depth as those of descent do.

        Args:
          branches: The scaled branches.
          relative_steps: Whether the optimiser sizes its steps by the parameters, as LAMB does. It
            must then see their true size.
        """
        sizes = by_tensor(branches, lambda branch: branch.gradient_size, self.update)
        shown = by_tensor(
            branches,
            lambda branch: branch.unit if relative_steps else 1 / branch.gradient_size,
            self.update,
        )
        return OptimizerFactors(
            optax.tree.div(self.gradient, sizes),
            optax.tree.mul(self.update, sizes),
            optax.tree.mul(self.initial, shown),
        )

    def shown_params(self, init_params: Params, delta: Params) -> Params:
        """Returns the parameters as the optimiser sees them, given their start and their change.

        The change is divided by `update`, so the optimiser sees the moves that it made itself.
        """
        return optax.tree.add(
            optax.tree.mul(init_params, self.initial), optax.tree.div(delta, self.update)
        )


class OptimizerScaling(NamedTuple):
    """An optimiser's measured exponents, and the width at which it is not rescaled."""

    exponents: Exponents
    base_width: int

    def factors(self, width: int, gain: float, units: Params) -> OptimizerFactors:
        """Returns the factors at one width.

        Args:
          width: The width.
          gain: γ, by which the network's outputs are divided.
          units: For each tensor, the factor from the parameter that is trained to the module's own.
        """
        m = width / self.base_width
        gradient, update = (
            jax.tree.map(lambda factor, unit: gain * factor / unit, factors(m, units), units)
            for factors in (self.exponents.gradient_factors, self.exponents.update_factors)
        )
        # An optimiser that sizes its steps by the parameters must see their true initial size. Any
        # other sees them over `update`, so that its weight decay takes one share at every width.
        inverse = jax.tree.map(lambda factor: 1 / factor, update)
        return OptimizerFactors(
            gradient, update, units if self.exponents.relative_steps else inverse
        )

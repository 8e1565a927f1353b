"""Applies the optimiser to one network's gradients, with μP's rate for each parameter."""

import dataclasses
from typing import Self

import jax
import optax

from ntk_vs_finite.measuring.network import NetworkSpec
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.training.optimizers import InitContext, Update
from ntk_vs_finite.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class ScaledOptimizer:
    """The recipe's optimiser, with a multiple of the learning rate for each parameter.

    The optimiser sees gradients and parameters divided by these multiples. Under μP the gradients
    are then of order 1 at any width, so that Adam's ε stays negligible beside them.

    Attributes:
      recipe: Holds the optimiser and the weight decay.
      rates: The multiples, as a tree in the shape of the parameters, or None if all are 1.
    """

    recipe: Recipe
    rates: Params | None

    @classmethod
    def for_network(cls, spec: NetworkSpec, x: jax.Array) -> Self:
        """Builds the optimiser of the networks `spec`, where `x` is any batch of their inputs."""
        if spec.recipe.optimizer.linear:  # The objective's factor γ² already scales its updates.
            return cls(spec.recipe, None)
        return cls(spec.recipe, spec.model.adaptive_rates(spec.width, spec.output_shape[-1], x))

    def init(self, params: Params, context: InitContext) -> optax.OptState:
        """Returns the optimiser's state before the first update."""
        scaled = optax.tree.div(params, self.rates) if self.rates else params
        return self.recipe.optimizer.init(scaled, context)

    def apply(
        self, update: Update, grads: Params, state: optax.OptState, params: Params
    ) -> tuple[Params, optax.OptState]:
        """Takes one update. Returns what to add to the parameters, and the next state."""
        optimizer, decay = self.recipe.optimizer, self.recipe.weight_decay
        if self.rates:
            grads, scaled = (optax.tree.div(tree, self.rates) for tree in (grads, params))
            changes, state = optimizer.apply(update._replace(loss=None), grads, state, scaled)
            changes = optax.tree.mul(changes, self.rates)
        else:
            changes, state = optimizer.apply(update, grads, state, params)
        if optimizer.decoupled and decay:
            changes = optax.tree.add_scale(changes, -update.rate * decay, params)
        return changes, state

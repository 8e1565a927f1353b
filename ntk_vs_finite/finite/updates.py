"""Applies the optimiser to one network's gradients, rescaled for the network's width."""

import dataclasses
from typing import Self

import jax
import optax

from ntk_vs_finite.finite.width_scaling import refuse_line_search
from ntk_vs_finite.measuring.network import NetworkSpec, TrainedParams
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.scaling.factors import OptimizerFactors
from ntk_vs_finite.training.optimizers import InitContext, Loss, Update


@dataclasses.dataclass(frozen=True)
class ScaledOptimizer:
    """The recipe's optimiser, with factors on each tensor's gradient and update.

    Attributes:
      spec: The networks, and how they are trained.
      factors: The factors, or None if the optimiser is not rescaled.
    """

    spec: NetworkSpec
    factors: OptimizerFactors | None

    @classmethod
    def for_network(cls, spec: NetworkSpec, params: Params, x: jax.Array) -> Self:
        """Builds the optimiser of a network with parameters like `params`, and inputs like `x`."""
        outputs = spec.output_shape[-1]
        return cls(spec, spec.recipe.optimizer_factors(spec.model, spec.width, params, x, outputs))

    def init(self, params: Params, context: InitContext) -> optax.OptState:
        """Returns the optimiser's state before the first update."""
        shown = optax.tree.mul(params, self.factors.initial) if self.factors else params
        return self.spec.recipe.optimizer.init(shown, context)

    def apply(
        self, update: Update, grads: Params, state: optax.OptState, params: TrainedParams
    ) -> tuple[Params, optax.OptState]:
        """Takes one update. Returns what to add to the parameters, and the next state."""
        optimizer, decay = self.spec.recipe.optimizer, self.spec.recipe.weight_decay
        if self.factors is None:
            changes, state = optimizer.apply(update, grads, state, params.current)
        else:
            loss = update.loss and Loss(update.loss.value / self.spec.gain**2, refuse_line_search)
            changes, state = optimizer.apply(
                update._replace(loss=loss),
                optax.tree.mul(grads, self.factors.gradient),
                state,
                self.factors.shown_params(params.initial, params.delta),
            )
            changes = optax.tree.mul(changes, self.factors.update)
        if optimizer.decoupled and decay:
            changes = optax.tree.add_scale(changes, -update.rate * decay, params.current)
        return changes, state

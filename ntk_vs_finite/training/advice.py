"""What a warning or a verdict tells the user to do, which depends on the kind of run.

The same trouble has different cures. A key such as `finite.members` does nothing for networks that
the user trains, and `finite.headroom` does nothing once the learning rate is set. A run's folder
also refuses any change but growth, so other advice must say that it needs a new folder.
"""

import dataclasses
from typing import Self

from ntk_vs_finite.training.setup import TrainingSetup


@dataclasses.dataclass(frozen=True)
class Advice:
    """Sentences of advice that work for one run. The defaults suit the built-in layers.

    Attributes:
      more_members: Lowers the noise of the averages over each width's networks.
      more_widths: Gives a fit against width enough points.
      wider: Reaches widths at which the theory holds better.
      resume: Completes a width whose measurements are missing or damaged.
      shorter_steps: Brings training closer to gradient flow.
      rescale: Makes training act alike at every width, where it diverges or freezes.
      hidden_layers: Gets the hidden layers measured.
      first_update: Gets the first update measured.
    """

    more_members: str = "Raise finite.members."
    more_widths: str = "Add to finite.widths."
    wider: str = "Add wider networks to finite.widths."
    resume: str = "Run the training command again to complete it."
    shorter_steps: str = "For shorter steps, raise finite.headroom in a new folder."
    rescale: str = "Set model.parameterization=mup in a new folder, which scales each layer's rate."
    hidden_layers: str = "Use a network with a hidden layer, in a new folder."
    first_update: str = "A run in a new folder measures it."

    @classmethod
    def from_setup(cls, setup: TrainingSetup) -> Self:
        """Chooses the advice for the run that trains `setup`."""
        if setup.recorded:
            return cls(
                more_members="Train more seeds at each width.",
                more_widths="Train more widths.",
                wider="Train wider networks too.",
                resume="Save what is missing, and import or finish the run again.",
                shorter_steps="For shorter steps, train at a lower rate, and use a new folder.",
                rescale="Scale your networks and their rates as under μP, and use a new folder. "
                "For a Flax module, ntk_vs_finite.scale_to_width does that. Under SGD you can "
                "instead divide the rate by the width, and pass that rule as rate_factor.",
                hidden_layers="Give the hidden layers too, in a new folder.",
                first_update="Save step 1 of every network too, in a new folder.",
            )
        changes = {}
        if setup.recipe.optimizer.needs_time:  # The length of its steps hardly depends on the rate.
            changes["shorter_steps"] = (
                "For shorter steps, use finite.optimizer=sgd in a new folder."
            )
        elif setup.step_rule.fixed:
            changes["shorter_steps"] = (
                "For shorter steps, lower finite.learning_rate in a new folder."
            )
        if setup.model.scaled_with_width:  # The scaling is right, so only the rate can be at fault.
            changes["rescale"] = "Try another finite.learning_rate in a new folder."
        elif setup.recipe.optimizer.noisy:  # Its noise has no rule under μP.
            changes["rescale"] = (
                "Use the built-in layers under model.parameterization=ntk, in a new folder."
            )
        elif setup.model.has_user_code:  # A rescaled module keeps its own initialisers.
            changes["rescale"] = (
                "Give each layer initial weights of variance 1/fan-in, and set "
                "model.parameterization=mup in a new folder, which scales each layer's rate."
            )
        if setup.model.has_user_code:
            changes["hidden_layers"] = (
                'Mark each in your module with self.sow("intermediates", "hidden", h), and use a '
                "new folder."
            )
        return cls(**changes)
